"""What the kinds of sieve have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from math import prod
from numbers import Integral, Real
from typing import Literal, Self

from polarhazard.errors import OptionError
from polarhazard.sieves.basis import Axis, Basis

type Knots = Literal["quantile", "uniform"]
type PerAxis = int | Sequence[int]

HIGHEST_DEGREE = 5
HIGHEST_LEVEL = 20


class Sieve(ABC):
    """A tensor product of one space of functions for time and one for each coordinate.

    A kind of sieve is a frozen dataclass that says what its space is on one axis. With
    ``levels=None`` it stands for the whole collection, and a family picks the levels.
    """

    levels: Sequence[int] | None
    knots: Knots
    penalty: float | Literal["auto"]

    @property
    @abstractmethod
    def degrees(self) -> PerAxis:
        """The degree of the polynomial pieces."""

    @staticmethod
    @abstractmethod
    def axis_dimension(level: int, degree: int) -> int:
        """The dimension on one axis, where no knots are tied."""

    @staticmethod
    @abstractmethod
    def axis_basis(axis: Axis, level: int, degree: int) -> Basis:
        """The basis on one axis."""

    def moment_level(self, level: int) -> int:
        """The level of the cells on which a lone fit at ``level`` takes its moments."""
        return level

    def shape(self) -> list[tuple[int, int]]:
        """The level and degree of each axis."""
        levels = self.levels or ()
        degrees = self.degrees
        if isinstance(degrees, int):
            return [(level, degrees) for level in levels]
        if len(degrees) != len(levels):
            raise OptionError(
                f"{type(self).__name__} has {len(degrees)} degrees for {len(levels)} axes. "
                "Give one number, or one for time and one for each coordinate."
            )
        return list(zip(levels, degrees, strict=True))

    @property
    def axis_dimensions(self) -> tuple[int, ...]:
        """The dimension on each axis, where no knots are tied."""
        return tuple(self.axis_dimension(level, degree) for level, degree in self.shape())

    @property
    def dimension(self) -> int:
        """D_m, where no knots are tied."""
        return prod(self.axis_dimensions)

    def __str__(self) -> str:
        """The call that makes it, without the options that are at their defaults."""
        options = {f.name: (getattr(self, f.name), f.default) for f in fields(self)}  # type: ignore[arg-type]
        first, second, *others = options
        shown = [first, second, *(name for name in others if options[name][0] != options[name][1])]
        return f"{type(self).__name__}({', '.join(f'{n}={options[n][0]!r}' for n in shown)})"

    def at(self, levels: Sequence[int]) -> Self:
        """The sieve of this kind with these levels."""
        return replace(self, levels=levels)  # type: ignore[type-var]

    def _check(self, name: str, least: int, most: int, *, learns_penalty: bool = False) -> None:
        """Check the options, where ``name`` is the one that sets the degree."""
        if self.levels is not None:
            if isinstance(self.levels, Integral):
                raise OptionError(f"levels is a tuple with time first, such as ({self.levels},).")
            object.__setattr__(self, "levels", _whole("levels", self.levels, 0, HIGHEST_LEVEL))
        object.__setattr__(self, name, _whole(name, getattr(self, name), least, most))
        if not isinstance(self.knots, str) or self.knots not in ("quantile", "uniform"):
            raise OptionError(f'knots is "quantile" or "uniform", not {self.knots!r}.')
        is_number = isinstance(self.penalty, Real) and 0 <= float(self.penalty) < float("inf")
        if not (is_number or (self.penalty == "auto" and learns_penalty)):
            words = ' or "auto"' if learns_penalty else ""
            raise OptionError(f"penalty is a number from 0 up{words}, not {self.penalty!r}.")
        if self.levels is not None:
            self.shape()


def _whole(name: str, value: PerAxis, least: int, most: int) -> int | tuple[int, ...]:
    is_one = isinstance(value, str) or not isinstance(value, Iterable)
    values: list = [value] if is_one else list(value)  # type: ignore[arg-type]
    if not values or not all(isinstance(v, Integral) and least <= int(v) <= most for v in values):
        raise OptionError(f"{name} takes whole numbers from {least} to {most}, not {value!r}.")
    return int(values[0]) if is_one else tuple(map(int, values))
