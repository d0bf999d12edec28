"""The objective of a regression on some rows, and its derivatives.

Sums over rows use ``np.inner``: ``@`` holds the GIL if its result is small, however long the sum.
"""

from dataclasses import dataclass

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.features.predictor import LARGEST_LOG
from polarhazard.moments import Batch, DenseWeights, NodeWeights
from polarhazard.regression.layout import Layout

_CAPPED = np.exp(LARGEST_LOG - 1)


@dataclass(frozen=True, eq=False)
class Mass:
    """A measure on nodes × rows: ``matrix`` × ``by_node`` × ``by_row``, never multiplied out."""

    matrix: NodeWeights | DenseWeights
    by_node: Floats
    by_row: Floats

    def over_time(self, profiles: Floats) -> Floats:
        """Each profile's integral on each row: (profiles, n)."""
        return self.matrix.over_time(profiles * self.by_node) * self.by_row

    def over_rows(self, design: Floats) -> Floats:
        """Each function's sum at each node: (functions, nodes)."""
        return np.inner(design * self.by_row, self.matrix.dense) * self.by_node

    def at_nodes(self) -> Floats:
        return self.matrix.at_nodes(self.by_row) * self.by_node


class Likelihood:
    """The objective to maximise, with integrals over time taken at the nodes.

    With the log link it is the log-likelihood Σ log α dN − ∫ α Y dt. With the identity link it is
    minus half the batch's weighted least-squares loss.
    """

    def __init__(self, layout: Layout, batch: Batch) -> None:
        self.layout, self.batch = layout, batch
        nodes = layout.timeline.nodes
        self.designs = [batch.features.design(terms) for terms in layout.group_terms]
        by_node: Floats = np.ones(len(nodes))
        by_row: Floats = np.ones(len(batch))
        if layout.link == "identity":
            by_cell = np.pad(batch.weighting.on_cells(nodes), 1, mode="edge")
            by_node, by_row = np.sqrt(by_cell[1:] * by_cell[:-1]), batch.row_weights
        self.exposure = Mass(batch.node_exposure(nodes), by_node, by_row)
        self.events = Mass(batch.node_events(nodes), by_node, by_row[batch.events])
        on_rows = np.zeros((len(self.designs), len(batch)))
        on_rows[:, batch.events] = self.events.over_time(layout.profiles)
        self.observed = self._sums(self.events.at_nodes(), on_rows)

    def largest_change(self, step: Floats) -> float:
        """A bound on how far this step in θ moves link(α), at any node and row."""
        by_node = np.abs(self.layout.intensity(step).baseline).max()
        by_row = np.abs(self.layout.profiles).max(axis=1) @ np.abs(self._scores(step))
        return float(by_node + by_row.max())

    def _scores(self, theta: Floats) -> Floats:
        scores = [
            theta[at] @ z for at, z in zip(self.layout.group_places, self.designs, strict=True)
        ]
        return np.array(scores).reshape(len(scores), len(self.batch))

    def mean(self, theta: Floats) -> Mass:
        """The expected events."""
        stacked = self._scores(theta)
        intensity, exposure = self.layout.intensity(theta), self.exposure
        if self.layout.link == "identity":
            values, scale = intensity.linear_predictor(stacked), exposure.by_row
        else:
            values, scale = intensity.from_scores(stacked)
        if values.shape[1] != len(self.batch):
            return Mass(exposure.matrix, exposure.by_node * values[:, 0], scale)
        values *= exposure.matrix.dense
        return Mass(DenseWeights(values), exposure.by_node, scale)

    def evaluate(self, theta: Floats) -> tuple[float, Floats, Mass]:
        """The objective, its gradient, and the measure that gives its curvature."""
        mean = self.mean(theta)
        expected = self._sums(mean.at_nodes(), mean.over_time(self.layout.profiles))
        if self.layout.link == "log":
            # Once exp is capped, events would gain likelihood and expect no more for it.
            largest = max(mean.by_node.max(), mean.by_row[self.batch.events].max(initial=0))
            value = theta @ self.observed - expected[0] if largest < _CAPPED else -np.inf
            return float(value), self.observed - expected, mean
        return (
            float(theta @ (self.observed - expected / 2)),
            self.observed - expected,
            self.exposure,
        )

    def curvature(self, mass: Mass) -> Floats:
        """∫ ψψᵀ d(mass), where ψ is the derivative of link(α) in θ."""
        layout, count = self.layout, len(self.layout.baseline)
        result = np.empty((layout.size, layout.size))
        result[:count, :count] = layout.baseline * mass.at_nodes() @ layout.baseline.T
        groups = list(zip(layout.group_places, self.designs, layout.profiles, strict=True))
        for position, (place, design, profile) in enumerate(groups):
            result[place, :count] = mass.over_rows(design) * profile @ layout.baseline.T
            result[:count, place] = result[place, :count].T
            weights = mass.over_time(profile * layout.profiles[: position + 1])
            rooted = design * np.sqrt(np.maximum(weights[position], 0))
            result[place, place] = np.inner(rooted, rooted)
            for (other_place, other, _), weight in zip(groups[:position], weights, strict=False):
                result[place, other_place] = np.inner(design * weight, other)
                result[other_place, place] = result[place, other_place].T
        return result

    def curvature_diagonal(self, mass: Mass) -> Floats:
        weights = mass.over_time(self.layout.profiles**2)
        effects = (
            np.einsum("cn,cn,n->c", z, z, w) for z, w in zip(self.designs, weights, strict=True)
        )
        return np.concatenate([self.layout.baseline**2 @ mass.at_nodes(), *effects])

    def _sums(self, at_nodes: Floats, on_rows: Floats) -> Floats:
        effects = map(np.inner, self.designs, on_rows, strict=True)
        return np.concatenate([self.layout.baseline @ at_nodes, *effects])
