"""The options of a fit: checked once, and completed from the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

from polarhazard import limits
from polarhazard.errors import LimitError, OptionError
from polarhazard.families import Boosting, Family, LogAdditive, Rules, SingleIndex, Tensor, TwoIndex
from polarhazard.fitting.checks import check_history, scaled
from polarhazard.fitting.linear import Aalen, Cox
from polarhazard.fitting.splits import Deal, deals
from polarhazard.history import EventHistory
from polarhazard.validation import whole_number

type Risk = Literal["weighted", "plain"]

DEFAULT_DICTIONARY = (
    Tensor(),
    SingleIndex(),
    TwoIndex(screened=True),
    Cox(),
    Aalen(),
    LogAdditive(),
    Rules(),
    Boosting(),
)


@dataclass(frozen=True)
class Options:
    """The arguments of ``fit``, with the bound and a plain risk's temperature in unit time."""

    dictionary: tuple[Family, ...]
    deals: Sequence[Deal]
    weighted: bool
    temperature: float | None
    bound: float | None
    seed: int
    intervals: bool

    @classmethod
    def of(
        cls,
        history: EventHistory,
        *,
        dictionary: Sequence[Family] | Family | None = None,
        splits: int | None = None,
        temperature: float | None = None,
        bound: float | None = None,
        seed: int = 0,
        risk: Risk | None = None,
        intervals: bool = False,
    ) -> Options:
        check_history(history)
        if risk not in (None, "weighted", "plain"):
            raise OptionError(f'risk is "weighted" or "plain", not {risk!r}.')
        if not isinstance(seed, Integral):
            raise OptionError(f"seed is a whole number, not {seed!r}.")
        # A temperature is the T of equation (35), so it comes with that equation's risk.
        weighted = temperature is None if risk is None else risk == "weighted"
        span = history.schema.span
        return cls(
            _families(dictionary),
            deals(_split_count(splits, max(*history.totals.events, 1), intervals), seed),
            weighted,
            scaled("temperature", temperature, 1 if weighted else span),
            scaled("bound", bound, span),
            seed,
            intervals,
        )


def _families(dictionary: Any) -> tuple[Family, ...]:
    if dictionary is None:
        return DEFAULT_DICTIONARY
    families = tuple(dictionary) if isinstance(dictionary, list | tuple) else (dictionary,)
    wrong = [f for f in families if isinstance(f, type) or not isinstance(f, Family)]
    if wrong or not families:
        raise OptionError(
            "dictionary is a list of families, such as [ph.Tensor(), ph.Cox()], not "
            f"{wrong[0] if wrong else dictionary!r}. To mix fitted models, use ph.aggregate."
        )
    return families


def _split_count(splits: Any, events: int, intervals: bool) -> int:
    if splits is None:
        # The luck of the split matters most where events are few, and there splits cost least.
        pairs = min(6, max(3, 4500 // events)) if events < 4000 else 1 + (events < 20_000)
        return 2 * (min(4 * pairs, 12) if intervals else pairs)
    splits = whole_number("splits", splits, 1)
    if splits > limits.SPLITS:
        raise LimitError(f"splits is {splits}, and the limit is {limits.SPLITS}. Ask for fewer.")
    if intervals and (splits < 8 or splits % 2):
        raise OptionError(f"Intervals need an even number of splits, at least 8, not {splits}.")
    return splits
