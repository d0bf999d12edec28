"""Tables as people save them, through each reader. A fix in a message is run, and must work."""

import csv
import datetime as dt
import re

import dask.dataframe as dd
import openpyxl
import pandas as pd
import polars as pl
import pytest

import polarhazard as ph

N = 12
DAYS = [dt.datetime(2020, 3, 10) + dt.timedelta(days=3 * i) for i in range(N)]
CLEAN = {
    "time": [1.5 + i for i in range(N)],
    "dead": [i % 2 for i in range(N)],
    "cost": [None, *(900.25 + 50 * i for i in range(N - 1))],
    "town": ["são luís", "lyon"] * (N // 2),
    "seen": DAYS,
}
ROLES = {"stop": "time", "event": "dead", "covariates": ["cost", "town"]}
DATED = ROLES | {"stop": "seen", "origin": "2020-01-01", "unit": "days"}
READERS = {
    "pl.read_csv": pl.read_csv,
    "pl.read_excel": pl.read_excel,
    "pd.read_csv": pd.read_csv,
    "pd.read_excel": pd.read_excel,
}
# Nobody dies in one of the towns, as Cox().fit points out.
SEPARATED = pytest.mark.filterwarnings("ignore:The data do not determine")


@pytest.fixture(params=READERS)
def reader(request):
    return request.param


@pytest.fixture
def saved(reader, tmp_path):
    """A function that saves the clean table with some changes, and reads it back."""

    def save_and_read(above=(), below=(), options=None, **changes):
        columns = CLEAN | changes
        rows = [*above, list(columns), *zip(*columns.values(), strict=True), *below]
        path = tmp_path / ("table.csv" if reader.endswith("csv") else "table.xlsx")
        if path.suffix == ".csv":
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(rows)
        else:
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append(row)
            book.save(path)
        return READERS[reader](path, **options or {})

    return save_and_read


def content(table, roles=ROLES):
    history = ph.EventHistory(table, **roles)
    rows = history.pieces[0].rows()
    return history.schema, str([rows.stop.tolist(), rows.transition.tolist(), rows.x.tolist()])


def refusal(function, *arguments):
    with pytest.raises(ph.DataError) as caught:
        function(*arguments)
    return str(caught.value)


def fixed(table, name, message):
    """The table after the message's first fix."""
    polars, pandas = re.search(r"(pl\.col.*?) \(pandas: (.*?\))\)(?:\.$|[.;] )", message).groups()
    if isinstance(table, pl.DataFrame):
        return table.with_columns(eval(polars))
    return table.assign(**{name: eval(pandas)})


def spelt(name, spell, gap=None):
    return [gap if value is None else spell(value) for value in CLEAN[name]]


def with_cell(name, value):
    return [*CLEAN[name][:2], value, *CLEAN[name][3:]]


def comma(value):
    return str(value).replace(".", ",")


MISSPELT = {
    "decimal commas": ("time", spelt("time", comma)),
    "one decimal comma": ("time", with_cell("time", "3,5")),
    "commas and a dash": ("cost", spelt("cost", comma, "-")),
    "a placeholder": ("cost", spelt("cost", float, "n.a.")),
    "a blank": ("cost", spelt("cost", "${}".format, " ")),
    "thousands commas": ("cost", spelt("cost", "{:,}".format)),
    "thousands points": ("cost", spelt("cost", lambda v: comma(f"{v:_}").replace("_", "."))),
    "thousands spaces": ("cost", spelt("cost", lambda v: comma(f"{v:_} €").replace("_", "\xa0"))),
    "a word": ("cost", spelt("cost", float, "refused")),
    "letter case": ("town", with_cell("town", "São Luís ")),
    "full-width letters": ("town", [*CLEAN["town"][:-1], "ｌｙｏｎ"]),
    "a no-break space": ("town", with_cell("town", "são\xa0luís")),
}


@pytest.mark.parametrize("case", MISSPELT)
def test_the_fix_gives_the_clean_table(saved, case):
    name, values = MISSPELT[case]
    table = saved(**{name: values})
    assert content(fixed(table, name, refusal(content, table))) == content(pl.DataFrame(CLEAN))


@SEPARATED
@pytest.mark.parametrize("case", [case for case in MISSPELT if MISSPELT[case][0] != "time"])
def test_the_fix_gives_the_clean_predictions(saved, case):
    name, values = MISSPELT[case]
    clean, table = pl.DataFrame(CLEAN), saved(**{name: values})
    model = ph.Cox().fit(ph.EventHistory(clean, **ROLES))
    table = fixed(table, name, refusal(model.survival, table, [5]))
    assert model.survival(table, [5]).equals(model.survival(clean, [5]))


@SEPARATED
@pytest.mark.filterwarnings("error::polarhazard.PolarHazardWarning")
def test_one_fix_respells_every_level_for_scoring(saved):
    clean, table = (
        ph.EventHistory(pl.DataFrame(CLEAN), **ROLES),
        saved(town=spelt("town", str.upper)),
    )
    model = ph.Cox().fit(clean)
    table = fixed(table, "town", refusal(ph.risk, model, ph.EventHistory(table, **ROLES)))
    assert ph.risk(model, ph.EventHistory(table, **ROLES)) == ph.risk(model, clean)


@SEPARATED
def test_booleans_stored_as_text(saved):
    clean = pl.DataFrame(CLEAN | {"cost": [None, True, False] * 4})
    model, table = (
        ph.Cox().fit(ph.EventHistory(clean, **ROLES)),
        saved(cost=["-", True, "FALSE"] * 4),
    )
    table = fixed(table, "cost", refusal(model.survival, table, [5]))
    assert model.survival(table, [5]).equals(model.survival(clean, [5]))


def test_numbers_stored_as_text(saved, reader):
    table = saved(time=spelt("time", str))
    if reader == "pl.read_excel":
        table = fixed(table, "time", refusal(content, table))
    assert content(table) == content(pl.DataFrame(CLEAN))


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%d-%b-%y", "%b %d, %Y", "%d %B %Y"],
)
def test_the_fix_gives_the_clean_dates(saved, form):
    table = saved(seen=[day.strftime(form) for day in DAYS])
    table = fixed(table, "seen", refusal(content, table, DATED))
    assert content(table, DATED) == content(pl.DataFrame(CLEAN), DATED)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2020"] * N, "may be '%d/%m/%Y' or '%m/%d/%Y'"),
        (["1,250"] * N, "If the comma is decimal.*If commas separate thousands"),
        (["1.250", "?"] * (N // 2), "Convert it with.*If points separate thousands"),
        (with_cell("seen", "ongoing"), "beside 'ongoing'"),
        (with_cell("seen", 43906), "beside '43906'"),
        ([*range(N - 1), DAYS[0]], "not plain numbers, such as '2020-03-10"),
    ],
    ids=["day or month", "comma", "point", "a word", "a serial date", "a date among numbers"],
)
def test_what_is_in_doubt_is_not_guessed(saved, values, message):
    assert re.search(
        message, refusal(content, saved(seen=values), DATED | {"origin": "1940-01-01"})
    )


def test_a_time_of_day_among_dates_is_kept():
    table = pd.DataFrame({"seen": [dt.date(2020, 1, 2), dt.datetime(2020, 1, 2, 12)], "dead": 1})
    assert ph.EventHistory(table, **DATED | {"covariates": []}).summary()["exposure"].item() == 2.5


def test_a_date_whose_midnight_summer_time_skipped():
    noon = pl.Series([dt.datetime(2018, 11, 4, 12)]).dt.replace_time_zone("America/Sao_Paulo")
    roles = DATED | {"covariates": [], "origin": dt.date(2018, 11, 4), "unit": "hours"}
    assert ph.EventHistory(pl.DataFrame({"seen": noon, "dead": 1}), **roles).schema.span == 11


def test_lines_that_end_in_a_carriage_return():
    text = pl.DataFrame(CLEAN).drop("seen").write_csv(line_terminator="\r").encode()
    assert "eol_char='\\r'" in refusal(content, pl.read_csv(text))
    assert content(pl.read_csv(text, eol_char="\r")) == content(pl.DataFrame(CLEAN))


def test_title_rows(saved, reader):
    above = [["Report", *[None] * 4], [None] * 5]
    option, options = {
        "pl.read_csv": ("skip_rows=n", {"skip_rows": 2}),
        "pl.read_excel": ("read_options={'header_row': n}", {"read_options": {"header_row": 2}}),
    }.get(reader, ("skiprows=n", {"skiprows": 2}))
    assert option in refusal(content, saved(above))
    assert content(saved(above, options=options)) == content(pl.DataFrame(CLEAN))


@pytest.mark.parametrize("coding", [{}, {"event_value": 1}, {"censored": 0}])
def test_a_row_of_totals(saved, coding):
    table = saved(below=[[84.0, 6, None, "Total", None], [None] * 5])
    assert "Row 12 looks like a row of totals" in refusal(content, table, ROLES | coding)


def test_totals_across_pieces_and_times_that_only_add_up():
    def history_of(times):
        table = pl.DataFrame({"time": times, "dead": 1})
        return ph.EventHistory(table, **ROLES | {"covariates": []}, partition_rows=4)

    assert "Row 0 looks like" in refusal(history_of, [66, *range(1, 12)])
    for times in ([1, 1, 1, 3], [1, 66, *range(2, 12)], [*range(1, 12), 10**9, 10**9 + 1]):
        assert history_of(times).totals.rows == len(times)


def test_an_individual_whose_time_is_the_sum_of_the_others():
    def history_of(*last):
        rows = [*((1, i % 2, 900 + i, CLEAN["town"][i]) for i in range(N)), (N, *last)]
        table = pl.DataFrame(rows, schema=["time", "dead", "cost", "town"], orient="row")
        return ph.EventHistory(table, **ROLES, event_value=1, partition_rows=4)

    assert history_of(0, 905, "lyon").totals.rows == N + 1
    for last in [(6, 905, "lyon"), (0, 10_866, "lyon"), (0, None, "lyon"), (0, 905, "Total")]:
        with pytest.raises(ph.DataError, match="row of totals"):
            history_of(*last)


def scanned(table, folder):
    table.write_parquet(folder / "table.parquet")
    return folder / "table.parquet"


@pytest.mark.parametrize(
    "source",
    [
        scanned,
        lambda table, _: table.lazy(),
        lambda table, _: dd.from_pandas(table.to_pandas(), npartitions=4),
    ],
)
@pytest.mark.parametrize("dead", [6, 0, None])
def test_totals_in_a_scanned_table(source, dead, tmp_path):
    clean = pl.DataFrame(CLEAN).drop("seen")
    totals = clean.sum().with_columns(dead=pl.lit(dead, pl.Int64))
    for parts in ([clean, totals, clean.clear(5)], [clean.clear(5), totals, clean]):
        table = pl.concat(parts)
        expected = refusal(content, table)
        assert f"Row {parts[0].height} looks like a row of totals" in expected
        assert refusal(content, source(table, tmp_path), ROLES | {"partition_rows": 4}) == expected


@pytest.mark.parametrize(
    ("dead", "covariates", "is_totals"),
    [
        (1, {}, False),
        (0, {}, True),
        (0, {"age": 63}, False),
        (0, {"age": 200}, True),
        (0, {"age": 55, "dose": None}, False),
        (0, {"dose": None}, True),
        (0, {"age": 55, "change": 6}, True),
    ],
)
def test_a_sum_by_chance_needs_a_second_sign(dead, covariates, is_totals):
    others = {"age": range(50, 62), "dose": [None, 1, 2] * 4, "change": [-4, 5] * 6}
    columns = {name: [*others[name], cell] for name, cell in covariates.items()}
    table = pl.DataFrame({"time": [1] * N + [N], "dead": [*CLEAN["dead"], dead]} | columns)
    roles = ROLES | {"covariates": list(covariates)}
    if is_totals:
        assert "row of totals" in refusal(content, table, roles)
    else:
        assert ph.EventHistory(table, **roles).totals.rows == N + 1


def test_a_stray_label_is_reported(saved):
    with pytest.warns(ph.PolarHazardWarning, match="taken as a category.*'>90'"):
        content(saved(cost=[*range(N - 1), ">90"]))
    with pytest.warns(ph.PolarHazardWarning, match=r"'\?' counts as censoring"):
        content(saved(dead=["yes", "no", "?"] * 4), ROLES | {"event_value": "yes"})


def test_accents_stored_in_two_ways(saved):
    table = saved(town=with_cell("town", "sa\u0303o lui\u0301s"))
    schema, _ = content(fixed(table, "town", refusal(content, table)))
    assert len(schema.covariates[1].levels) == 2
