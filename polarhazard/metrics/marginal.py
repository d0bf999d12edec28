"""The classical curves that use no model: Kaplan-Meier, Nelson-Aalen and Aalen-Johansen."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

from polarhazard.arrays import Floats, Integers
from polarhazard.errors import OptionError
from polarhazard.execution import OptionalClient
from polarhazard.fitting.checks import check_history
from polarhazard.history import NO_EVENT, EventHistory, Piece, Rows, Schema, Totals
from polarhazard.history.covariates import decode
from polarhazard.history.schema import Label
from polarhazard.history.wording import listed
from polarhazard.metrics import estimators
from polarhazard.metrics.chains import single_jumps
from polarhazard.metrics.estimators import Curve
from polarhazard.metrics.influence import has_unequal_weights
from polarhazard.metrics.passes import each_piece
from polarhazard.metrics.risk_sets import AtEvents, RunOf, changes
from polarhazard.metrics.sorting import Runs, runs_by_label
from polarhazard.metrics.spells import by_individual, without_repeats
from polarhazard.metrics.times import count_through, user_times
from polarhazard.model.arguments import TimeList, time_list
from polarhazard.model.labels import (
    initial_state,
    list_occupied_states,
    state_labels,
    transition_labels,
)
from polarhazard.spool import Spool

_MOST_GROUPS = 100
# The group of those whose covariate is missing. NaN would not equal itself.
_MISSING = np.inf


@dataclass(frozen=True, eq=False)
class _Group:
    """The rows with one value of ``by``. They are sorted by individual only if that is asked for.

    Attributes
    ----------
    may_repeat
        Whether a row of no length may end together with another of its individual's.
    is_robust
        Whether the errors must allow for unequal weights or recurrent events.
    """

    value: float
    schema: Schema
    spool: Spool
    all_changes: dict[float, Runs]
    all_individuals: Callable[[], dict[float, Runs]]
    may_repeat: bool
    is_robust: bool
    has_frequencies: bool

    @property
    def individuals(self) -> Runs:
        return self.all_individuals()[self.value]

    @cached_property
    def risk_sets(self) -> AtEvents:
        runs = self.all_changes[self.value]
        for run in without_repeats(self.individuals, self.schema) if self.may_repeat else ():
            runs.add(run)
        return AtEvents(runs, self.schema, self.spool, has_frequencies=self.has_frequencies)


def kaplan_meier(
    history: EventHistory,
    times: TimeList | None = None,
    *,
    by: str | None = None,
    initial: Label | None = None,
    client: OptionalClient = None,
) -> pl.DataFrame:
    """The product-limit curve, with Greenwood's error: ``[by] | time | survival | std_error``.

    With causes or states it is the probability of no transition out of ``initial``, and with
    recurrences that of no first event. With unequal sampling weights the error is the infinitesimal
    jackknife's.

    Parameters
    ----------
    times
        By default the window's start, each event time and the last exit. A curve at t includes
        the events at t, and is null outside the window. It is also null after its group's last
        exit, unless it has reached 0.
    by
        A covariate with few values, for one curve each. Missing is a group too.

    Examples
    --------
    >>> import polars as pl
    >>> import polarhazard as ph
    >>> table = pl.DataFrame({"time": [1, 2, 3, 4], "died": [1, 0, 1, 0]})
    >>> history = ph.EventHistory(table, stop="time", event="died", covariates=[])
    >>> ph.metrics.kaplan_meier(history, [1, 3])["survival"].to_list()
    [0.75, 0.375]
    """
    history = _select_first_events(history)
    state = initial_state(history.schema, initial)

    def estimate(group: _Group) -> Curve:
        individuals = group.individuals if group.is_robust else None
        return estimators.product_limit(group.risk_sets, history.schema, state, individuals)

    return _curves(history, times, by, client, estimate, None)


def nelson_aalen(
    history: EventHistory,
    times: TimeList | None = None,
    *,
    by: str | None = None,
    client: OptionalClient = None,
) -> pl.DataFrame:
    """Σ events / at risk: ``[by] | time | [from | to] | cumulative_hazard | std_error``.

    For recurrent events this is the mean cumulative function, allowing for terminal causes, and
    its error is robust to the dependence between an individual's events. The arguments are as in
    ``kaplan_meier``, but the curve is always null after the last exit.
    """
    check_history(history)
    schema, labels = history.schema, transition_labels(history.schema)

    def estimate(group: _Group) -> Curve:
        if schema.has_terminal_and_recurrent_causes:
            return estimators.estimate_mean_counts(group.risk_sets, schema, group.individuals)
        individuals = group.individuals if group.is_robust else None
        return estimators.cumulative_hazards(group.risk_sets, schema, individuals)

    return _curves(history, times, by, client, estimate, labels)


def aalen_johansen(
    history: EventHistory,
    times: TimeList | None = None,
    *,
    by: str | None = None,
    initial: Label | None = None,
    client: OptionalClient = None,
) -> pl.DataFrame:
    """The product integral of the Nelson-Aalen jumps: ``[by] | time | state | probability``.

    Recurrent causes are treated as in ``Model.state_probabilities``.
    With competing risks, a cause's probability is its cumulative incidence. Without ``initial``
    the states start with their shares of those at risk at the first event. An individual's
    transitions at one time act as one jump from the first state to the last. After the last exit
    the curve is null, unless everyone is absorbed. The other arguments are as in ``kaplan_meier``.
    """
    check_history(history)
    if history.schema.has_terminal_and_recurrent_causes:
        history = history.transform_rows(partial(_censor_recurrences, history.schema))
    else:
        history = _select_first_events(history)
    schema = history.schema
    state = None if initial is None else initial_state(schema, initial)

    def estimate(group: _Group) -> Curve:
        if group.may_repeat and schema.kind == "multi_state":
            runs, jumps = single_jumps(group.individuals, schema, group.spool)
            return estimators.product_integral(AtEvents(runs, jumps, group.spool), jumps, state)
        return estimators.product_integral(group.risk_sets, schema, state)

    labels = state_labels(schema)
    curves = _curves(history, times, by, client, estimate, labels.to_frame())
    return curves.filter(pl.col("state").is_in(labels[list_occupied_states(schema)].implode()))


def _curves(
    history: EventHistory,
    times: TimeList | None,
    by: str | None,
    client: OptionalClient,
    estimate: Callable[[_Group], Curve],
    labels: pl.DataFrame | None,
) -> pl.DataFrame:
    schema, position = history.schema, _covariate_position(history.schema, by)
    asked = None if times is None else time_list(times, schema)
    with Spool() as spool:
        runs, is_weighted = _runs(history, by, client, changes, spool)
        is_robust = is_weighted or history.has_recurrences
        counts = history.summary().row(0, named=True)
        may_repeat = counts["zero_length_rows"] > 0 and counts["rows"] > counts["individuals"]
        individuals = cache(lambda: _runs(history, by, client, by_individual, spool)[0])
        frames = {}
        for group in sorted(runs):
            curve = estimate(
                _Group(
                    group,
                    schema,
                    spool,
                    runs,
                    individuals,
                    may_repeat,
                    is_robust,
                    history.roles.weight_kind == "frequency",
                )
            )
            frames[group] = _table(curve, schema, asked, labels)
    if by is None or position is None:
        return frames[0]
    alone = replace(schema, covariates=(schema.covariates[position],))
    keys = decode(alone, np.array([[np.nan if g == _MISSING else g for g in frames]])).to_series()
    name = f"{by}_new" if by in next(iter(frames.values())) else by
    return pl.concat(
        frame.insert_column(0, keys.new_from_index(at, frame.height).alias(name))
        for at, frame in enumerate(frames.values())
    )


def _table(
    curve: Curve, schema: Schema, times: Floats | None, labels: pl.DataFrame | None
) -> pl.DataFrame:
    times, values = _at_steps(curve, schema) if times is None else _at_times(curve, schema, times)
    count = 1 if labels is None else len(labels)
    columns = [pl.Series("time", times.repeat(count))]
    if labels is not None:
        columns += labels[np.tile(np.arange(count, dtype=np.uint32), len(times))].get_columns()
    columns += [pl.Series(name, each.ravel(), nan_to_null=True) for name, each in values.items()]
    return pl.DataFrame(columns)


def _at_steps(curve: Curve, schema: Schema) -> tuple[Floats, dict[str, Floats]]:
    """The curve at the window's start and at each of its own times."""
    parts: list[dict[str, Floats]] = []
    for steps, values in curve:
        first = 0 if not parts and steps[0] > 0 else 1
        values = values | {"time": user_times(schema, np.r_[0, steps])}
        parts.append({name: each[first:] for name, each in values.items()})
    columns = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    return columns.pop("time"), columns


def _at_times(curve: Curve, schema: Schema, times: Floats) -> tuple[Floats, dict[str, Floats]]:
    """The curve at the user's times: NaN outside the window, and where follow-up cannot tell."""
    unit, found = schema.unit_time(times), dict[str, Floats]()
    rounding = schema.slack(unit)
    is_open = np.abs(unit - 0.5) <= 0.5 + rounding
    for steps, values in curve:
        which = np.flatnonzero(is_open)
        passed = count_through(schema, steps, (unit + rounding)[which])
        for name, each in values.items():
            if name not in found:
                found[name] = np.full((len(times), each.shape[1]), np.nan)
            found[name][which] = each[passed]
        is_open[which] = passed == len(steps)
    if not estimators.is_settled(values, schema):
        for each in found.values():
            each[unit - rounding > steps[-1]] = np.nan
    return times, found


def _covariate_position(schema: Schema, by: str | None) -> int | None:
    names = [covariate.name for covariate in schema.covariates]
    if by is not None and by not in names:
        raise OptionError(f"by is one of the history's covariates ({listed(names)}), not {by!r}.")
    return None if by is None else names.index(by)


def _runs(
    history: EventHistory, by: str | None, client: OptionalClient, run_of: RunOf, spool: Spool
) -> tuple[dict[float, Runs], bool]:
    """The runs of each value of ``by``, and whether the case weights are unequal."""
    arguments, are_unequal = (history.schema, history.totals, by, run_of), list[bool]()

    def parts() -> Iterator[dict[float, Floats]]:
        for part, is_unequal in each_piece(history, client, _read, *arguments, name="risk-sets"):
            are_unequal.append(is_unequal)
            yield part

    runs = runs_by_label(spool, parts())
    _check_groups(len(runs), by)
    return runs, any(are_unequal)


def _read(
    piece: Piece, schema: Schema, totals: Totals, by: str | None, run_of: RunOf
) -> tuple[dict[float, Floats], bool]:
    rows = piece.rows()
    return _grouped(rows, schema, by, run_of), has_unequal_weights(rows, totals)


def _grouped(rows: Rows, schema: Schema, by: str | None, run_of: RunOf) -> dict[float, Floats]:
    position, spells = _covariate_position(schema, by), replace(rows, x=rows.x[:0])
    if position is None:
        return {0: run_of(spells, schema)}
    values = np.nan_to_num(rows.x[position], nan=_MISSING)
    groups = np.unique(values).tolist()
    _check_groups(len(groups), by)
    return {group: run_of(spells[values == group], schema) for group in groups}


def _check_groups(count: int, by: str | None) -> None:
    if count > _MOST_GROUPS:
        raise OptionError(
            f"Covariate {by!r} has at least {count:,} values, and by takes at most {_MOST_GROUPS}. "
            "Group them in a new column, and make that a covariate."
        )


def _select_first_events(history: EventHistory) -> EventHistory:
    check_history(history)
    return history.select_first_events() if history.has_recurrences else history


def _censor_recurrences(schema: Schema, rows: Rows) -> tuple[Rows, Integers]:
    is_recurrent = np.isin(rows.transition, schema.recurrent_transitions)
    transition = np.where(is_recurrent, NO_EVENT, rows.transition)
    return replace(rows, transition=transition), np.arange(len(rows))
