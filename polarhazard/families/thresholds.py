"""Moving the thresholds of rules that were found on a sample to where all the rows put them.

Near a threshold each row is either under the form of the rate below it or under the form above.
The gain in log-likelihood from the second, summed over fine bins, adds across partitions.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.features import Features
from polarhazard.grids import posterior_median, sums_by
from polarhazard.history import Rows
from polarhazard.intensities import Gridded
from polarhazard.moments import Batch
from polarhazard.regression import Block, Layout

TIME = -1
# A threshold may move past this share of the events. Thresholds this close together move as one.
_REACH = 0.015
_BINS = 4000


@dataclass(frozen=True, eq=False)
class Window:
    """The ``grid`` of places for the thresholds that lie within it, on a feature or on time."""

    variable: int
    grid: Floats

    def gains(self, intensity: Gridded, batch: Batch) -> Floats:
        """For each bin of the grid, how much better the form above fits than the form below."""
        if self.variable == TIME:
            return self._in_time(intensity, batch)
        encoder = batch.features.encoder
        values = batch.features.raw(self.variable)
        near = (values > self.grid[0]) & (values < self.grid[-1])
        rows, sides = batch.rows[near], []
        for end in self.grid[[0, -1]]:
            x = rows.x.copy()
            x[encoder.columns[self.variable].covariate] = end
            sides.append(_log_likelihoods(intensity, encoder.features(x), rows))
        return sums_by(np.searchsorted(self.grid[1:-1], values[near]), sides[1] - sides[0], _BINS)

    def best(self, gains: Floats) -> float:
        """The median of the threshold's posterior."""
        return float(self.grid[1 + posterior_median(-np.cumsum(gains)[:-1])])

    def _in_time(self, intensity: Gridded, batch: Batch) -> Floats:
        grid, rows = self.grid, batch.rows
        below, above = intensity.hazard(batch.features, grid[None, [0, -1]]).T + 1e-300
        near = (rows.event_time > grid[0]) & (rows.event_time <= grid[-1])
        logs = rows.event_weight[near] * np.log(above[near] / below[near])
        gains = sums_by(np.searchsorted(grid[1:-1], rows.event_time[near]), logs, _BINS)
        # The bins are so fine that a row is at risk in all of one or in none of it.
        width, excess = grid[1] - grid[0], rows.exposure_weight * (above - below)
        entered, left = (
            sums_by(
                np.rint((t - grid[0]) / width).clip(0, _BINS).astype(np.intp), excess, _BINS + 1
            )
            for t in (rows.start, rows.stop)
        )
        return gains - width * np.cumsum(entered - left)[:-1]


def _log_likelihoods(intensity: Gridded, features: Features, rows: Rows) -> Floats:
    start, stop = intensity.integral(features, np.column_stack([rows.start, rows.stop])).T
    rate = intensity.hazard(features, rows.event_time[:, None])[:, 0]
    return rows.event_weight * np.log(rate + 1e-300) - rows.exposure_weight * (stop - start)


def windows(layout: Layout, sample: Batch) -> list[Window]:
    """One for each cluster of thresholds on time or on a continuous feature."""
    cuts: dict[int, list[tuple[float, Block]]] = defaultdict(list)
    for block in layout.effects:
        for variable, threshold in _cuts(block):
            cuts[variable].append((threshold, block))
    found = []
    for variable, own in cuts.items():
        if variable != TIME and sample.features.encoder.columns[variable].is_binary:
            continue
        values = sample.rows.event_time if variable == TIME else sample.features.raw(variable)
        values, own = np.sort(values[sample.events]), sorted(own, key=lambda cut: cut[0])
        ranks, reach = np.searchsorted(values, [cut[0] for cut in own]), int(_REACH * len(values))
        for cluster in np.split(np.arange(len(own)), 1 + np.flatnonzero(np.diff(ranks) > reach)):
            ends = np.clip(
                [ranks[cluster[0]] - reach, ranks[cluster[-1]] + reach - 1], 0, len(values) - 1
            )
            low, high = values[ends]
            # Two cuts that differ in nothing else bound a thin slab, which must not be closed.
            faces = {
                (own[at][0], frozenset(cut for cut in _cuts(own[at][1]) if cut[0] != variable))
                for at in cluster
            }
            is_slab = len({others for _, others in faces}) < len(faces)
            if low < own[cluster[0]][0] and own[cluster[-1]][0] < high and not is_slab:
                found.append(Window(variable, np.linspace(low, high, _BINS + 1)))
    return found


def moved(
    layout: Layout, theta: Floats, places: Sequence[tuple[Window, float]]
) -> tuple[Layout, Floats]:
    """The same regression with each window's thresholds at its new place."""

    def place(variable: int, threshold: float) -> float:
        holding = (
            to for w, to in places if w.variable == variable and w.grid[0] < threshold < w.grid[-1]
        )
        return next(holding, threshold)

    def move(block: Block) -> Block:
        term = tuple(
            f._replace(argument=place(f.feature, f.argument)) if f.is_step else f
            for f in block.term
        )
        _, after, until = block.profile
        profile = block.profile._replace(after=place(TIME, after), until=place(TIME, until))
        return Block(block.kind, term, profile)

    blocks = [move(block) for block in layout.effects]
    new = Layout(layout.timeline.with_jumps(blocks), layout.link, blocks)
    result, smooth = np.zeros(new.size), slice(layout.rough.start)
    result[smooth] = theta[smooth]
    # The baseline's own nodes may have jumped at the old thresholds, and now do so at the new.
    times = new.timeline.nodes
    for window, to in places:
        low, high = window.grid[[0, -1]]
        is_inside = (window.variable == TIME) & (low < times) & (times < high)
        times = np.where(is_inside, np.where(times <= to, low, high), times)
    result[new.rough] = np.interp(times, layout.timeline.nodes, theta[layout.rough])
    for old, block in zip(layout.effects, blocks, strict=True):
        result[new.places[block]] += theta[layout.places[old]]
    return new, result


def _cuts(block: Block) -> list[tuple[int, float]]:
    steps = [(factor.feature, factor.argument) for factor in block.term if factor.is_step]
    return steps + [(TIME, time) for time in block.profile.jumps]
