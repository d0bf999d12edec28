"""The fitted model: thin methods that turn arguments into a query."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from polarhazard.arrays import Floats
from polarhazard.execution import OptionalClient
from polarhazard.features import Encoder
from polarhazard.history import as_frame
from polarhazard.history.recording import Cells
from polarhazard.history.schema import Label, Schema
from polarhazard.intensities.mixture import Mixture
from polarhazard.intensities.point_masses import find_cells
from polarhazard.model import (
    arguments,
    averages,
    display,
    export,
    intervals,
    paths,
    predictions,
)
from polarhazard.model.arguments import Names, Table, Time, TimeList, Times
from polarhazard.model.labels import transition_position
from polarhazard.model.quantities import Quantities, Quantity
from polarhazard.model.query import Query, Roundings
from polarhazard.model.substitutions import warn_of_omitted_instants


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted intensity α(t, x), and the questions that it answers.

    ``ph.fit``, ``ph.erm`` and ``ph.load`` make models. The methods share their arguments.

    new
        A table with the covariates. Methods that answer row by row give a LazyFrame for a
        LazyFrame or a Parquet path. A row with a level unseen in training has null answers.
    times
        A list, for every row at every time, or the name of a column, for each row at its own.
    given
        A time or a column. Curves start there, and are conditional on no event until then. By
        default they start at the window's start.
    initial
        The state at that time. Needed only where individuals start in several states.
    keep
        Columns of ``new`` to carry along. A name that the result uses gets the suffix ``_new``.
    extrapolate
        Hold each hazard at its end value outside the window. Otherwise answers there are null,
        with a warning.
    level
        Add pointwise bounds ``lower`` and ``upper``. Needs ``ph.fit(history, intervals=True)``.

    Attributes
    ----------
    members
        A row for each member and split. The weights sum to 1 for each transition.
    coefficients
        The coefficients from ``ph.Cox().fit`` or ``ph.Aalen().fit``; None for other models.
    directions
        The weighted mean direction of the single-index members, by covariate. It has no rows if
        there are none, as when a large table's sample put ``SingleIndex`` far behind.
    intensities
        One for each of ``schema.transitions``, in unit time, on the ``encoder``'s features.
    replicated
        Whether the intensities are means over complementary halves, which gives intervals.
    first_event_model
        Where individuals are at risk again after an event: the fit to their first events, which
        gives ``survival`` and what derives from it.

    Examples
    --------
    >>> import polars as pl
    >>> import polarhazard as ph
    >>> table = pl.DataFrame({"time": [1, 3, 4], "died": [1, 1, 0]})
    >>> history = ph.EventHistory(table, stop="time", event="died", covariates=[])
    >>> model = ph.erm(history, ph.PiecewisePolynomial((0,), 0))
    >>> model.cumulative_hazard(table.head(1), [2, 4])["cumulative_hazard"].round(6).to_list()
    [0.5, 1.0]
    """

    schema: Schema
    encoder: Encoder
    intensities: tuple[Mixture, ...]
    members: pl.DataFrame
    coefficients: pl.DataFrame | None = None
    directions: pl.DataFrame | None = None
    replicated: bool = False
    first_event_model: Model | None = None

    @property
    def structure(self) -> pl.DataFrame:
        """The weight of each family: ``[from | to] | family | weight | members``."""
        return display.structure(self.members)

    @property
    def point_masses(self) -> pl.DataFrame:
        """The times that hold a point mass: ``[from | to] | time | width``.

        The width is one step of the resolution, or 0 for an instant.
        """
        return display.list_point_masses(self.schema, self.intensities)

    def hazard(
        self,
        new: Table,
        times: Times,
        *,
        keep: Names = (),
        extrapolate: bool = False,
        level: float | None = None,
    ) -> Table:
        """α(t, x), in events per unit of time: ``row | time | [from | to] | hazard``.

        Time cells are open on the left; the window's start has the first cell's value. Point masses
        of width 0 have no rate, so they are left out, with a warning.
        """
        query = self._query("hazard", times, None, None, extrapolate, level)
        return _predict(query, new, keep)

    def cumulative_hazard(
        self,
        new: Table,
        times: Times,
        *,
        given: Time | None = None,
        keep: Names = (),
        extrapolate: bool = False,
        level: float | None = None,
    ) -> Table:
        """The integral of α over (given, t]: ``row | time | [from | to] | cumulative_hazard``.

        For a recurrent event it is the expected number of events, allowing for terminal causes.
        """
        return _predict(
            self._query("cumulative_hazard", times, given, None, extrapolate, level), new, keep
        )

    def survival(
        self,
        new: Table,
        times: Times,
        *,
        given: Time | None = None,
        initial: Label | None = None,
        keep: Names = (),
        extrapolate: bool = False,
        level: float | None = None,
    ) -> Table:
        """exp(−∫α), the probability of no event in (given, t]: ``row | time | survival``.

        With causes or states, α is the sum over the transitions out of ``initial``. Where events
        recur, α is the intensity of the first event.
        """
        return _predict(
            self._query("survival", times, given, initial, extrapolate, level), new, keep
        )

    def restricted_mean(
        self,
        new: Table,
        times: Times,
        *,
        given: Time | None = None,
        initial: Label | None = None,
        keep: Names = (),
        extrapolate: bool = False,
        level: float | None = None,
    ) -> Table:
        """The area under survival over (given, t]: ``row | time | restricted_mean``."""
        return _predict(
            self._query("restricted_mean", times, given, initial, extrapolate, level), new, keep
        )

    def quantile(
        self,
        new: Table,
        probabilities: float | Sequence[float],
        *,
        given: Time | None = None,
        initial: Label | None = None,
        keep: Names = (),
        extrapolate: bool = False,
    ) -> Table:
        """The first time t at which 1 − S(t) reaches p: ``row | probability | quantile``.

        It is a time on the model's axis, also with ``given``, and null if it is never reached.
        """
        shares = arguments.probability_list(probabilities)
        return _predict(self._build_quantile_query(shares, given, initial, extrapolate), new, keep)

    def median(
        self,
        new: Table,
        *,
        given: Time | None = None,
        initial: Label | None = None,
        keep: Names = (),
        extrapolate: bool = False,
    ) -> Table:
        """The quantile at one half: ``row | median``."""
        query = self._build_quantile_query(np.array([0.5]), given, initial, extrapolate)
        quantity = replace(query.quantity, name="median", labels=None)
        return _predict(replace(query, quantity=quantity), new, keep)

    def state_probabilities(
        self,
        new: Table,
        times: Times,
        initial: Label | None = None,
        *,
        given: Time | None = None,
        keep: Names = (),
        extrapolate: bool = False,
        level: float | None = None,
    ) -> Table:
        """P(in the state at t | in ``initial`` at ``given``): ``row | time | state | probability``.

        The product integral of the transition intensities, to about 1e-9. Null before ``given``.
        Beside a terminal cause, a recurrent cause leaves the individual in ``"entry"``.
        """
        return _predict(
            self._query("state_probabilities", times, given, initial, extrapolate, level), new, keep
        )

    def time_in_state(
        self,
        new: Table,
        times: Times,
        initial: Label | None = None,
        *,
        given: Time | None = None,
        keep: Names = (),
        extrapolate: bool = False,
        level: float | None = None,
    ) -> Table:
        """Expected time in each state in (given, t]: ``row | time | state | time_in_state``."""
        return _predict(
            self._query("time_in_state", times, given, initial, extrapolate, level), new, keep
        )

    def survival_along(
        self,
        path: Table,
        times: TimeList,
        *,
        start: str = "start",
        stop: str = "stop",
        id: str | None = None,
        given: Time | None = None,
        initial: Label | None = None,
        extrapolate: bool = False,
        level: float | None = None,
    ) -> pl.DataFrame:
        """Survival while covariates change: ``[id] | time | survival``.

        Each row of ``path`` gives the covariates on (start, stop]; without ``id`` all rows are one
        path. As in a history, a gap is time without risk. After the last ``stop`` the answer is
        null, unless ``extrapolate`` holds the last covariates.
        """
        query = self._query("survival", times, given, initial, extrapolate, level)
        return paths.survival_along(query, as_frame(path), start, stop, id)

    def average(
        self,
        new: Table,
        times: TimeList,
        *,
        of: str = "survival",
        by: Names = (),
        weight: str | None = None,
        given: Time | None = None,
        initial: Label | None = None,
        extrapolate: bool = False,
        level: float | None = None,
    ) -> pl.DataFrame:
        """The mean over the rows of ``new`` of the curve that the method named ``of`` gives.

        ``by`` names columns to group on, and ``weight`` a column of weights. A lazy table is
        streamed. The result has the columns ``by``, then that method's from ``time`` on. Rows that
        are missing in every column are left out, with a warning.
        """
        query = self._query(of, times, given, initial, extrapolate, level)
        return averages.average(query, _population(new, by, weight))

    def contrast(
        self,
        new: Table,
        times: TimeList,
        *,
        covariate: str,
        value: Label | None,
        reference: Label | None,
        kind: Literal["difference", "ratio"] = "difference",
        of: str = "survival",
        by: Names = (),
        weight: str | None = None,
        given: Time | None = None,
        initial: Label | None = None,
        extrapolate: bool = False,
        level: float | None = None,
    ) -> pl.DataFrame:
        """The ``average`` with ``covariate`` set to ``value``, against that at ``reference``.

        The other covariates stay as they are in ``new``. The value's column is named ``kind``.
        It is null, with a warning, if a setting is well beyond the range in which the model follows
        the covariate, unless ``extrapolate`` holds the setting at the range's end.
        """
        query = self._query(of, times, given, initial, extrapolate, level)
        population = _population(new, by, weight)
        return averages.contrast(query, population, covariate, (value, reference), kind)

    def partial_effect(
        self,
        new: Table,
        times: TimeList,
        *,
        covariate: str,
        values: Sequence[Label | None] | None = None,
        of: str = "survival",
        by: Names = (),
        weight: str | None = None,
        given: Time | None = None,
        initial: Label | None = None,
        extrapolate: bool = False,
        level: float | None = None,
    ) -> pl.DataFrame:
        """The ``average`` with ``covariate`` set to each of ``values`` in turn.

        By default these are a category's levels, the two values of a binary covariate, or an even
        grid over the range seen in training. Values beyond that are treated as in ``contrast``.
        """
        query = self._query(of, times, given, initial, extrapolate, level)
        return averages.partial_effect(query, _population(new, by, weight), covariate, values)

    def hazard_expr(
        self,
        time: Time,
        *,
        transition: tuple[Label, Label] | None = None,
        extrapolate: bool = False,
    ) -> pl.Expr:
        """``hazard`` as a Polars expression; ``transition`` is (from, to) if there are several."""
        query = self._query("hazard", self._one(time), None, None, extrapolate, None)
        return predictions.expression(query, transition_position(self.schema, transition))

    def survival_expr(
        self,
        time: Time,
        *,
        given: Time | None = None,
        initial: Label | None = None,
        extrapolate: bool = False,
    ) -> pl.Expr:
        """``survival`` as a Polars expression, at one time or at the times in a column."""
        query = self._query("survival", self._one(time), given, initial, extrapolate, None)
        return predictions.expression(query)

    def write_predictions(
        self,
        new: Table,
        times: Times,
        directory: str | os.PathLike[str],
        *,
        of: str = "survival",
        given: Time | None = None,
        initial: Label | None = None,
        keep: Names = (),
        extrapolate: bool = False,
        level: float | None = None,
        client: OptionalClient = None,
        progress: bool | None = None,
    ) -> pl.LazyFrame:
        """Write what the method named ``of`` gives as Parquet parts, and return a scan of them.

        Each part is a Dask task. With a ``client``, the workers read their own parts of ``new``
        and write to ``directory``, which they must all see and which must hold no parts yet.
        """
        query = self._query(of, times, given, initial, extrapolate, level)
        kept = arguments.name_list(keep, "keep")
        return export.write_parts(query, new, kept, directory, client, progress)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that ``ph.load`` reads. It holds no code and no training rows."""
        from polarhazard.model import storage  # It imports this class.

        storage.write(self, path)

    def __reduce__(self) -> tuple[type[Model], tuple[Any, ...]]:
        from polarhazard.model import storage

        parts = tuple(getattr(self, field.name) for field in fields(self))
        return Model, storage.copy_without_caches(parts, {})

    def __repr__(self) -> str:
        return display.as_text(
            *display.describe(self.schema, self.members, self.replicated, self.point_masses)
        )

    def _repr_html_(self) -> str:
        return display.as_html(
            *display.describe(self.schema, self.members, self.replicated, self.point_masses)
        )

    @cached_property
    def _instants(self) -> Cells:
        cells = Cells.merge(list(map(find_cells, self.intensities)))
        return cells[cells.is_instant]

    def _one(self, time: Time) -> Time:
        """One time, checked, and in its own type, which tells how exact it is."""
        checked = arguments.one_time(time, self.schema, "time")
        return checked if time is None else time

    def _query(
        self,
        name: str,
        times: Times,
        given: Time | None,
        initial: Label | None,
        extrapolate: bool,
        level: float | None,
    ) -> Query:
        """Return the query for the method of this ``name``, on the model that answers it."""
        is_about_states = name in ("state_probabilities", "time_in_state")
        is_about_first_event = name in ("survival", "restricted_mean") or (
            is_about_states and not self.schema.has_terminal_and_recurrent_causes
        )
        model = self.first_event_model or self if is_about_first_event else self
        quantity = Quantities(model.schema, model.intensities, initial).named(name)
        if name == "hazard":
            warn_of_omitted_instants(self.schema, self._instants)
        return model._build_query(quantity, times, given, extrapolate, level)

    def _build_quantile_query(
        self, probabilities: Floats, given: Time | None, initial: Label | None, extrapolate: bool
    ) -> Query:
        model = self.first_event_model or self
        quantities = Quantities(model.schema, model.intensities, initial)
        quantity = quantities.quantile(probabilities, model._instants, extrapolate=extrapolate)
        query = model._build_query(quantity, self.schema.window[0], given, extrapolate, None)
        return replace(query, times=None)

    def _build_query(
        self,
        quantity: Quantity,
        times: Times,
        given: Time | None,
        extrapolate: bool,
        level: float | None,
    ) -> Query:
        schema = self.schema
        at = times if isinstance(times, str) else arguments.time_list(times, schema)
        start = arguments.one_time(given, schema, "given")
        versions = intervals.versions(self.intensities, self.replicated, level)
        roundings = Roundings(arguments.rounding(given), arguments.rounding(times))
        return Query(
            schema,
            self.encoder,
            versions,
            quantity,
            at,
            start,
            roundings,
            extrapolate,
            level,
            self._instants,
            given is not None,
        )


def _predict(query: Query, new: Table, keep: Names) -> Table:
    return predictions.predict(query, as_frame(new), arguments.name_list(keep, "keep"))


def _population(new: Table, by: Names, weight: str | None) -> averages.Population:
    return averages.Population(as_frame(new), arguments.name_list(by, "by"), weight)
