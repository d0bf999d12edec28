"""Bad tables and arguments are refused with the column, an example and the fix."""

import datetime as dt
import io

import numpy as np
import polars as pl
import pytest

from polarhazard import limits
from polarhazard.errors import DataError, LimitError, OptionError, PolarHazardWarning
from polarhazard.history import EventHistory

DAYS = [dt.date(2020, 1, day) for day in (2, 3, 4)]


def build(columns, *, lazy=False, **options):
    frame = pl.DataFrame({"time": [4, 3, 9], "status": [1, 0, 1]} | columns)
    defaults = {"stop": "time", "event": "status", "covariates": ["x"] if "x" in columns else []}
    if lazy:
        return EventHistory(frame.lazy(), partition_rows=2, **defaults | options)
    return EventHistory(frame, **defaults | options)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"time": [4, -3, -9]}, {}, r"'time' is negative in 2 rows, such as row 1 \(time = -3\)"),
        ({"t0": [0, 0, 10]}, {"start": "t0"}, r"before 't0' in 1 row, such as row 2 \(t0 = 10"),
        ({"time": [4, None, 9]}, {}, "'time' is missing or infinite in 1 row"),
        ({"time": [4.0, 1.0, np.inf]}, {}, "'time' is missing or infinite in 1 row"),
        ({"time": [0, 0, 0]}, {}, "nobody is at risk"),
        ({"t0": [4, 3, 9]}, {"start": "t0"}, "Nobody is ever at risk"),
        ({"time": ["4,5", "3", "9"]}, {}, "'4,5'.*comma is decimal"),
        ({"time": ["4", "3", "9"]}, {}, "'time' holds a number as text in 3 rows.*pl.Float64"),
        ({"time": ["4", "NA", "9"]}, {}, "'NA' for a missing value"),
        ({"time": ["02/01/2020"] * 3}, {}, "dates, such as '02/01/2020'.*to_date"),
        ({"time": [True] * 3}, {}, "Boolean"),
        ({"time": DAYS}, {"unit": "days"}, "origin="),
        ({"time": DAYS}, {"origin": DAYS[0]}, "unit="),
        ({"time": DAYS}, {"origin": DAYS[1], "unit": "days"}, "before the origin in 1 row"),
        ({"time": DAYS, "o": [1, 2, 3]}, {"origin": "o", "unit": "days"}, "origin must too"),
        ({"time": DAYS, "o": [None, *DAYS[:2]]}, {"origin": "o", "unit": "days"}, "'o' is missing"),
        ({}, {"unit": "years"}, "plain numbers"),
        ({"i": [7, 1, 7], "t0": [0, 0, 3]}, {"id": "i", "start": "t0"}, r"id 7 has \(0, 4\] and"),
        ({"i": ["k", "j", "k "]}, {"id": "i"}, "overlap.*give start"),
        ({"i": [7, None, 8]}, {"id": "i"}, "'i' is missing in 1 row"),
        ({"i": ["7", "8", "NA"]}, {"id": "i"}, "'i' is missing in 1 row"),
        ({"i": [[1], [2], [3]]}, {"id": "i"}, "concat_str"),
        ({"status": [1, 2, 2]}, {}, "holds 1, 2.*event_value=2"),
        ({"status": ["stay", "left", "left"]}, {}, "'left', 'stay'.*event_value="),
        ({"status": ["stay", "left", "left"]}, {"event_value": "Left"}, "'left', 'stay'.*'Left'"),
        ({"status": ["a", "b", "c"]}, {"event_value": ["a", "B"]}, "but not 'B'"),
        ({"status": ["0", "1", "2"]}, {"censored": 0}, "but not 0"),
        ({"status": [1, None, 0]}, {}, "'status' is missing in 1 row.*censored"),
        ({"status": ["Yes", " ", "No"]}, {"event_value": "Yes"}, "'status' is missing"),
        ({"status": ["Yes", "NA", "No"]}, {"event_value": "Yes"}, "'status' is 'NA' in 1 row"),
        ({"status": ["Yes", "No", "yes"]}, {"event_value": "Yes"}, "'Yes', 'yes'"),
        ({"status": [0, 0, 0]}, {}, "nothing to estimate"),
        ({"status": DAYS}, {}, "must hold labels"),
        ({}, {"window": (0, 2)}, "inside the window"),
        ({}, {"window": (20, 30)}, "no rows.*outside window: 3"),
        ({"s": [1, 1, 2]}, {"state": "s", "censored": 0}, "from 1 to itself"),
        ({"s": [2, None, 2]}, {"state": "s", "censored": 0}, "'s' is missing"),
        (
            {"s": ["well", "well", "Ill"], "status": ["ill", None, "dead"]},
            {"state": "s", "censored": [None]},
            "'Ill', 'ill'",
        ),
        ({"w": [1, -1, None]}, {"weight": "w"}, "'w' is missing, negative or infinite in 2 rows"),
        ({"w": [0, 0, 0]}, {"weight": "w"}, "Zero weight rows: 3"),
        ({"y": [1.0, 0.5, 1.5]}, {"exposure": "y"}, r"'y' is missing or outside \[0, 1\]"),
        ({"x": [1.0, 2.0, -np.inf]}, {}, "'x' is infinite in 1 row, such as row 2"),
        ({"x": ["Male", "male", "male "]}, {}, "'Male', 'male', 'male '.*to_lowercase"),
        ({"x": ["oak", "oak\x00", "ash"]}, {}, "differ only by case or spaces"),
        ({"x": ["1,5", "2", "3,25"]}, {}, "'x' is text.*'1,5'.*comma is decimal"),
        ({"x": ["1", "NA", "3"]}, {}, "'x' is text.*'NA' for a missing value"),
        ({"x": [None, "1.5", "3"]}, {}, "'x' is text.*pl.Float64"),
        ({"x": [" 1", " 2", " 3"]}, {}, "strip_chars"),
        ({"x": ["3 Jan 2020", "4 Feb 2021", None]}, {}, "'x' is text, but holds dates"),
        ({"x": DAYS}, {}, "'x' is of type Date"),
        ({}, {"covariates": ["tiem"]}, "no column 'tiem'.*'time', 'status'.*mean 'time'"),
    ],
)
def test_bad_tables(columns, options, message, lazy):
    with pytest.raises(DataError, match=message):
        build(columns, lazy=lazy, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": (3, 3)}, "from < to"),
        ({"window": DAYS[:2]}, "finite numbers"),
        ({"unit": "fortnights"}, "'days'"),
        ({"origin": [1]}, "origin must be"),
        ({"origin": np.float32("nan")}, "origin must be.*not nan"),
        ({"partition_rows": 0}, "at least 1"),
        ({"stop": pl.col("time")}, "column's name"),
        ({"covariates": ["time"]}, "give the outcome away"),
        ({"covariates": ["x", "x"]}, "more than once"),
        ({"start": "time"}, "both start and stop"),
        ({"state": "x"}, "censored="),
        ({"event_value": []}, "at least one"),
        ({"event_value": 1, "censored": [0, 1]}, "both event_value and censored"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(OptionError, match=message):
        build({"x": [1, 2, 3]}, **options)


def test_overlap_behind_a_row_of_no_length():
    columns = {"i": [1, 1, 1], "t0": [0.0, 3.0, 3.5], "time": [4, 3, 9]}
    with pytest.raises(DataError, match="overlap"):
        build(columns, id="i", start="t0")


def test_sources_that_are_no_table(tmp_path):
    (tmp_path / "a.csv").write_text("time,status\n" + "4,1\n" * 9)
    options = {"stop": "time", "event": "status", "covariates": []}
    semicolons = pl.read_csv(io.StringIO("time;status\n4;1\n"))
    for data, message in [
        (semicolons, "separator=';'"),
        (tmp_path / "a.csv", "read_csv"),
        (tmp_path / "absent.parquet", "absent.parquet"),
        (tmp_path / "*.parquet", "parquet"),
        (pl.scan_parquet(tmp_path / "absent.parquet"), "absent.parquet"),
        ({"time": [1]}, "type dict"),
        (pl.DataFrame(schema={"time": float, "status": bool}), "no rows"),
    ]:
        with pytest.raises(DataError, match=message):
            EventHistory(data, **options)


def many(x):
    return {"time": np.arange(len(x)) + 1, "status": np.arange(len(x)) % 2, "x": x}


def test_identifiers_are_refused_and_large_categories_are_not():
    with pytest.raises(DataError, match=r"'x' has 300 different labels.*identifier"):
        build(many([f"P-{i}" for i in range(300)]))
    history = build(many([f"P-{i % 3000}" for i in range(9000)]))
    assert len(history.schema.covariates[0].levels) == 3000


def test_numbers_as_text_against_true_categories():
    for x in (
        [f"{i % 40} kg" for i in range(99)],
        [str(i % 40) for i in range(99)] + ["refused"],
        ["1.5", "2.25", "0.7", "about 2"],
    ):
        with pytest.raises(DataError, match="'x' is text"):
            build(many(x))
    declared = pl.Series(["1", "2", "3"], dtype=pl.Categorical)
    for x in (["0", "1", "2+"], ["<=20", "20-50", ">50"], declared):
        assert set(build({"x": x}).schema.covariates[0].levels) == set(x)


def test_doubtful_labels_warn():
    with pytest.warns(PolarHazardWarning, match="'NA', which is kept as a level"):
        build({"x": ["EU", "NA", "EU"]})
    with pytest.warns(PolarHazardWarning, match="every row ends in an event"):
        build({"status": ["cens", "dead", "dead"]}, censored="alive")


def test_limits():
    with pytest.raises(LimitError, match="covariates"):
        build({}, covariates=[f"x{j}" for j in range(limits.COVARIATES + 1)])
    with pytest.raises(LimitError, match="identifier"):
        build(many([f"P-{i}" for i in range(limits.CATEGORY_LEVELS + 1)]))
    with pytest.raises(LimitError, match="states"):
        build(many(range(99)) | {"status": range(99)}, censored=0)


def test_a_late_starting_column_of_a_real_file(data_folder):
    table = pl.read_csv(data_folder / "raw" / "support2.csv", ignore_errors=True)
    with pytest.raises(DataError, match=r"is text, but holds numbers.*pl.Float64"):
        EventHistory(table, stop="d.time", event="death", covariates=["glucose", "bun", "urine"])
