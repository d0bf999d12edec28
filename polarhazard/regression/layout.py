"""The form of a regression: link(α) = baseline(t) + Σ profile(t) × θ·term(x)."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from polarhazard.arrays import Floats, Integers
from polarhazard.features import Predictor, Term, Warp
from polarhazard.features.warp import curves
from polarhazard.intensities import Gridded

# A jump in time is stored as a ramp this short, relative to the time.
_RAMP = 1e-6


class Profile(NamedTuple):
    """How an effect varies with time: by a curve of this ``order``, on (after, until].

    Order 0 is a constant, and order 1 a straight line in warped time.
    """

    order: int = 0
    after: float = -1.0
    until: float = 1.0

    @property
    def jumps(self) -> list[float]:
        return [time for time in (self.after, self.until) if 0 < time < 1 / (1 + _RAMP)]


STEADY = Profile()


class Block(NamedTuple):
    """The coefficients of one term, which share a variance. Blocks of a kind share a prior."""

    kind: str
    term: Term
    profile: Profile = STEADY

    @property
    def size(self) -> int:
        return prod(int(factor.argument) for factor in self.term if factor.kind == "curves")

    @property
    def is_interaction(self) -> bool:
        """Whether its effect depends on time or on another feature."""
        return len(self.term) + (self.profile != STEADY) > 1


@dataclass(frozen=True, eq=False)
class Timeline:
    """The times at which a regression is stored, and the scale on which it is smooth.

    A likelihood gives each node the mean rate over the cells on its two sides, which is not the
    rate at the node. A timeline that ``is_centred`` takes its curves at the centres of those means,
    so that the same coefficients are right at the nodes themselves.
    """

    nodes: Floats
    warp: Warp
    curve_count: int
    is_centred: bool = False

    @cached_property
    def smooth(self) -> Floats:
        """A constant, a straight line, then ever more wiggly curves: (functions, nodes)."""
        centres = np.convolve(np.pad(self.nodes, 1, mode="edge"), np.full(3, 1 / 3), "valid")
        trend = self.warp(centres if self.is_centred else self.nodes)
        return np.vstack([np.ones_like(trend), trend, curves(trend, self.curve_count)])

    def with_jumps(self, blocks: Iterable[Block]) -> Timeline:
        """With a node on each side of every jump in the blocks' profiles."""
        jumps = np.array([time for block in blocks for time in block.profile.jumps])
        return replace(self, nodes=np.unique([*self.nodes, *jumps, *jumps * (1 + _RAMP)]))

    def values(self, profile: Profile) -> Floats:
        during = (self.nodes > profile.after) & (self.nodes <= profile.until)
        return self.smooth[profile.order] * during


class Layout:
    """Where each block's coefficients lie in θ. The baseline's come first."""

    def __init__(
        self, timeline: Timeline, link: Literal["log", "identity"], blocks: Iterable[Block]
    ) -> None:
        self.timeline, self.link = timeline, link
        self.effects = sorted(dict.fromkeys(blocks), key=lambda block: block.profile)
        # Beside the smooth part, each node may depart on its own, for sharp features in time.
        self.baseline = np.vstack([timeline.smooth, np.eye(len(timeline.nodes))])
        baseline_sizes = {
            "level": 1,
            "baseline trend": 1,
            "baseline curves": timeline.curve_count,
            "baseline nodes": len(timeline.nodes),
        }
        sizes = {Block(kind, ()): size for kind, size in baseline_sizes.items()}
        sizes |= {block: block.size for block in self.effects}
        ends = np.cumsum(list(sizes.values())).tolist()
        self.places = {b: slice(end - sizes[b], end) for b, end in zip(sizes, ends, strict=True)}
        self.size: int = ends[-1]
        self.rough = slice(len(timeline.smooth), len(self.baseline))

        groups = [list(blocks) for _, blocks in groupby(self.effects, lambda block: block.profile)]
        self.group_terms = [tuple(block.term for block in group) for group in groups]
        self.group_places = [
            slice(self.places[g[0]].start, self.places[g[-1]].stop) for g in groups
        ]
        profiles = [timeline.values(group[0].profile) for group in groups]
        self.profiles = np.array(profiles).reshape(len(groups), len(timeline.nodes))

    @cached_property
    def kinds(self) -> dict[tuple[str, int], np.ndarray]:
        """The positions in θ of the blocks of each kind and size: (blocks, size)."""
        kinds: dict[tuple[str, int], list[range]] = {}
        for block, place in self.places.items():
            positions = range(place.start, place.stop)
            kinds.setdefault((block.kind, len(positions)), []).append(positions)
        return {kind: np.array(positions) for kind, positions in kinds.items()}

    def positions(self, blocks: Iterable[Block]) -> Integers:
        """The positions in θ of these blocks' coefficients."""
        return np.concatenate([np.arange(self.size)[self.places[block]] for block in blocks])

    def on_nodes(self) -> Layout:
        """The same form, with its curves taken at the nodes: for prediction."""
        return Layout(replace(self.timeline, is_centred=False), self.link, self.effects)

    def intensity(self, theta: Floats, bound: float | None = None) -> Gridded:
        groups = zip(self.group_terms, self.group_places, strict=True)
        effects = tuple(Predictor(terms, theta[place]) for terms, place in groups)
        baseline = theta[: len(self.baseline)] @ self.baseline
        return Gridded(self.timeline.nodes, self.link, baseline, effects, self.profiles, bound)
