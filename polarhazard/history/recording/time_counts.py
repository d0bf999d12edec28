"""Bounded summaries of a column of times, which add across partitions."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polarhazard.arrays import Booleans, Floats, Integers
from polarhazard.history.keys import scramble

MAX_DISTINCT_TIME_COUNT = 4096


@dataclass(frozen=True, eq=False)
class TimeCounts:
    """Distinct ``times`` in increasing order, and how often each occurs."""

    times: Floats
    counts: Floats

    @classmethod
    def from_times(cls, times: Floats, frequency: Floats | None = None) -> Self:
        if frequency is None:
            distinct_times, counts = np.unique(times, return_counts=True)
            return cls(distinct_times, counts.astype(float))
        distinct_times, time_index = np.unique(times, return_inverse=True)
        return cls(distinct_times, np.bincount(time_index, frequency).astype(float))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, selection: Booleans | Integers) -> Self:
        return type(self)(self.times[selection], self.counts[selection])

    def __add__(self, other: Self) -> Self:
        times, counts = np.append(self.times, other.times), np.append(self.counts, other.counts)
        return self.from_times(times, counts)

    def sample_by_hash(self) -> Self:
        """Keep the times with the smallest hashes, which do not depend on the partitioning."""
        if len(self) <= MAX_DISTINCT_TIME_COUNT:
            return self
        hashes = scramble(self.times.view(np.uint64), 0, 0)
        return self[hashes < np.partition(hashes, MAX_DISTINCT_TIME_COUNT)[MAX_DISTINCT_TIME_COUNT]]


@dataclass(frozen=True, eq=False)
class FrequentTimes:
    """A Misra-Gries summary: no count is more than ``max_error`` below the true one."""

    lower_bounds: TimeCounts
    max_error: float = 0.0

    @classmethod
    def from_counts(cls, table: TimeCounts, max_error: float = 0.0) -> Self:
        # At this capacity, max_error stays below half of compute_min_tie_count.
        capacity = 2 * MAX_DISTINCT_TIME_COUNT
        if len(table) <= capacity:
            return cls(table, max_error)
        decrement = float(np.sort(table.counts)[-capacity - 1])
        kept = table[table.counts > decrement]
        return cls(TimeCounts(kept.times, kept.counts - decrement), max_error + decrement)

    def __add__(self, other: Self) -> Self:
        table = self.lower_bounds + other.lower_bounds
        return self.from_counts(table, self.max_error + other.max_error)

    def find_possible_ties(self, event_count: float) -> Floats:
        """Return a superset of the times that hold ``compute_min_tie_count`` events."""
        upper_bounds = self.lower_bounds.counts + self.max_error
        return self.lower_bounds.times[upper_bounds >= compute_min_tie_count(event_count)]


def compute_min_tie_count(event_count: float) -> float:
    """Return how many of ``event_count`` events must share a time for it to be analysed."""
    return max(2, event_count / MAX_DISTINCT_TIME_COUNT)
