"""Integrals over rows. All are sums, so they add across partitions."""

from polarhazard.moments.batch import Batch, Weighting
from polarhazard.moments.losses import row_integrals, total_loss
from polarhazard.moments.node_weights import DenseWeights, NodeWeights
from polarhazard.moments.power_sums import grid_moments

__all__ = [
    "Batch",
    "DenseWeights",
    "NodeWeights",
    "Weighting",
    "grid_moments",
    "row_integrals",
    "total_loss",
]
