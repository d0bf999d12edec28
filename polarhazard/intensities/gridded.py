"""Regression intensities, stored by their values at a grid of times."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from polarhazard.arrays import Floats, Integers
from polarhazard.features import Features, Predictor
from polarhazard.features.predictor import LARGEST_LOG
from polarhazard.grids import hat_integrals, hat_values, time_cells
from polarhazard.intensities.trees import Trees


@dataclass(frozen=True, eq=False)
class Gridded:
    """An intensity that is linear in t between the nodes ``edges``, where it is

    link⁻¹(baseline[k] + Σ_r profiles[r, k] × effects[r](x) + trees(x)[k]), cut to [0, bound].

    exp(x·g(t)) has no closed integral; this interpolant's integrals and risk are exact.
    """

    edges: Floats
    link: Literal["log", "identity"]
    baseline: Floats
    effects: tuple[Predictor, ...]
    profiles: Floats
    bound: float | None = None
    trees: Trees | None = None

    @classmethod
    def constant(cls, rate: float) -> Gridded:
        return cls(np.array([0.0, 1.0]), "identity", np.full(2, rate), (), np.empty((0, 2)))

    @property
    def degree(self) -> int:
        return 1

    @cached_property
    def is_proportional(self) -> bool:
        """Whether it is one curve in t times a function of x."""
        separable = self.link == "log" and self.bound is None and (self.profiles == 1).all()
        return bool(separable or not self.effects) and self.trees is None

    def scores(self, features: Features) -> Floats:
        """Each effect at each row: (effects, n)."""
        scores = [effect(features) for effect in self.effects]
        return np.array(scores).reshape(len(scores), len(features))

    def at_nodes(self, features: Features) -> tuple[Floats, Floats]:
        """α at the nodes: values of shape (nodes, n) or (nodes, 1), times a scale for each row."""
        return self.from_scores(self.scores(features), self.trees(features) if self.trees else None)

    def linear_predictor(self, scores: Floats) -> Floats:
        """link(α) before it is cut to its bounds: (nodes, n)."""
        ones = np.ones((1, scores.shape[1]))
        return np.vstack([self.baseline, self.profiles]).T @ np.vstack([ones, scores])

    def from_scores(self, scores: Floats, added: Floats | None = None) -> tuple[Floats, Floats]:
        """``at_nodes``, given the ``scores`` and what the trees add."""
        if self.is_proportional:
            values = self.baseline[:, None].copy()
            scale = np.exp(np.minimum(scores.sum(axis=0), LARGEST_LOG))
        else:
            values, scale = self.linear_predictor(scores), np.ones(scores.shape[1])
            if added is not None:
                values += added
        if self.link == "log":
            np.exp(np.minimum(values, LARGEST_LOG, out=values), out=values)
        else:
            np.maximum(values, 0, out=values)
        if self.bound is not None:
            np.minimum(values, self.bound, out=values)
        return values, scale

    def hazard(self, features: Features, times: Floats) -> Floats:
        if len(times) == 1:
            return self._weighted(features, hat_values(self.edges, times[0]))
        values, scale = self.at_nodes(features)
        cells, place = time_cells(self.edges, times)
        left, right = (np.take_along_axis(values.T, cells + end, axis=1) for end in (0, 1))
        return (left * (1 - place) + right * (1 + place)) * (scale[:, None] / 2)

    def integral(self, features: Features, times: Floats) -> Floats:
        if len(times) == 1:
            return self._weighted(features, hat_integrals(self.edges, times[0]))
        values, scale = self.at_nodes(features)
        cells, place = time_cells(self.edges, times)
        before = hat_integrals(self.edges, self.edges).T @ values
        left, right = (np.take_along_axis(values.T, cells + end, axis=1) for end in (0, 1))
        share = (1 + place) / 2
        inside = np.diff(self.edges)[cells] * share * (left + (right - left) * share / 2)
        return (np.take_along_axis(before.T, cells, axis=1) + inside) * scale[:, None]

    def _weighted(self, features: Features, weights: Floats) -> Floats:
        """Sums of α with these weights of shape (nodes, sums), from only the nodes that count."""
        needed = self
        if not self.is_proportional and len(nodes := np.flatnonzero(weights.any(axis=1))):
            needed, weights = self._on(nodes), weights[nodes]
        values, scale = needed.at_nodes(features)
        return values.T @ weights * scale[:, None]

    def _on(self, nodes: Integers) -> Gridded:
        """The same values at only these nodes."""
        return replace(
            self,
            edges=self.edges[nodes],
            baseline=self.baseline[nodes],
            profiles=self.profiles[:, nodes],
            trees=self.trees and replace(self.trees, values=self.trees.values[..., nodes]),
        )
