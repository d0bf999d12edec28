"""A sum of symmetric trees, as a correction to a log intensity."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from polarhazard.arrays import Floats, Integers
from polarhazard.features import Factor, Features


@dataclass(frozen=True, eq=False)
class Trees:
    """Each tree asks every row the same questions, and the answers are the bits of its leaf.

    Attributes
    ----------
    features : (trees, depth)
    thresholds : (trees, depth)
        The question is whether the feature is above the threshold. The first gives the top bit.
    values : (trees, 2^depth, nodes)
        What each leaf adds at each node. Questions about time are answered in here.
    """

    features: Integers
    thresholds: Floats
    values: Floats

    def __call__(self, features: Features) -> Floats:
        """The sum at each node and row: (nodes, n)."""
        count, leaves, nodes = self.values.shape
        used, variable = np.unique(self.features, return_inverse=True)
        raw = features.design([(Factor("raw", int(feature)),) for feature in used])
        leaf = np.zeros((count, len(features)), np.uint8)
        for which, thresholds in zip(variable.T, self.thresholds.T, strict=True):
            leaf += leaf + (raw[which] > thresholds[:, None])
        columns = (leaf.T + np.arange(count, dtype=np.int32) * leaves).ravel()
        starts = np.arange(len(features) + 1, dtype=np.int32) * count
        shape = len(features), count * leaves
        chosen = sparse.csr_array((np.ones(len(columns)), columns, starts), shape=shape)
        return (chosen @ self.values.reshape(-1, nodes)).T
