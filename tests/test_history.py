"""What a history holds, for tables small enough to work out by hand."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from polarhazard.errors import DataError, PolarHazardWarning
from polarhazard.history import NO_EVENT, Covariate, EventHistory, Rows, Totals


@pytest.fixture(params=["held", "scanned"])
def make(request):
    """Builds a history from columns named after their roles: in memory, or lazily, row by row."""

    def build(columns, **options):
        frame = pl.DataFrame(columns, strict=False)
        roles = ("start", "stop", "event", "id", "weight", "state", "exposure")
        options = {"covariates": []} | {r: r for r in roles if r in frame.columns} | options
        if "weight" in options:
            options["weight_kind"] = "sampling"
        if request.param == "held":
            return EventHistory(frame, **options)
        return EventHistory(frame.lazy(), partition_rows=1, **options)

    return build


def all_rows(history):
    return Rows.concatenate([piece.rows() for piece in history.pieces])


def summary(history):
    return history.summary().row(0, named=True)


def rate(history):
    rows = all_rows(history)
    exposure = history.schema.span * rows.exposure_weight @ (rows.stop - rows.start)
    assert exposure == pytest.approx(summary(history)["exposure"])
    return rows.event_weight[rows.transition != NO_EVENT].sum() / exposure


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"stop": [0, 2, 6], "event": [1, 1, 0]}, 2 / 8),
        ({"start": [0, 3], "stop": [4, 3], "event": [1, 0]}, 1 / 4),
        ({"id": [7, 7], "start": [0, 5], "stop": [3, 8], "event": [0, 1]}, 1 / 6),
        ({"stop": [1, 3, 4], "event": [True] * 3}, 3 / 8),
        ({"stop": [2, 4], "event": [1.0, 0.0], "weight": [3, 1]}, 3 / 10),
        ({"stop": [2, 4], "event": [1, 1], "exposure": [0.5, 0.25]}, 2 / 2),
        ({"start": [-3, -1], "stop": [1, 0], "event": [1, 0]}, 1 / 5),
        ({"stop": [1e-9, 3e-9], "event": [1, 0]}, 1 / 4e-9),
        ({"start": [1e9, 1e9], "stop": [1e9 + 1, 1e9 + 3], "event": [1, 0]}, 1 / 4),
    ],
)
def test_events_over_exposure(make, columns, expected):
    assert rate(make(columns)) == pytest.approx(expected)


def test_oddities_are_counted(make):
    history = make(
        {
            "id": [1, 2, 2, None, 3, 4],
            "start": [0, 0, 5, None, 0, 20],
            "stop": [0, 3, 8, None, 99, 30],
            "event": [1, 0, 1, None, 1, 1],
            "weight": [1, 1, 1, None, 0, 1],
        },
        window=(0, 10),
    )
    assert summary(history) == {
        "individuals": 2,
        "rows": 3,
        "events": 2,
        "exposure": 6.0,
        "zero_length_rows": 1,
        "events_without_exposure": 1,
        "gaps": 1,
        "unrecorded_transitions": 0,
        "resolution": 0,
        "point_masses": 0,
        "constant_covariates": 0,
        "empty_rows": 1,
        "zero_weight_rows": 1,
        "rows_outside_window": 1,
    }


def test_recurrent_totals(make):
    history = make(
        {
            "id": [1, 2, 1, 1],
            "start": [3, 0, 0, 2],
            "stop": [10, 10, 2, 3],
            "event": [0, 0, 1, 1],
            "weight": [1, 3, 2, 4],
        }
    )
    assert history.schema.kind == "recurrent"
    assert history.totals == Totals(
        individuals=2,
        rows=4,
        total_weight=5.0,
        events=(2,),
        event_weight=(6.0,),
        squared_event_weight=(20.0,),
        recurs=(True,),
        state_rows=(4, 0),
        state_individuals=(2, 0),
        state_exposure=(4.5, 0.0),
    )


def test_return_after_a_gap_is_recurrent(make):
    history = make({"id": [1, 1], "start": [0, 5], "stop": [2, 9], "event": [1, 0]})
    assert (history.schema.kind, history.totals.recurs) == ("recurrent", (True,))


def test_window_cuts_follow_up(make):
    columns = {"start": [0, 2, 0, 1, 6, 3], "stop": [2, 2, 6, 9, 8, 5], "event": [1] * 6}
    history = make(columns, window=(2, 6))
    rows = all_rows(history)
    assert rows.start.tolist() == [0, 0, 0, 0.25]
    assert rows.stop.tolist() == [0, 1, 1, 0.75]
    assert rows.transition.tolist() == [0, 0, NO_EVENT, 0]
    assert rows.key.tolist() == [1, 2, 3, 5]
    assert pl.concat(piece.ids() for piece in history.pieces).to_list() == [1, 2, 3, 5]


def test_rows_of_no_weight_shape_nothing(make):
    columns = {"stop": [2, 3, 90], "event": [1, 0, 1], "weight": [1, 1, 0]}
    schema = make(columns | {"g": ["a", "b", "c"], "x": [1, 2, 50]}, covariates=["g", "x"]).schema
    assert schema.window == (0, 3)
    assert schema.covariates == (
        Covariate("g", ("b", "a"), 0, 1, False),
        Covariate("x", None, 1, 2, False),
    )


def test_times_equal_up_to_rounding(make):
    almost = 0.1 + 0.2
    columns = {"id": [1, 1, 2], "start": [0, 0.3, almost], "stop": [almost, 1, 0.3]}
    history = make(columns | {"event": [1, 0, 1]})
    assert history.totals.recurs == (True,)
    assert summary(history)["zero_length_rows"] == 1
    assert make({"stop": [almost, 1], "event": [1, 1]}, window=(0, 0.3)).totals.events == (1,)


def test_one_huge_time_hides_no_overlap(make):
    with pytest.raises(DataError, match="overlap"):
        make({"id": [1, 1, 2], "start": [0, 1.9, 0], "stop": [2, 3, 1e18], "event": [0, 1, 0]})


def test_contiguous_rows_are_merged_in_memory():
    frame = pl.DataFrame(
        {
            "who": ["b", "a", "a", "a", "a", "a"],
            "from": [0, 6, 0, 2, 4, 8],
            "to": [10, 8, 2, 4, 6, 10],
            "event": [0, 0, 0, 1, 0, 0],
            "x": [1, None, None, None, None, 2],
        }
    )
    history = EventHistory(
        frame, id="who", start="from", stop="to", event="event", covariates=["x"], partition_rows=2
    )
    (piece,) = (piece for piece in history.pieces if "a" in piece.ids())
    rows = piece.rows()[(piece.ids() == "a").to_numpy()]
    assert (rows.start.tolist(), rows.stop.tolist()) == ([0, 0.4, 0.8], [0.4, 0.8, 1])
    assert rows.transition.tolist() == [0, NO_EVENT, NO_EVENT]
    assert (history.totals.rows, summary(history)["rows"]) == (4, 6)


@pytest.mark.parametrize("stored", ["ms", "us", "ns"])
def test_durations(make, stored):
    stop = pl.Series([dt.timedelta(hours=36), dt.timedelta(hours=60)]).cast(pl.Duration(stored))
    history = make({"stop": stop, "event": [1, 1]}, unit="days")
    assert (rate(history), history.schema.unit) == (0.5, "days")


def test_dates_count_from_their_origin(make):
    columns = {
        "born": [dt.date(1960, 1, 1), dt.date(1964, 1, 1)],
        "start": [dt.date(2000, 1, 1)] * 2,
        "stop": [dt.date(2004, 1, 1), dt.date(2008, 1, 1)],
        "event": [1, 0],
    }
    assert make(columns, origin="born", unit="years").schema.window == (36, 44)
    for origin in (dt.date(2000, 1, 1), "2000-01-01", np.datetime64("2000-01-01")):
        assert make(columns, origin=origin, unit="years").schema.window == (0, 8)


def test_time_zones_measure_elapsed_time(make):
    def noon(day):
        return pl.Series([dt.datetime(2024, 3, day, 12)]).dt.replace_time_zone("Europe/Paris")

    # The clocks go forward in this night.
    columns = {"stop": noon(31), "zero": noon(30).dt.convert_time_zone("UTC"), "event": [1]}
    assert make(columns, origin="zero", unit="hours").schema.window == (0, 23)
    assert make(columns, origin=dt.date(2024, 3, 31), unit="hours").schema.window == (0, 11)


@pytest.mark.parametrize(
    "dtype",
    [pl.Int8, pl.UInt8, pl.Int32, pl.UInt64, pl.Int128, pl.Float16, pl.Float32, pl.Decimal(9, 2)],
)
@pytest.mark.parametrize("n", [4, 400])
def test_every_numeric_type_in_every_role(dtype, n):
    frame = pl.DataFrame({"id": [1, 2, 3, 4], "t": [1, 2, 3, 4], "e": [1, 0, 1, 0]})
    frame = frame.with_columns(x=pl.Series([5, None, 7, 8]), w="t").sample(
        n, with_replacement=n > 4, seed=0
    )
    options = {
        "stop": "t",
        "event": "e",
        "weight": "w",
        "weight_kind": "sampling",
        "id": "id" if n == 4 else None,
    }
    plain, typed = (
        EventHistory(f, covariates=["x"], **options) for f in (frame, frame.cast(dtype))
    )
    assert (typed.schema, typed.totals) == (plain.schema, plain.totals)
    assert np.array_equal(all_rows(typed).key, all_rows(plain).key)


def test_missing_covariates_drop_no_row(make):
    columns = {"stop": [1, 2, 3, 4], "event": [1, 0, 1, 0], "x": [0.4, None, np.nan, 0.9]}
    columns |= {"g": ["u", " ", None, "v"], "b": [True, None, False, True]}
    columns |= {"d": [Decimal("1.5"), None, Decimal(2), Decimal(2)]}
    history = make(columns, covariates=["x", "g", "b", "d"])
    nan = np.nan
    expected = [[0.4, nan, nan, 0.9], [1, nan, nan, 0], [1, nan, 0, 1], [1.5, nan, 2, 2]]
    np.testing.assert_array_equal(all_rows(history).x, expected)
    assert all(covariate.has_missing for covariate in history.schema.covariates)


def test_level_order(make):
    # The exposures of "b" and "c" differ only by rounding.
    columns = {"stop": [0.1, 0.2, 0.3, 5, 0.01], "event": [1] * 5, "g": list("ccbda")}
    enum = pl.Series(columns["g"], dtype=pl.Enum(["unused", "c", "a", "b", "d"]))
    text, ordered = make(columns | {"h": enum}, covariates=["g", "h"]).schema.covariates
    assert (text.levels, ordered.levels) == (tuple("dbca"), tuple("cdba"))


def test_constant_covariates_are_reported(make):
    columns = {"stop": [1, 2], "event": [1, 0], "a": [1, 2], "c": [9, 9], "n": [None, None]}
    with pytest.warns(PolarHazardWarning, match="'c', 'n'") as caught:
        history = make(columns, covariates=["a", "c", "n"])
    assert summary(history)["constant_covariates"] == 2
    assert caught[0].filename == __file__


@pytest.mark.parametrize("name", ["lambda", "from", "d.time", "row", "weight", "^a.*$", "*", ""])
@pytest.mark.parametrize("role", ["stop", "event", "id", "weight", "start", "x"])
def test_any_name_in_any_role(make, name, role):
    columns = {"stop": [2, 6], "event": [1, 0], "id": [4, 5], "weight": [1, 1], "start": [0, 0]}
    columns |= {"x": ["u", "v"], "ab": [0, 0]}
    names = {old: name if old == role else f"{old}_" for old in columns} | {"ab": "ab"}
    roles = {r: names[r] for r in ("stop", "event", "id", "weight", "start")}
    history = make({names[k]: v for k, v in columns.items()}, covariates=[names["x"]], **roles)
    assert rate(history) == 1 / 8
    assert history.schema.covariates[0].levels == ("v", "u")


@pytest.mark.parametrize("name", ["^a.*$", "*"])
@pytest.mark.parametrize("role", ["stop", "event", "id", "origin", "x"])
def test_pattern_names_on_text_and_dates(name, role):
    frame = pl.select(n=pl.int_range(400)).select(
        stop=pl.lit(dt.date(2020, 1, 3)),
        origin=pl.lit(dt.date(2020, 1, 1)),
        event=pl.when(pl.col("n") < 100).then(pl.lit("dead")),
        id=pl.format("P{}", "n"),
        x=pl.format("g{}", pl.col("n") % 2),
    )
    names = {old: name if old == role else old for old in frame.columns}
    frame = pl.concat([frame, frame.clear(1)]).rename(names)
    options = {"covariates": [names.pop("x")], "censored": [None], "unit": "days", **names}
    assert rate(EventHistory(frame, **options)) == 1 / 8
    assert rate(EventHistory(frame.lazy(), partition_rows=300, **options)) == 1 / 8


@pytest.mark.parametrize(
    ("event", "options", "events"),
    [
        ([1, 2, 2], {"event_value": 2}, (2,)),
        ([1.0, 2.0, 3.0], {"event_value": [2, 3, 4]}, (2,)),
        (["stay", "left", "left"], {"event_value": "left"}, (2,)),
        (["stay", "left", "left"], {"censored": "stay"}, (2,)),
        (["left", None, "stay"], {"event_value": "left", "censored": [None]}, (1,)),
        (["b", "", "a"], {"censored": [None]}, (1, 1)),
        ([np.nan, 2, 2], {"censored": [None]}, (2,)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*but not 4, which event_value lists")
def test_event_codings(make, event, options, events):
    assert make({"stop": [1, 2, 3], "event": event}, **options).totals.events == events


def test_competing_risks(make):
    history = make({"stop": [1, 2, 3, 4], "event": [2, 0, 1, 2]}, censored=0)
    schema = history.schema
    assert (schema.kind, schema.states) == ("competing_risks", ("entry", 1, 2))
    assert schema.transitions == ((0, 1), (0, 2))
    assert all_rows(history).transition.tolist() == [1, NO_EVENT, 0, 1]


ILLNESS = {
    "id": [1, 1, 1, 2, 3],
    "start": [0, 2, 5, 0, 1],
    "stop": [2, 5, 10, 4, 3],
    "state": ["well", "ill", "well", "well", "ill"],
    "event": ["ill", "well", None, "dead", "dead"],
}


def test_multi_state(make):
    history = make(ILLNESS, censored=[None])
    schema, totals = history.schema, history.totals
    assert (schema.kind, schema.states) == ("multi_state", ("ill", "well", "dead"))
    assert schema.transitions == ((0, 1), (0, 2), (1, 0), (1, 2))
    assert schema.initial_states == (0, 1)
    assert (totals.state_rows, totals.state_individuals) == ((2, 3, 0), (2, 2, 0))
    assert totals.state_exposure == pytest.approx((0.5, 1.1, 0))
    assert totals.recurs == (False,) * 4
    assert "well -> dead" in repr(history)


def test_numbered_states_beside_a_text_for_censoring(make):
    columns = ILLNESS | {"state": [1, 2, 1, 1, 2], "event": ["2", "1", "cens", "3", "3"]}
    assert make(columns, censored="cens").schema.states == ("1", "2", "3")


def test_unrecorded_change_of_state_is_reported(make):
    with pytest.warns(PolarHazardWarning, match="In 1 row, column 'state'"):
        make(ILLNESS | {"event": [None, "well", None, "dead", "dead"]}, censored=[None])


def test_subset_keeps_the_schema(make):
    history = make(ILLNESS, censored=[None])
    subset = pickle.loads(pickle.dumps(history)).subset(lambda keys: keys != 1)
    assert subset.schema == history.schema
    assert (subset.totals.individuals, subset.totals.events) == (2, (0, 1, 0, 1))
    assert pl.concat(piece.ids() for piece in subset.pieces).to_list() == [2, 3]
    assert summary(subset.subset(lambda keys: keys != 2))["exposure"] == pytest.approx(2)
    with pytest.raises(DataError, match="no individual"):
        history.subset(lambda keys: keys == 0)


def test_dates_of_birth_give_the_recorded_ages(raw):
    table = raw("dmlate")
    options = {"event": "dead", "covariates": ["sex"]}
    ages = EventHistory(table, start="age_entry", stop="age_exit", **options)
    dates = EventHistory(table, start="dodm", stop="dox", origin="dobth", unit="years", **options)
    assert summary(dates) == pytest.approx(summary(ages), rel=1e-4)
