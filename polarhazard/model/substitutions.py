"""Counting and reporting the answers that are not those of the question as it was asked."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from polarhazard.history.recording import Cells
from polarhazard.history.schema import Schema
from polarhazard.history.wording import counted, listed, warn
from polarhazard.model.query import Inputs, Query
from polarhazard.model.ranges import find_covariate_ranges, find_held_values

_MAX_LISTED_COVARIATE_COUNT = 12


@dataclass(frozen=True)
class Substitutions:
    """Counts that add across the chunks of a table.

    Attributes
    ----------
    held_row_counts
        By covariate, the rows whose value is held at the end of its range.
    outside_window_count
        The (row, time) pairs, or the quantiles, that are null because of the window.
    """

    held_row_counts: Counter[str] = field(default_factory=Counter)
    outside_window_count: int = 0

    @classmethod
    def from_inputs(cls, query: Query, inputs: Inputs) -> Self:
        held_row_counts, ranges = Counter[str](), find_covariate_ranges(query)
        for covariate, values in zip(query.schema.covariates, inputs.x, strict=True):
            if covariate.name in ranges:
                is_held = find_held_values(values, *ranges[covariate.name])
                held_row_counts[covariate.name] = int(np.count_nonzero(is_held))
        is_given_outside, is_time_outside = query.outside(inputs)
        is_outside = (is_given_outside & ~np.isnan(inputs.given)) | (
            is_time_outside & ~np.isnan(inputs.times)
        )
        repeat_count = len(inputs) if len(is_outside) == 1 else 1
        return cls(+held_row_counts, int(is_outside.sum()) * repeat_count)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.held_row_counts + other.held_row_counts,
            self.outside_window_count + other.outside_window_count,
        )

    def __bool__(self) -> bool:
        return bool(self.held_row_counts or self.outside_window_count)

    def report(self, query: Query, qualifier: str = "") -> None:
        """Warn once of each kind of substitution. ``qualifier`` precedes each count."""
        if self.held_row_counts:
            descriptions, ranges = [], find_covariate_ranges(query)
            for name, row_count in self.held_row_counts.most_common(_MAX_LISTED_COVARIATE_COUNT):
                low, high = ranges[name]
                rows = qualifier + counted(row_count, "row")
                descriptions.append(f"{name!r} is outside {low:g} to {high:g} in {rows}")
            if other_count := len(self.held_row_counts) - len(descriptions):
                descriptions.append(f"likewise {counted(other_count, 'other covariate')}")
            warn(
                "Covariates outside their range in training are held at its nearer end: "
                f"{'; '.join(descriptions)}."
            )
        if self.outside_window_count:
            first, last = query.schema.window
            warn(
                f"The result is null for {qualifier}{counted(self.outside_window_count, 'time')} "
                f"outside the model's window, {first:g} to {last:g}. To hold each hazard at its "
                "end value there, give extrapolate=True."
            )


def warn_of_omitted_instants(schema: Schema, instants: Cells) -> None:
    """A rate cannot show a point mass of width 0."""
    if len(instants):
        times = (float(f"{time:g}") for time in schema.window[0] + schema.span * instants.times)
        warn(
            f"The hazard leaves out the model's point masses, at {listed(times, 5)}. They are in "
            "cumulative_hazard and survival. If times were rounded, give EventHistory a resolution."
        )
