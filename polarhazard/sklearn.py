"""A scikit-learn estimator for right-censored survival data."""

import datetime as dt
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse

from polarhazard.arrays import Floats
from polarhazard.errors import DataError
from polarhazard.families import Family
from polarhazard.fitting import fit
from polarhazard.grids import weighted_quantiles
from polarhazard.history import EventHistory, column
from polarhazard.history.frames import collected, is_pandas_row
from polarhazard.history.labels import is_text, nameless
from polarhazard.metrics.censoring import RISK_QUANTILE
from polarhazard.metrics.survival import concordance
from polarhazard.model.arguments import TimeList, as_series

try:
    from sklearn.base import BaseEstimator
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        'polarhazard.sklearn needs scikit-learn: pip install "polarhazard[sklearn]".'
    ) from error

__all__ = ["HazardEstimator"]

_MOST_TIMES = 200
_NULLS = ("None", "nan", "<NA>", "NaT")
_FIT_OPTIONS = tuple(signature(fit).parameters)[1:]
_FITTED_ATTRIBUTES = (
    "model_",
    "risk_time_",
    "unique_times_",
    "n_features_in_",
    "feature_names_in_",
)


class HazardEstimator(BaseEstimator):
    """``ph.fit`` for pipelines, searches and cross-validation. The parameters are its own.

    ``X`` is an array, a sparse matrix, or a pandas, Polars or Arrow frame. Categories and missing
    values need no encoding. ``y`` is a structured array, as in scikit-survival: whether the event
    happened, then the time. Past the training times, hazards are held at their last value.

    Attributes
    ----------
    model_
        The fitted ``Model``. An array's columns are named ``x0``, ``x1``, ...
    risk_time_
        The time until which ``predict`` accumulates the hazard: the event times' upper quartile.
    unique_times_
        The event times, or 200 of their quantiles if there are more.

    Examples
    --------
    >>> import numpy as np
    >>> import polarhazard as ph
    >>> table = ph.simulate(lambda t, x: 4 * x[:, 0], 500, bound=4)
    >>> y = np.rec.fromarrays([table["event"], table["stop"]])
    >>> HazardEstimator().fit(table[["x0"]], y).score(table[["x0"]], y) > 0.6
    True
    """

    # With metadata routing enabled, a Pipeline passes on only what is requested.
    __metadata_request__predict: ClassVar = {"times": True}

    def __init__(
        self,
        *,
        dictionary: Sequence[Family] | None = None,
        splits: int | None = None,
        temperature: float | None = None,
        bound: float | None = None,
        seed: int = 0,
    ) -> None:
        self.dictionary = dictionary
        self.splits = splits
        self.temperature = temperature
        self.bound = bound
        self.seed = seed

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the hazard. If that fails, the estimator is left unfitted."""
        try:
            self._fit_model(X, y, sample_weight)
        except BaseException:
            for name in _FITTED_ATTRIBUTES:
                self.__dict__.pop(name, None)
            raise
        return self

    def _fit_model(self, X: Any, y: Any, sample_weight: ArrayLike | None) -> None:
        table = self._table(X, reset=True)
        history = _history(table, y, sample_weight)
        # The constructor of a subclass, which get_params follows, may add or fix parameters.
        options = {name: getattr(self, name) for name in _FIT_OPTIONS if hasattr(self, name)}
        options.setdefault("progress", False)
        self.model_ = fit(history, **options)
        events, times = (y[name] for name in y.dtype.names)
        weights = np.asarray(events, float)
        if sample_weight is not None:
            weights = weights * np.array(sample_weight, float)
        times, weights = times[weights > 0].astype(float), weights[weights > 0]
        [quartile] = weighted_quantiles(times, weights, np.array([RISK_QUANTILE]))
        self.risk_time_ = float(quartile) or history.schema.window[1]
        self.unique_times_ = np.unique(times)
        if len(self.unique_times_) > _MOST_TIMES:
            levels = np.linspace(0, 1, _MOST_TIMES)
            self.unique_times_ = np.unique(np.quantile(times, levels, method="lower"))

    def predict(self, X: Any, *, times: TimeList | None = None) -> Floats:
        """A risk score, higher for earlier events: the cumulative hazard at ``risk_time_``.

        With ``times`` it is ``predict_survival``, which a ``Pipeline`` does not forward.
        """
        if times is not None:
            return self.predict_survival(X, times)
        table = self._table(X)
        return self._values("cumulative_hazard", table, self.risk_time_)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Harrell's concordance of ``predict``."""
        table = self._table(X)
        known = (table.get_column(own.name) for own in self.model_.schema.covariates if own.levels)
        table = table.with_columns(_declared(each) for each in known if is_text(each.dtype))
        history = _history(table, y, sample_weight)
        return concordance(self.model_, history, time=self.risk_time_)

    def predict_survival(self, X: Any, times: TimeList) -> Floats:
        """The probability of no event by each time: (rows, times)."""
        return self._values("survival", self._table(X), times)

    def predict_survival_function(self, X: Any, return_array: bool = False) -> NDArray[Any]:
        """Each row's survival: a function of time, or its values at ``unique_times_``."""
        return self._functions("survival", X, return_array)

    def predict_cumulative_hazard_function(
        self, X: Any, return_array: bool = False
    ) -> NDArray[Any]:
        """Each row's cumulative hazard: a function of time, or its values at ``unique_times_``."""
        return self._functions("cumulative_hazard", X, return_array)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags

    def _table(self, X: Any, *, reset: bool = False) -> pl.DataFrame:
        if not reset:
            check_is_fitted(self)
        if isinstance(X, pl.LazyFrame) or hasattr(X, "column_names") or is_pandas_row(X):
            X = collected(X)
        if hasattr(X, "columns"):
            # A pandas index is no covariate.
            table = collected(X).select(column(str(name)) for name in X.columns)
        else:
            X = _as_array(X)
            known = () if reset else self.model_.schema.covariates
            categories = {j for j, covariate in enumerate(known) if covariate.levels}
            table = pl.DataFrame({f"x{j}": _column(c, j in categories) for j, c in enumerate(X.T)})
        validate_data(self, X, skip_check_array=True, reset=reset)
        if not reset:
            table.columns = [covariate.name for covariate in self.model_.schema.covariates]
        return table

    def _values(self, quantity: str, table: pl.DataFrame, times: Any) -> Floats:
        answer = getattr(self.model_, quantity)(table, times, extrapolate=True)
        return answer[quantity].to_numpy(writable=True).reshape(table.height, np.size(times))

    def _functions(self, quantity: str, X: Any, return_array: bool) -> NDArray[Any]:
        table = self._table(X)
        if return_array:
            return self._values(quantity, table, self.unique_times_)
        rows = (partial(self._values, quantity, row) for row in table.iter_slices(1))
        return np.array([_Curve(values, self.unique_times_) for values in rows])


@dataclass(frozen=True, eq=False)
class _Curve:
    """One row's curve. Like scikit-survival's, it can be called, and has points ``x`` and ``y``."""

    values: Callable[[Floats], Floats]
    x: Floats

    @property
    def y(self) -> Floats:
        return self(self.x)

    def __call__(self, times: ArrayLike) -> Floats:
        return self.values(np.ravel(times)).reshape(np.shape(times))[()]


def _as_array(X: Any) -> NDArray[Any]:
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(X.mask, np.array(None), X.data)
    # NumPy would make text of the numbers in a list that also holds text.
    dtype = object if isinstance(X, list | tuple) else None
    try:
        array = check_array(X, accept_sparse=True, dtype=dtype, ensure_all_finite=False)
    except (TypeError, ValueError) as error:
        raise DataError(f"X must be a table, with a row for each individual. {error}") from error
    return array.toarray() if issparse(array) else array


def _column(values: NDArray[Any], is_category: bool) -> pl.Series:
    """An array has one type for all its columns, so text is a category only if it is no number."""
    if values.dtype.kind not in "OSTU":
        return pl.Series(values.astype(float))
    cells = (values.astype(str) if values.dtype.kind == "S" else values).tolist()
    cells = list(map(_cell, cells))
    # Python would read the label "18_25" as a number.
    if not is_category and not any(isinstance(cell, str) and "_" in cell for cell in cells):
        with suppress(ValueError):
            return pl.Series(np.array(cells, dtype=float))
    return pl.Series([cell if cell is None else str(cell) for cell in cells], dtype=pl.String)


def _cell(value: Any) -> Any:
    """None for what is missing, and text for dates, so that the history can name them."""
    if not isinstance(value, str) and str(value) in _NULLS:
        return None
    return str(value) if isinstance(value, dt.date | dt.timedelta) else value


def _declared(labels: pl.Series) -> pl.Series:
    """A trained category as an Enum: a few of its rows could pass for numbers or identifiers."""
    texts = nameless(labels).cast(pl.String)
    return texts.cast(pl.Enum(texts.drop_nulls().unique().sort())).alias(labels.name)


def _history(table: pl.DataFrame, y: Any, weights: ArrayLike | None) -> EventHistory:
    fields: Sequence[str] = getattr(getattr(y, "dtype", None), "names", None) or ()
    if len(fields) != 2:
        raise DataError(
            "y must be a structured array with two fields, the event and then the time. Make one "
            "with np.rec.fromarrays([event, time])."
        )
    outcomes = {"event": y[fields[0]], "stop": y[fields[1]], "weight": weights}
    roles: dict[str, Any] = {}
    covariates = table.columns
    for role, values in outcomes.items():
        if values is None:
            continue
        given = "sample_weight" if role == "weight" else "y"
        series = as_series(values, given)
        if len(series) != table.height:
            raise DataError(f"X has {table.height:,} rows, but {given} has {len(series):,}.")
        roles[role] = role
        while roles[role] in table:
            roles[role] += "_"
        table = table.with_columns(series.alias(roles[role]))
    if weights is not None:
        # As in scikit-learn, whole numbers repeat rows.
        values = table.get_column(roles["weight"]).cast(pl.Float64, strict=False)
        roles["weight_kind"] = "frequency" if (values == values.round()).all() else "sampling"
    return EventHistory(table, covariates=covariates, **roles)
