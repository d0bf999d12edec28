"""Counting a part's individuals in the pass that surveys it, before the shared codes are known."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polarhazard import limits
from polarhazard.history.individuals import Tally, tally, tally_and_merge, time_order
from polarhazard.history.outcomes import Outcomes
from polarhazard.history.parsing import Parsed
from polarhazard.history.roles import Roles
from polarhazard.history.survey import Survey

# The rows at the ends of all the parts meet in the caller's memory.
END_ROWS = 5_000


@dataclass(frozen=True, eq=False)
class Draft:
    """The count of one part. It holds if no other part has any but its least and greatest id.

    Attributes
    ----------
    tally, outcomes, rounding
        The sums over all individuals but those two, in the part's own codes.
    ends
        The rows of the two, who may go on in other parts. There are none without ids.
    """

    tally: Tally
    outcomes: Outcomes
    rounding: float
    ends: Parsed

    @classmethod
    def of(cls, parsed: Parsed, survey: Survey, roles: Roles) -> Self | None:
        """None for a part that is empty or is better left to a second pass. Uses ``parsed`` up."""
        [extent] = survey.extents
        if not extent.rows:
            return None
        outcomes = Outcomes.of(survey, roles)
        inner = extent.inner(parsed.rows.key)
        outer = np.delete(np.arange(extent.rows), inner)
        if len(outer) > END_ROWS or len(outcomes.states) > limits.STATES:
            return None
        ends, rows = parsed.take(outer), outcomes.code(parsed)[inner]
        if extent.is_sorted and rows.individuals == len(rows):
            return cls(tally(rows, outcomes, parsed.rounding), outcomes, parsed.rounding, ends)
        # Null and blank text have codes of their own, but are one value.
        for j, labels in parsed.labels.items():
            rows.x[j, np.isin(rows.x[j], [c for c, one in enumerate(labels) if one is None])] = -1
        if (order := time_order(rows)) is not None:
            rows = rows[order]
        counts, *_ = tally_and_merge(rows, outcomes, parsed.rounding)
        return cls(counts, outcomes, parsed.rounding, ends)
