"""Boosted trees, for whatever no smooth form or short list of terms describes."""

from dataclasses import dataclass, replace

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.families.base import Candidate, Fits, Fitted
from polarhazard.families.points import draw_points, thresholds_of
from polarhazard.families.training import Training
from polarhazard.families.tree_search import Tree, boost
from polarhazard.features import Encoder
from polarhazard.grids import ROUNDING, count_below
from polarhazard.history import Rows
from polarhazard.history.keys import Stream, uniform
from polarhazard.intensities import Gridded, Trees
from polarhazard.moments import Batch, total_loss

_HELD_OUT = 0.2
_BINS = 32
# Trees gain from more rows than other families need to find their shape.
_LARGER_SAMPLE = 10


@dataclass(frozen=True)
class Boosting:
    """A smooth baseline times gradient-boosted trees in time and the covariates.

    A fifth of the training individuals decide when to stop. On a large table the trees are grown
    on a capped sample of the individuals.

    Examples
    --------
    >>> import polarhazard as ph
    >>> dictionary = [ph.LogAdditive(), ph.Boosting()]
    """

    def propose(self, training: Training) -> list[Candidate]:
        baseline = training.baseline.intensity(training.bound)
        share = min(1, _LARGER_SAMPLE * training.share)
        start = _Boosted(
            baseline,
            float(training.baseline.freedom.sum()),
            training.pilot.intensity(),
            training.features.encoder,
            share,
        )
        return [start if training.share < 1 else start.grown(training.batch)]


@dataclass(frozen=True, eq=False)
class _Gathered:
    """Rows as a sum, so that a pass can collect a sample."""

    parts: tuple[Rows, ...]

    def __add__(self, other: _Gathered) -> _Gathered:
        return _Gathered(self.parts + other.parts)


@dataclass(frozen=True, eq=False)
class _Boosted(Candidate):
    """Trees that are grown at once or, on a large table, in its last step on a ``share`` of it."""

    intensity: Gridded
    dimension: float
    guide: Gridded
    encoder: Encoder
    share: float

    is_fallback = True

    def slope(self, training: Batch) -> _Gathered:
        return _Gathered((training.rows[uniform(training.rows.key, 1, Stream.TREES) < self.share],))

    def step(self, slope: _Gathered) -> _Boosted:
        rows = Rows.concatenate(slope.parts).in_order()
        if not rows.event_weight.any():
            return self
        return self.grown(Batch(rows, self.encoder.features(rows.x)))

    def measure(self, training: Batch, learning: Batch) -> float:
        return total_loss(self.intensity, learning)

    def solve(self, sums: float) -> Fits:
        count, asked = 0, []
        if trees := self.intensity.trees:
            count = len(trees.values)
            asked = np.unique(trees.features[np.isfinite(trees.thresholds)]).tolist()
        return Fitted(self.intensity, f"{count} trees", self.dimension, asked).solve(sums)

    def grown(self, batch: Batch) -> _Boosted:
        baseline = self.intensity
        points = draw_points(batch, self.guide, per_event=2.5)
        variables, nodes = points.variables(batch.features), baseline.edges
        thresholds = [thresholds_of(values, _BINS) for values in variables[:-1]]
        # A jump in time falls between two nodes.
        thresholds.append(((nodes[1:] + nodes[:-1]) * (0.5 + ROUNDING))[:: -(-len(nodes) // 40)])
        bins = np.array(list(map(count_below, thresholds, variables, strict=True)), np.uint8)
        chance = uniform(batch.rows.key, 0, Stream.TREES)
        group = np.searchsorted([_HELD_OUT, (1 + _HELD_OUT) / 2], chance)[points.row]
        trees = boost(bins, points.events, points.expected(baseline, batch.features), group)
        if not trees or len(variables) == 1:
            return self
        intensity = replace(baseline, trees=_on_nodes(trees, thresholds, nodes))
        return replace(
            self, intensity=intensity, dimension=self.dimension + sum(t.freedom for t in trees)
        )


def _on_nodes(trees: list[Tree], thresholds: list[Floats], nodes: Floats) -> Trees:
    """The trees with their questions about time, the last variable, answered at each node."""
    variables = np.array([tree.variables for tree in trees])
    cuts = np.array(
        [
            [
                np.append(thresholds[v], np.inf)[min(c, len(thresholds[v]))]
                for v, c in zip(t.variables, t.cuts, strict=True)
            ]
            for t in trees
        ]
    )
    is_time = variables == len(thresholds) - 1
    bits = 1 << np.arange(variables.shape[1])[::-1]
    by_time = np.einsum("tdk,d->tk", is_time[..., None] & (nodes > cuts[..., None]), bits)
    leaves = np.arange(2 * bits[0])[:, None] | by_time[:, None]
    values = np.array([tree.values[own] for tree, own in zip(trees, leaves, strict=True)])
    return Trees(np.where(is_time, 0, variables), np.where(is_time, np.inf, cuts), values)
