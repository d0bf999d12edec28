"""Each individual's rows together, from any layout of the table, in bounded memory."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.grids import sums_by
from polarhazard.history import Rows, Schema
from polarhazard.metrics.risk_sets import OUTSET, as_changes, entries
from polarhazard.metrics.sorting import Runs, as_run, ranges, sorting_order
from polarhazard.metrics.times import slack

# A float holds this many of a key's 64 bits exactly.
_KEY_BITS = 52


class Spells(NamedTuple):
    """The rows of whole individuals, by key and entry."""

    keys: Integers
    state: Integers
    transition: Integers
    entry: Floats
    stop: Floats
    event_weight: Floats
    exposure_weight: Floats
    influence_scales: Floats

    def take(self, which: Booleans | Integers) -> Spells:
        return Spells._make(column[which] for column in self)

    def order(self) -> Integers:
        """The order by key and entry. Of rows that enter together, the longest comes first."""
        order = np.arange(len(self.keys))
        for column in (-self.stop, self.entry, self.keys):
            order = order[sorting_order(column[order])]
        return order

    def is_repeat(self, schema: Schema) -> Booleans:
        """Which rows, having no length, lie where another has their individual at risk already."""
        if (self.keys[1:] != self.keys[:-1]).all():
            return np.zeros(len(self.keys), bool)
        reached = pl.col("stop").cum_max().shift().over("keys", "state").fill_null(OUTSET)
        covered = pl.DataFrame(self._asdict()).select(reached).to_series().to_numpy()
        return self.stop <= covered + slack(schema, self.stop)


def keyed_run(keys: NDArray[np.uint64], *columns: NDArray[Any]) -> Floats:
    """A run for ``by_key``: the individuals' keys' low and high bits, then the columns."""
    high, low = np.divmod(keys, np.uint64(1 << _KEY_BITS))
    return as_run(low.astype(float), high, *columns)


def by_key(runs: Runs) -> Iterator[tuple[Integers, list[Floats]]]:
    """The keys and columns of ``keyed_run``, with all the records of some individuals at a time."""
    for _, parts in groupby(ranges(runs, np.zeros_like), itemgetter(0)):
        low, high, *columns = np.concatenate([records for _, records, _ in parts]).T
        yield low.astype(np.int64) | high.astype(np.int64) << _KEY_BITS, columns


def squared_sums(runs: Runs, count: int) -> Floats:
    """From a ``keyed_run`` of (group, value): each group's Σ (an individual's sum)²."""
    total = np.zeros(count)
    for keys, (groups, values) in by_key(runs):
        cells = np.unique(keys, return_inverse=True)[1] * count + groups.astype(np.intp)
        cells, positions = np.unique(cells, return_inverse=True)
        total += sums_by(cells % count, sums_by(positions, values) ** 2, count)
    return total


def by_individual(rows: Rows, schema: Schema) -> Floats:
    """A run for ``whole_individuals``."""
    times, weights = (entries(rows, schema), rows.stop), (rows.event_weight, rows.exposure_weight)
    return keyed_run(rows.key, rows.state, rows.transition, *times, *weights, rows.influence_scales)


def whole_individuals(runs: Runs) -> Iterator[Spells]:
    """The rows of ``by_individual``, some individuals at a time."""
    for keys, (state, transition, *columns) in by_key(runs):
        spells = Spells(keys, state.astype(np.intp), transition.astype(np.intp), *columns)
        yield spells.take(spells.order())


def without_repeats(runs: Runs, schema: Schema) -> Iterator[Floats]:
    """Runs of changes that take each repeat out of the risk set, and leave its event."""
    for spells in whole_individuals(runs):
        if (is_repeat := spells.is_repeat(schema)).any():
            _, state, _, entry, stop, _, weight, _ = spells.take(is_repeat)
            no_event = state + len(schema.transitions)
            yield as_changes(entry, stop, no_event, no_event, -weight, np.zeros(len(stop)))
