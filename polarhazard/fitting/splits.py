"""Splits of the individuals into training and learning rows: step 1 of Definition 2."""

from dataclasses import dataclass

from polarhazard.history import Rows
from polarhazard.history.frequency import sample_complement, sample_individuals
from polarhazard.history.keys import Stream, uniform


@dataclass(frozen=True)
class Deal:
    """One random division of the individuals into two halves.

    It gives ``count`` splits: the first learns on half 0, and the second, if any, on half 1.
    """

    seed: int
    number: int
    count: int

    def select_half(self, half: int, rows: Rows) -> Rows:
        draws = uniform(rows.key, self.seed, Stream.FIRST_DEAL + self.number)
        return (sample_complement if half else sample_individuals)(rows, draws, 0.5)[0]


def deals(splits: int, seed: int) -> list[Deal]:
    """Enough deals for this many splits."""
    return [Deal(seed, first // 2, min(2, splits - first)) for first in range(0, splits, 2)]
