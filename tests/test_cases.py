"""Awkward tables, from the frame to the curves. Each has a right answer or a clear error."""

import datetime as dt
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from test_fit_examples import assert_same, assert_valid, competing, hazards, survival, true_rate

import polarhazard as ph

ANYONE = pl.DataFrame({"anyone": [0]})


def history_of(columns, covariates=(), **roles):
    named = {role: role for role in ("id", "start", "stop", "event") if role in columns}
    return ph.EventHistory(pl.DataFrame(columns), covariates=list(covariates), **named | roles)


def one_cell(history):
    return ph.erm(history, ph.PiecewisePolynomial((0,), 0))


def quick(history, **options):
    return ph.fit(history, splits=2, **options)


def rate(model):
    return model.hazard(ANYONE, [model.schema.window[1]])["hazard"].item()


def relative_error(model, table, times=(0.2, 0.5, 0.9)):
    """The root mean squared log ratio to the rate of ``survival``."""
    found = model.hazard(table, times)["hazard"].to_numpy().reshape(table.height, -1)
    return np.sqrt(np.mean(np.log(found / true_rate(table)[:, None]) ** 2))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"stop": [0, 2, 6], "event": [1, 1, 0]}, 2 / 8),
        ({"start": [0, 3], "stop": [4, 3], "event": [1, 0]}, 1 / 4),
        ({"id": [7, 7], "start": [0, 5], "stop": [3, 8], "event": [0, 1]}, 1 / 6),
        ({"stop": [1, 3, 4], "event": [1, 1, 1]}, 3 / 8),
        ({"stop": [1, None, 4], "event": [1, None, 0]}, 1 / 5),
        ({"stop": [5], "event": [1]}, 1 / 5),
    ],
    ids=["no exposure", "no length", "gap", "all events", "empty row", "one individual"],
)
def test_events_over_exposure(columns, expected):
    history = history_of(columns)
    assert rate(one_cell(history)) == pytest.approx(expected, rel=1e-12)
    model = quick(history)
    assert_valid(model, ANYONE)
    total = model.cumulative_hazard(ANYONE, [history.schema.window[1]])["cumulative_hazard"].item()
    assert 0.1 < total / (expected * history.schema.span) < 10


def test_expected_recurrences():
    rows = {"id": [1, 1, 1, 2], "start": [0, 2, 3, 0], "stop": [2, 3, 10, 10]}
    model = one_cell(history_of(rows | {"event": [1, 1, 0, 0]}))
    assert model.cumulative_hazard(ANYONE, [10])["cumulative_hazard"].item() == pytest.approx(1)


@pytest.mark.parametrize("stored", ["ms", "us", "ns"])
def test_durations(stored):
    stop = pl.Series([dt.timedelta(hours=36), dt.timedelta(hours=60)], dtype=pl.Duration(stored))
    history = history_of({"stop": stop, "event": [1, 1]}, unit="days")
    assert rate(one_cell(history)) == pytest.approx(0.5)


def test_dates_fit_as_ages_do():
    example = survival(200).with_columns(start=0, stop=(pl.col("stop") * 900).ceil().cast(pl.Int32))
    born = (pl.col("id") * 37).cast(pl.Int32)
    dated = example.with_columns((pl.col("start", "stop") + born).cast(pl.Date), born=born)
    history = dated.with_columns(pl.col("born").cast(pl.Date)).history(origin="born", unit="days")
    found, expected = (hazards(quick(h), example.table) for h in (history, example.history()))
    assert_same(found, expected)


def test_missingness_carries_risk():
    example = survival(1500)
    gap = pl.when(pl.col("id") % 2 == 0).then(float("nan"))
    model = quick(
        example.with_columns(x=pl.when(pl.col("x") < 0.7).then("x").otherwise(gap)).history()
    )
    new = pl.DataFrame({"x": [None, float("nan"), 0.35], "z": 0.5})
    null, nan, median = model.hazard(new, [0.3])["hazard"]
    assert null == nan
    assert null / median == pytest.approx(np.exp(0.75), rel=0.25)


@pytest.mark.filterwarnings("ignore:The data do not determine")
def test_duplicated_and_constant_covariates_in_four_rows():
    columns = {"stop": [4, 1, 3, 2], "event": [1, 1, 0, 1], "a": [1, 2, 3, 4], "b": [3, 6, 9, 12]}
    columns["c"] = [9] * 4
    with pytest.warns(ph.PolarHazardWarning, match="'c'"):
        history = history_of(columns, "abc")
    for model in (quick(history), ph.Cox().fit(history), ph.Aalen().fit(history)):
        assert_valid(model, pl.DataFrame(columns))
        assert "c" not in model.members["covariates"].explode().to_list()


def test_an_unseen_level_is_null_and_leaves_the_others_alone():
    wood = pl.Series(np.resize(["tin", "oak", "ash"], 90))
    model = quick(survival(90).with_columns(wood=wood).history(covariates=["wood"]))
    alone = model.hazard(pl.DataFrame({"wood": ["oak"]}), [1])["hazard"].item()
    with pytest.warns(ph.PolarHazardWarning, match="elm") as caught:
        both = model.hazard(pl.DataFrame({"wood": ["oak", "elm"]}), [1])["hazard"].to_list()
    assert both == [pytest.approx(alone), None]
    assert len(caught) == 1


def test_any_column_names():
    names = {"x": "^a.*$", "z": "*", "stop": "row", "start": "from", "event": "time", "w": "weight"}
    example = survival(100)
    table = pl.DataFrame({new: example.table[old] for old, new in names.items()})
    roles = {"stop": "row", "start": "from", "event": "time", "weight": "weight"}
    history = ph.EventHistory(table, covariates=["^a.*$", "*"], **roles)
    assert_same(hazards(quick(history), table), hazards(quick(example.history()), example.table))
    assert ph.Cox().fit(history).coefficients["covariate"].to_list() == ["^a.*$", "*"]


def test_a_step_in_the_rate():
    """Four events in 40 units of time at risk up to 4, and six in 12 after it."""
    stop, event = [4] * 4 + [5] * 4 + [8] * 2, [1] * 10
    sieve = ph.PiecewisePolynomial((1,), 0, "uniform")
    model = ph.erm(history_of({"stop": stop, "event": event}), sieve)
    assert model.survival(ANYONE, [6], given=4)["survival"].item() == pytest.approx(np.exp(-1))


def test_a_median_beyond_the_window():
    model = one_cell(history_of({"stop": [10] * 5, "event": [1, 0, 0, 0, 0]}))
    assert model.median(ANYONE)["median"].item() is None
    assert model.survival(ANYONE, [50])["survival"].item() is None
    assert model.median(ANYONE, extrapolate=True)["median"].item() == pytest.approx(34.657, 1e-4)


def test_a_path_through_two_fitted_rates():
    history = history_of({"stop": [10.0, 2.5], "event": [1, 1], "x": [0, 1]}, "x")
    model = ph.erm(history, ph.PiecewisePolynomial((0, 1), 0, "uniform"))
    path = pl.DataFrame({"start": [0, 2], "stop": [2, 3], "x": [0, 1]})
    assert model.survival_along(path, [3])["survival"].item() == pytest.approx(np.exp(-0.6))


def test_the_model_does_not_grow_with_the_distinct_times(tmp_path):
    quick(survival(300_000).history(covariates=[])).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 100_000


@pytest.mark.parametrize(
    "dtype", [pl.Int8, pl.UInt16, pl.UInt64, pl.Int128, pl.Float32, pl.Decimal(9, 2)]
)
def test_numeric_types(dtype):
    example = survival(60).with_columns((pl.col("x", "z", "stop") * 50).ceil())
    cast = example.with_columns(pl.col("x", "z", "start", "stop", "w", "id").cast(dtype))
    found, expected = (
        hazards(ph.Cox().fit(e.history(weight="w")), e.table) for e in (cast, example)
    )
    assert_same(found, expected)


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["unused", "oak", "ash", "elm"])])
def test_types_of_category(dtype):
    example = survival(90).with_columns(z=np.resize(["oak", "ash", "elm"], 90))
    example = example.with_columns(id=pl.format("case {}", "id"))
    cast = example.with_columns(pl.col("z").cast(dtype))
    found, expected = (hazards(quick(e.history()), e.table) for e in (cast, example))
    assert_same(found, expected)


ONE = pl.col("id") == 3
NUISANCES = {
    "a huge censored time": {
        "stop": pl.when(ONE).then(1e9).otherwise("stop"),
        "event": pl.col("event") & ~ONE,
    },
    "a huge event time": {
        "stop": pl.when(ONE).then(1e9).otherwise("stop"),
        "event": pl.col("event") | ONE,
    },
    "a huge covariate": {"x": pl.when(ONE).then(1e12).otherwise("x")},
    "a duplicated covariate": {"extra": pl.col("x") * 3},
    "a constant covariate": {"extra": pl.lit(9)},
    "an empty covariate": {"extra": pl.lit(None, pl.Float64)},
    "a covariate of one individual": {"extra": ONE},
    "times equal up to rounding": {
        "stop": (pl.col("stop") * 20).ceil() / 20 * (1 + pl.col("id") % 3 * 2e-16)
    },
}


@pytest.mark.filterwarnings("ignore::polarhazard.PolarHazardWarning")
@pytest.mark.parametrize("nuisance", NUISANCES)
def test_a_nuisance_leaves_the_fit_accurate(nuisance):
    example = survival(1000, seed=3).with_columns(**NUISANCES[nuisance])
    names = [name for name in ("x", "z", "extra") if name in example.table]
    model = quick(example.history(covariates=names))
    assert_valid(model, example.table)
    assert relative_error(model, example.table[10:200]) < 0.2


@pytest.mark.parametrize(
    ("n", "columns"),
    [
        (10, {}),
        (200, {"event": ONE}),
        (200, {"stop": pl.when("event").then(1.0).otherwise("stop")}),
        (200, {"stop": 1.0, "event": True}),
        (200, {"stop": pl.when("event").then(0.0).otherwise("stop")}),
        (200, {"event": pl.col("x") > 0.5, "x": pl.col("x") > 0.5}),
    ],
    ids=["ten", "one event", "one event time", "one time", "events at entry", "separation"],
)
@pytest.mark.filterwarnings("ignore:The data do not determine")
def test_little_information(n, columns):
    example = survival(n).with_columns(**columns)
    history = example.history()
    for model in (quick(history), ph.Cox().fit(history), ph.Aalen().fit(history)):
        assert_valid(model, example.table)


def expected_events(model, table):
    found = model.cumulative_hazard(table, "stop")
    if "to" not in found:
        return found["cumulative_hazard"].sum()
    return dict(found.group_by("to").agg(pl.col("cumulative_hazard").sum()).rows())


def test_thousands_of_levels():
    levels = np.random.default_rng(1).zipf(1.1, 12_000) % 2500
    example = survival(12_000).with_columns(shop=pl.Series([f"shop {at}" for at in levels]))
    assert example.table["shop"].n_unique() > 2000
    model = quick(example.history(covariates=["x", "z", "shop"]))
    assert relative_error(model, example.table[:300]) < 0.12


@pytest.mark.parametrize("count", [1, 3])
def test_a_rare_transition(count):
    is_rare = pl.col("id") < count
    example = competing().with_columns(
        event=pl.when(is_rare).then(pl.lit("lost")).otherwise("event")
    )
    model = quick(example.history())
    assert_valid(model, example.table)
    assert count / 3 < expected_events(model, example.table)["lost"] < count * 3


def test_rare_events_above_the_sampling_cap():
    example = survival(120_000).with_columns(event=pl.col("event") & (pl.col("id") % 200 == 0))
    history, events = example.history(), example.table["event"].sum()
    cox = ph.Cox().fit(history)
    for model in (quick(history), cox):
        assert expected_events(model, example.table) == pytest.approx(events, rel=0.06)
    gaps = cox.coefficients["coefficient"].to_numpy() - [1.5, -1]
    assert (np.abs(gaps) < 3 * cox.coefficients["std_error"].to_numpy()).all()


def test_a_window_that_reaches_far_beyond_the_rows():
    example = survival(1000)
    model = quick(replace(example, roles=example.roles | {"window": (-50, 100)}).history())
    assert relative_error(model, example.table[:200]) < 0.25
    assert hazards(model, example.table).max() < 50
