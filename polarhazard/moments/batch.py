"""The rows of one counting process, ready to be integrated over."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from polarhazard.arrays import Floats, Integers
from polarhazard.features import Features, Predictor
from polarhazard.grids import hat_integrals, time_cells
from polarhazard.history.rows import Rows
from polarhazard.moments.node_weights import InCell, NodeWeights, Spans

_TRACE = 1e-4


@dataclass(frozen=True, eq=False)
class Weighting:
    """The weight ω(t, x) = ``by_time``(t) × exp(−``score``(x)) on both dt and dN in the risk.

    For any ω the risk is still least at the true intensity. The default is the plain risk (7).

    Attributes
    ----------
    by_time
        One value for each cell between the ``edges``.
    score_range
        The score is clamped to it.
    level
        The score's constant term.
    """

    edges: Floats = field(default_factory=lambda: np.array([0.0, 1.0]))
    by_time: Floats = field(default_factory=lambda: np.ones(1))
    score: Predictor = field(default_factory=lambda: Predictor((), np.empty(0)))
    score_range: tuple[float, float] = (0.0, 0.0)
    level: float = 0.0

    def in_time(self) -> Weighting:
        """Its factor in time alone."""
        return Weighting(self.edges, self.by_time)

    def on_cells(self, edges: Floats) -> Floats:
        """``by_time`` on the cells of a finer grid."""
        return self.by_time[np.searchsorted(self.edges[1:-1], edges[:-1], side="right")]


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows whose ``event_weight`` is 0 unless they end in the event of interest."""

    rows: Rows
    features: Features
    weighting: Weighting = field(default_factory=Weighting)
    # Work that does not depend on the weighting, shared with the batch's reweighted copies.
    shared: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.rows)

    def __reduce__(self) -> tuple[type, tuple[Rows, Features, Weighting]]:
        return Batch, (self.rows, self.features, self.weighting)

    def weighted(self, weighting: Weighting) -> Batch:
        return replace(self, weighting=weighting)

    @cached_property
    def row_weights(self) -> Floats:
        """The part of ω that depends on x."""
        score = self.weighting.score(self.features) + self.weighting.level
        return np.exp(-np.clip(score, *self.weighting.score_range))

    @property
    def events(self) -> Integers:
        """The rows that end in an event."""
        return self._once("events", lambda: np.flatnonzero(self.rows.event_weight))

    @property
    def late(self) -> Integers:
        """The rows that start after time 0."""
        return self._once("late", lambda: np.flatnonzero(self.rows.start))

    def stops(self, edges: Floats) -> tuple[Integers, Floats]:
        """The cell and place of every row's stop."""
        return self._locate("stop", edges, slice(None))

    def starts(self, edges: Floats) -> tuple[Integers, Floats]:
        """The cell and place of the ``late`` rows' starts."""
        return self._locate("start", edges, self.late)

    def event_times(self, edges: Floats) -> tuple[Integers, Floats]:
        """The cell and place of the ``events``."""
        return self._locate("event_time", edges, self.events)

    def node_exposure(self, nodes: Floats) -> NodeWeights:
        """W, of shape (nodes, n): ∫ f Y dt = Σ_k W[k] f(node k) if f is linear between nodes.

        Each event adds a trace of exposure, without which a likelihood could grow without end.
        """
        return self._once(("exposure", nodes.tobytes()), lambda: self._exposure(nodes))

    def node_events(self, nodes: Floats) -> NodeWeights:
        """The like of ``node_exposure`` for ∫ f dN, over the ``events`` only: (nodes, events)."""

        def spread() -> NodeWeights:
            (cells, place), mass = self.event_times(nodes), self.rows.event_weight[self.events]
            events = InCell.at(slice(None), cells, (1 + place) / 2, mass)
            return NodeWeights((len(nodes), len(mass)), [events])

        return self._once(("events", nodes.tobytes()), spread)

    def _exposure(self, nodes: Floats) -> NodeWeights:
        """A row is at risk in part of its first cell, in whole cells, and in part of its last."""
        widths, weight, late = np.diff(nodes), self.rows.exposure_weight, self.late

        def between(rows: Any, cells: Integers, low: Any, high: Any) -> InCell:
            mass = weight[rows] * widths[cells] * np.maximum(high - low, 0) / 2
            return InCell.at(rows, cells, (low + high + 2) / 4, mass)

        (last, leaves), (first, enters) = self.stops(nodes), self.starts(nodes)
        is_inside = first == last[late]
        begins = np.full(len(self), -1.0)
        begins[late] = np.where(is_inside, enters, -1)
        (cells, place), events = self.event_times(nodes), self.events
        trace = 2 * _TRACE * widths[cells] * self.rows.event_weight[events]
        in_cells = [
            between(slice(None), last, begins, leaves),
            between(late, first, enters, np.where(is_inside, -1, 1)),
            InCell.at(events, cells, (1 + place) / 2, trace),
        ]

        to_node = hat_integrals(nodes, nodes)
        from_node = to_node[:, : first.max(initial=-1) + 2, None]
        patterns = np.maximum(to_node[:, None] - from_node, 0).reshape(len(nodes), -1)
        kinds = last.copy()
        kinds[late] += (first + 1) * len(nodes)
        return NodeWeights((len(nodes), len(self)), in_cells, Spans(patterns, kinds, weight))

    def _locate(self, column: str, edges: Floats, which: Any) -> tuple[Integers, Floats]:
        key = (column, edges.tobytes())
        return self._once(key, lambda: time_cells(edges, getattr(self.rows, column)[which]))

    def _once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self.shared:
            self.shared[key] = compute()
        return self.shared[key]
