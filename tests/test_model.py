"""Curves and questions, on models whose answers have closed forms."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from model_examples import DOSE, PEOPLE, model_of, proportional, rising, steps, trial
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy.integrate import quad

from polarhazard import limits
from polarhazard.errors import DataError, LimitError, OptionError, PolarHazardWarning
from polarhazard.execution import local_cluster
from polarhazard.features import Encoder

ONE = pl.DataFrame({"dose": [0.0]})
STEP = model_of([steps([0, 4, 10], [0.1, 0.5])])
FLAT = model_of([steps([0, 10], [0.02])])


def true_cumulative(time, dose):
    """The integral of ``rising``'s hazard, 0.02 t exp(dose)."""
    return 0.01 * np.asarray(time) ** 2 * np.exp(dose)


def crowd(n):
    rng = np.random.default_rng(0)
    return pl.DataFrame({"dose": rng.uniform(0, 2, n), "at": rng.uniform(0, 10, n)})


def test_curves_come_by_row_and_then_as_the_times_were_given():
    model, times = model_of([rising()]), [7, 2, 7, 0, 10]
    new = pl.DataFrame({"dose": [1.0, 0.0], "name": ["b", "a"]})
    result = model.survival(new, times, keep=["name"])
    assert result.columns == ["row", "name", "time", "survival"]
    assert result["row"].to_list() == [0] * 5 + [1] * 5
    assert result["name"].to_list() == ["b"] * 5 + ["a"] * 5
    assert result["time"].to_list() == times * 2
    time, dose = np.tile(times, 2), np.repeat([1.0, 0.0], 5)
    assert_allclose(result["survival"], np.exp(-true_cumulative(time, dose)))
    assert_allclose(model.hazard(new, times)["hazard"], 0.02 * time * np.exp(dose), atol=1e-15)
    cumulative = model.cumulative_hazard(new, times)["cumulative_hazard"]
    assert_allclose(cumulative, true_cumulative(time, dose))


def test_cells_are_open_on_the_left_and_the_window_is_closed():
    values = STEP.hazard(ONE, [-1, 0, 4, 4.001, 10, 11])["hazard"]
    assert values.to_list() == pytest.approx([None, 0.1, 0.1, 0.5, 0.5, None])


def test_extrapolation_holds_the_end_values():
    assert_allclose(STEP.hazard(ONE, [-1, 11], extrapolate=True)["hazard"], [0.1, 0.5])
    assert_allclose(STEP.survival(ONE, [-1, 12], extrapolate=True)["survival"], [1, np.exp(-4.4)])
    early = STEP.cumulative_hazard(ONE, 1, given=-2, extrapolate=True)
    assert early["cumulative_hazard"].item() == pytest.approx(0.3)
    assert STEP.survival(ONE, 1, given=-2)["survival"].item() is None


def test_curves_start_at_the_windows_start():
    late = model_of([steps([0, 10], [0.1])], window=(733, 743))
    values = late.survival(ONE, [700, 733, 735])["survival"].to_list()
    assert values == pytest.approx([None, 1, np.exp(-0.2)])


def test_given_conditions_on_survival_even_where_it_underflows():
    assert_allclose(STEP.survival(ONE, [3, 4, 6], given=4)["survival"], [1, 1, np.exp(-1)])
    deadly = model_of([steps([0, 4, 10], [1000, 0.5])])
    assert deadly.survival(ONE, 4)["survival"].item() == 0
    assert deadly.survival(ONE, 6, given=4)["survival"].item() == pytest.approx(np.exp(-1))


@pytest.mark.parametrize("times", ["at", [6.0]])
@pytest.mark.parametrize("given", ["since", 1.0])
def test_times_and_given_as_columns(times, given):
    new = crowd(50).with_columns(since=pl.col("at").reverse() / 2)
    t = new[times].to_numpy() if times == "at" else 6.0
    s = new[given].to_numpy() if given == "since" else 1.0
    dose = new["dose"].to_numpy()
    expected = np.maximum(true_cumulative(t, dose) - true_cumulative(s, dose), 0)
    result = model_of([rising()]).cumulative_hazard(new, times, given=given)
    assert_allclose(result["cumulative_hazard"], expected)


def test_a_missing_time_has_a_null_answer():
    new = pl.DataFrame({"dose": [0.0] * 3, "at": [4, None, float("nan")]}, strict=False)
    values = STEP.survival(new, "at")["survival"].to_list()
    assert values == pytest.approx([np.exp(-0.4), None, None])


@pytest.mark.parametrize(
    "times",
    [2, 2.0, [2], (2,), range(2, 3), np.array([2], np.uint8), pl.Series([2]), pd.Series([2.0]),
     timedelta(hours=48), [timedelta(days=2)], np.array([48], "timedelta64[h]"),
     pl.Series([timedelta(days=2)]).cast(pl.Duration("ns"))],
)  # fmt: skip
def test_ways_to_write_a_time(times):
    in_days = replace(STEP, schema=replace(STEP.schema, unit="days"))
    assert in_days.survival(ONE, times).row(0) == pytest.approx((0, 2, np.exp(-0.2)))


@pytest.mark.parametrize(
    "times", [[], None, [1, None], [np.inf], ["1"], [[1, 2]], [True], timedelta(1), pl.col("a")]
)
def test_bad_times_are_refused(times):
    with pytest.raises(OptionError, match="times"):
        STEP.survival(ONE, times)


@pytest.mark.parametrize("wrap", [lambda frame: frame, pl.DataFrame.lazy])
def test_bad_columns_are_named_at_the_call(wrap):
    new = wrap(ONE.with_columns(visit=pl.lit("soon")))
    with pytest.raises(DataError, match=r"'vist'.*'visit'"):
        STEP.survival(new, "vist")
    with pytest.raises(DataError, match=r"'visit'.*String"):
        STEP.survival(new, "visit")
    with pytest.raises(DataError, match="'dose'"):
        STEP.survival(new.drop("dose"), 1)


@pytest.mark.parametrize("name", ["row", "time", "survival", "^a.*$", "*"])
def test_any_name_works_in_any_role(name):
    model = model_of([rising()], covariates=(replace(DOSE, name=name),))
    new = pl.DataFrame({name: [1.0, 2.0], "ab": [0, 0]})
    expected = np.exp(-true_cumulative([1, 2], [1, 2]))
    eager = model.survival(new, name, keep=[name])
    assert_allclose(eager["survival"], expected)
    assert eager.columns[1] == (f"{name}_new" if name.isalpha() else name)
    assert eager.to_series(1).to_list() == [1, 2]
    assert_frame_equal(model.survival(new.lazy(), name, keep=[name]).collect(), eager)
    assert_allclose(new.lazy().select(model.survival_expr(name)).collect()["survival"], expected)
    assert_allclose(model.average(new, 2, by=name, weight=name)["survival"][1], expected[1])
    assert model.partial_effect(new, 2, covariate=name, values=[2])["survival"].item() == (
        pytest.approx(expected[1])
    )
    along = model.survival_along(new.with_columns(stop=3), 2, start="ab", id=name)
    assert along["survival"][1] == pytest.approx(expected[1])


def test_an_unseen_level_is_null_and_changes_no_other_row():
    new = pl.DataFrame({"dose": [1.0, 1.0], "arm": ["drug", "elm"]})
    with pytest.warns(PolarHazardWarning, match="elm") as caught:
        values = trial().survival(new, 5)["survival"].to_list()
    assert len(caught) == 1
    assert values == [pytest.approx(trial().survival(new.head(1), 5)["survival"].item()), None]


def test_a_lazy_query_warns_once_of_an_unseen_level():
    new = crowd(300_000).with_columns(arm=pl.lit("elm")).lazy()
    with pytest.warns(PolarHazardWarning, match="elm") as caught:
        assert trial().survival(new, 5).collect()["survival"].null_count() == 300_000
    assert len(caught) == 1


def test_survival_never_rises_where_the_hazard_is_zero():
    edges = np.linspace(0, 10, 41)
    model = model_of([steps(edges, np.tile([0.37, 0, 0, 0], 10))])
    values = model.survival(ONE, np.linspace(0, 10, 2001))["survival"]
    assert values.max() == 1
    assert values.diff().max() <= 0


def test_lazy_matches_eager_over_many_batches(tmp_path):
    model, new = model_of([rising()]), crowd(150_000)
    eager = model.survival(new, [3, 1], keep="at")
    assert eager["row"].to_list() == np.arange(150_000).repeat(2).tolist()
    assert_allclose(eager["survival"][::2], np.exp(-true_cumulative(3, new["dose"].to_numpy())))
    new.write_parquet(tmp_path / "new.parquet", row_group_size=40_000)
    lazy = model.survival(pl.scan_parquet(tmp_path / "new.parquet"), [3, 1], keep="at")
    lazy.sink_parquet(tmp_path / "out.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet"), eager)
    for plan in (
        lambda frame: frame.head(5),
        lambda frame: frame.slice(290_001, 4),
        lambda frame: frame.filter(pl.col("at") > 9).select("survival", "row").head(7),
        lambda frame: frame.head(101).filter(pl.col("time") == 1),
        lambda frame: frame.select(pl.len()),
    ):
        assert_frame_equal(plan(lazy).collect(), plan(eager))


def test_pandas_and_empty_tables():
    assert_frame_equal(STEP.survival(pd.DataFrame({"dose": [0.0]}), 2), STEP.survival(ONE, 2))
    assert_frame_equal(STEP.survival(ONE.clear(), [1, 2]), STEP.survival(ONE, 2).clear())
    assert STEP.median(ONE.clear().lazy()).collect().shape == (0, 2)


def test_a_model_without_covariates():
    model = model_of([steps([0, 10], [0.1])], covariates=())
    new = pl.DataFrame({"anything": ["a", "b"]})
    assert_allclose(model.survival(new.lazy(), 10).collect()["survival"], [np.exp(-1)] * 2)
    assert_allclose(new.select(model.survival_expr(10))["survival"], [np.exp(-1)] * 2)


def test_a_large_eager_result_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "EAGER_RESULT_ROWS", 5)
    with pytest.raises(LimitError, match=r"6 rows.*lazy"):
        STEP.survival(crowd(3), [1, 2])
    assert STEP.survival(crowd(3).lazy(), [1, 2]).collect().height == 6


def test_parts_written_by_threads_and_by_a_cluster(tmp_path):
    model, new = model_of([rising()]), crowd(120_000)
    new.write_parquet(tmp_path / "new.parquet")
    expected = model.hazard(new, [1, 2], keep="at")
    options = {"of": "hazard", "keep": "at"}
    written = model.write_predictions(new, [1, 2], tmp_path / "a", **options)
    assert_frame_equal(written.collect(), expected)
    assert len(list((tmp_path / "a").iterdir())) == 3
    with pytest.raises(OptionError, match="already holds"):
        model.write_predictions(new, [1, 2], tmp_path / "a")
    with local_cluster(workers=1) as client:
        written = model.write_predictions(
            tmp_path / "new.parquet", [1, 2], tmp_path / "b", client=client, **options
        )
    assert_frame_equal(written.collect(), expected)


def test_the_median_is_null_until_extrapolated():
    assert FLAT.median(ONE).rows() == [(0, None)]
    assert FLAT.survival(ONE, 50)["survival"].item() is None
    assert FLAT.median(ONE, extrapolate=True)["median"].item() == pytest.approx(np.log(2) / 0.02)
    cured = model_of([steps([0, 5, 10], [0.1, 0])])
    assert cured.median(ONE, extrapolate=True)["median"].item() is None


@pytest.mark.parametrize("given", [0, 2.5, "at"])
def test_quantiles_invert_the_cumulative_hazard(given):
    new, shares = crowd(20), np.array([0.5, 0.01, 0.9])
    result = model_of([rising()]).quantile(new, shares, given=given)
    assert result.columns == ["row", "probability", "quantile"]
    start = new["at"].to_numpy()[:, None] if given == "at" else given
    times = np.sqrt(start**2 - 100 * np.log1p(-shares) / np.exp(new["dose"].to_numpy()[:, None]))
    assert_allclose(result["quantile"].to_numpy(), np.where(times <= 10, times, np.nan).ravel())


def test_a_quantile_is_the_first_time_that_reaches_it():
    pause = model_of([steps([0, 2, 6, 10], [0.1, 0, 0.1])])
    result = pause.quantile(ONE, 1 - np.exp(-np.array([0.2 - 1e-9, 0.3])))
    assert_allclose(result["quantile"], [2, 7], atol=1e-7)
    assert FLAT.quantile(ONE, 1 - np.exp(-0.02), given=-5, extrapolate=True).item(0, -1) == (
        pytest.approx(-4)
    )
    with pytest.raises(OptionError, match="between 0 and 1"):
        pause.quantile(ONE, [50])


def test_restricted_mean_is_the_area_under_survival():
    def area(start, stop, dose):
        offset = true_cumulative(start, dose)
        return quad(lambda t: np.exp(offset - true_cumulative(t, dose)), start, stop)[0]

    model, new = model_of([rising()]), crowd(5)
    result = model.restricted_mean(new, [9, 4], given=1)["restricted_mean"]
    assert_allclose(result, [area(1, t, dose) for dose in new["dose"] for t in (9, 4)], rtol=1e-9)
    result = model.restricted_mean(new, 10, given="at")["restricted_mean"]
    assert_allclose(result, [area(at, 10, dose) for dose, at in new.rows()], rtol=1e-9)
    assert FLAT.restricted_mean(ONE, 1e4, extrapolate=True).item(0, -1) == pytest.approx(50)


def test_survival_along_a_path():
    model = model_of([proportional(0.1, 0.1, np.log(4))])
    path = pl.DataFrame({"start": [2, 0], "stop": [3, 2], "dose": [1, 0]})
    values = model.survival_along(path, [3, 1, 2.5, 4])["survival"].to_list()
    assert values == pytest.approx([np.exp(-0.6), np.exp(-0.1), np.exp(-0.4), None])
    held = model.survival_along(path, [4, 12], given=1, extrapolate=True)
    assert_allclose(held["survival"], np.exp([-0.9, -4.1]))


def test_several_paths_with_gaps_and_overlaps():
    path = pl.DataFrame({"who": ["b", "a", "b"], "start": [0, 0, 5], "stop": [3, 40, 8], "dose": 0})
    result = FLAT.survival_along(path.lazy(), [8, 11], id="who")
    assert result["who"].to_list() == ["a", "a", "b", "b"]
    assert result["survival"].to_list() == pytest.approx([np.exp(-0.16), None, np.exp(-0.12), None])
    with pytest.raises(DataError, match=r"overlap.*pass id"):
        FLAT.survival_along(path, 8)
    with pytest.raises(DataError, match=r"\(3, 0\]"):
        FLAT.survival_along(path, 8, start="stop", stop="start", id="who")


def test_averages_by_group_match_averaged_predictions():
    model = model_of([rising()])
    new = crowd(150_000).with_columns(band=pl.when(pl.col("at") > 1).then(pl.col("at") // 4))
    expected = (
        model.survival(new, [5, 2], keep=["band", "at"])
        .group_by("band", "time")
        .agg((pl.col("survival") * pl.col("at")).sum() / pl.col("at").sum())
        .sort("band", "time", descending=[False, True], nulls_last=True)
    )
    assert_frame_equal(model.average(new.lazy(), [5, 2], by="band", weight="at"), expected)
    counts = model.average(new, 5, of="cumulative_hazard")
    assert counts.row(0) == pytest.approx((5, true_cumulative(5, new["dose"].to_numpy()).mean()))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"of": "median"}, "of must"), ({"times": "dose"}, "a list"), ({"weight": "arm"}, "'arm'"),
     ({"by": pl.col("arm")}, "by must"), ({"new": PEOPLE.clear()}, "no rows")],
)  # fmt: skip
def test_bad_averages_are_refused(options, message):
    with pytest.raises((OptionError, DataError), match=message):
        trial().average(**{"new": PEOPLE, "times": 1} | options)


def test_contrasts_standardise_over_the_other_covariates():
    arms = {"covariate": "arm", "value": "drug", "reference": "placebo"}
    ratio = trial().contrast(PEOPLE.drop("arm"), [1, 5], of="hazard", kind="ratio", **arms)
    assert_allclose(ratio["ratio"], 0.5)
    placebo = np.exp(-0.5 * np.exp(PEOPLE["dose"].to_numpy()))
    difference = trial().contrast(PEOPLE, 5, **arms)
    assert difference.row(0) == pytest.approx((5, np.mean(placebo**0.5 - placebo)))
    with pytest.raises(OptionError, match="no level 'Drugs'"):
        trial().contrast(PEOPLE, 5, **arms | {"value": "Drugs"})


def test_partial_effects_cover_the_levels_or_the_range():
    arms = trial().partial_effect(PEOPLE, 5, covariate="arm", of="hazard")
    assert arms["arm"].to_list() == ["placebo", "drug"]
    assert_allclose(arms["hazard"], np.array([0.1, 0.05]) * np.exp(PEOPLE["dose"]).mean())
    assert trial().partial_effect(PEOPLE, 5, covariate="dose")["dose"].to_list() == [0, 2]
    encoder = Encoder.learn(trial().schema, np.array([[0.0, 1, 2], [0, 1, 1]]), np.ones(3))
    graded = replace(trial(), encoder=encoder)
    doses = graded.partial_effect(PEOPLE, [1, 5], covariate="dose", of="hazard", by="arm")
    assert doses.columns == ["arm", "dose", "time", "hazard"]
    assert (doses["dose"].min(), doses["dose"].max(), doses.height) == (0, 2, 84)
    base = np.where(doses["arm"] == "drug", 0.05, 0.1)
    assert_allclose(doses["hazard"], base * np.exp(doses["dose"].to_numpy()))


def test_expressions_match_the_methods():
    model, new = model_of([rising()]), crowd(70_000)
    result = new.lazy().with_columns(model.hazard_expr("at"), model.survival_expr(8, given="at"))
    assert_allclose(result.collect()["hazard"], model.hazard(new, "at")["hazard"])
    assert_allclose(result.collect()["survival"], model.survival(new, 8, given="at")["survival"])


def test_structure_and_reprs():
    members = pl.DataFrame({"family": ["Cox", "<b>", "Cox"], "weight": [0.1, 0.7, 0.2]})
    model = replace(
        model_of([rising()], covariates=(replace(DOSE, name="<script>"),)), members=members
    )
    assert model.structure["family"].to_list() == ["<b>", "Cox"]
    assert_allclose(model.structure["weight"], [0.7, 0.3])
    assert "<b> 70%, Cox 30%" in repr(model)
    html = model._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    assert "<b>" not in html
