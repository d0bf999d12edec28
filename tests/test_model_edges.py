"""Questions at the edges of the window, of a path's rows, and of a covariate's range."""

import datetime as dt
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from model_examples import PEOPLE, model_of, steps, trial

import polarhazard as ph
from polarhazard.features import Encoder

ONE = pl.DataFrame({"dose": [0.0]})
RATIO = {"covariate": "dose", "of": "hazard", "kind": "ratio"}


def flat(*window, **changes):
    """One expected event in the window."""
    return model_of([steps([0, 10], [0.1])], window=window, **changes)


def answers(frame):
    return pytest.approx(frame.to_series(-1).to_list())


def test_a_model_of_single_precision_times_answers_at_its_ends():
    table = pl.DataFrame({"from": 0.1, "to": [2.1, 4.1], "died": 1}).cast({pl.Float64: pl.Float32})
    history = ph.EventHistory(table, start="from", stop="to", event="died", covariates=[])
    model = ph.erm(history, ph.PiecewisePolynomial((0,), 0))
    assert answers(model.survival(ONE, [0.1, 4.1, 4.1001])) == [1, np.exp(-4 / 3), None]


def test_single_precision_times_reach_the_end_and_others_do_not_pass_it():
    model, end = flat(0.7, 4.3), np.float32(4.3)
    new = ONE.with_columns(at=pl.lit(4.3, pl.Float32), since=pl.lit(0.7, pl.Float32))
    for times in ("at", end, np.array([end]), new["at"]):
        assert answers(model.survival(new, times, given="since")) == [np.exp(-1)]
    for time in ("at", end):
        assert answers(new.select(model.survival_expr(time, given=np.float32(0.7)))) == [np.exp(-1)]
    assert answers(model.survival(new, 4.3 + 1e-6, given="since")) == [None]
    assert answers(flat(0, 3650).survival(ONE, 3650 + 1e-6)) == [None]
    assert answers(flat(0, 1e10).survival(ONE, [-0.005, 0.3 - 0.1 - 0.2])) == [None, 1]


def test_a_single_precision_given_is_its_own_time():
    new = ONE.with_columns(since=pl.lit(4.3, pl.Float32))
    states = flat(0, 10).state_probabilities(new, [4.3, 4.2999], given="since")
    assert answers(states) == [1, 0, None, None]


@pytest.mark.parametrize("single", [["stop"], ["start"], ["start", "stop"]])
def test_a_path_in_single_precision(single):
    path = pl.DataFrame({"start": [0.0, 0.3, 0.7], "stop": [0.3, 0.7, 0.7], "dose": 0})
    for rows in (path, path.head(2)):
        rows = rows.cast(dict.fromkeys(single, pl.Float32))
        assert answers(flat(0, 1).survival_along(rows, [0.7, 0.7001])) == [np.exp(-0.7), None]


def test_a_far_time_in_training_does_not_blur_a_path():
    model, path = flat(0, 1e10), pl.DataFrame({"start": [0, 2], "stop": [2, 4], "dose": 0})
    assert answers(model.survival_along(path, [4, 5])) == [1, None]
    with pytest.raises(ph.DataError, match="overlap"):
        model.survival_along(path.with_columns(start=0), 3)


def test_an_unseen_level_spoils_only_the_times_that_need_its_row():
    path = pl.DataFrame(
        {"start": [0, 2, 4], "stop": [2, 4, 6], "dose": 0, "arm": ["placebo", "elm", "placebo"]}
    )
    with pytest.warns(ph.PolarHazardWarning, match="elm"):
        early = trial().survival_along(path, [1, 2, 3, 5])
        late = trial().survival_along(path, 5, given=4)
        held = trial().survival_along(path.head(2), 6, given=5, extrapolate=True)
    assert answers(early) == [np.exp(-0.1), np.exp(-0.2), None, None]
    assert answers(late) == [np.exp(-0.1)]
    assert answers(held) == [None]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_a_path_has_the_ids_of_a_history(dtype):
    ids = pl.Series(["7", " 7", "007"], dtype=dtype)
    path = pl.DataFrame({"id": ids, "start": [0, 2, 0], "stop": [2, 4, 1], "dose": 0})
    result = flat(0, 10).survival_along(path, 3, id="id")
    assert dict(result.drop("time").rows()) == pytest.approx({"7": np.exp(-0.3), "007": None})
    with pytest.raises(ph.DataError, match="3 missing id"):
        flat(0, 10).survival_along(path.with_columns(id=np.nan), 3, id="id")


@pytest.mark.parametrize("week", [dt.timedelta(7), np.timedelta64(1, "W"), pd.Timedelta(days=7)])
def test_durations_do_not_mix_with_numbers(week):
    model = flat(0, 10, unit="days")
    for times in ([2, week], (week, 2)):
        with pytest.raises(ph.OptionError, match="mixes durations"):
            model.survival(ONE, times)
    assert answers(model.survival(ONE, [week])) == [np.exp(-0.7)]


@pytest.mark.parametrize("dtype", [pd.SparseDtype(float), pd.SparseDtype(float, 0), "g", ">f8"])
def test_numbers_that_arrow_lacks_stay_numbers(dtype):
    new = pd.DataFrame({"dose": [0, 0.5, np.nan], "arm": "drug"})
    assert trial().survival(new.astype({"dose": dtype}), 5).equals(trial().survival(new, 5))


def test_a_contrast_beyond_the_range_is_null_unless_it_is_held():
    for value, reference in [(6, 5), (6, 1), (2.05, 2), (1, -1)]:
        with pytest.warns(ph.PolarHazardWarning, match="only from 0 to 2"):
            ratio = trial().contrast(PEOPLE, 5, value=value, reference=reference, **RATIO)
        assert answers(ratio) == [None]
    with pytest.warns(ph.PolarHazardWarning, match="at 6.0 is that at the nearer end"):
        held = trial().contrast(PEOPLE, 5, value=6, reference=1, extrapolate=True, **RATIO)
    assert answers(held) == [np.e]


def test_a_partial_effect_is_null_only_beyond_the_range():
    with pytest.warns(ph.PolarHazardWarning, match="at 3.0 is null"):
        effect = trial().partial_effect(
            PEOPLE[1], 5, covariate="dose", values=[1, 2.02, 3, None], of="hazard"
        )
    assert answers(effect.head(3)) == [0.1 * np.e, 0.1 * np.e**2, None]
    assert effect["hazard"][3] is not None


@pytest.mark.filterwarnings("error")
def test_models_that_do_not_clamp_answer_beyond_the_range():
    dose, arm = trial().encoder.columns
    wide = replace(trial(), encoder=Encoder((replace(dose, extent=(-1e30, 1e30)), arm)))
    table = pl.DataFrame({"stop": [1.0, 2.0], "died": 1, "dose": [0, 1], "arm": PEOPLE["arm"][:2]})
    history = ph.EventHistory(table, stop="stop", event="died", covariates=["dose", "arm"])
    for model in (wide, ph.aggregate([lambda t, x: np.exp(x[:, 0])], history)):
        assert answers(model.contrast(PEOPLE, 1, value=6, reference=5, **RATIO)) == [np.e]
    member = ph.aggregate([trial()], history)
    assert answers(member.contrast(PEOPLE, 1, value=2, reference=1, **RATIO)) == [np.e]


def test_too_many_groups_are_refused_before_any_is_averaged(monkeypatch):
    table = ph.simulate(1.0, 50, bound=1)
    model = ph.Cox().fit(ph.EventHistory(table, stop="stop", event="event", covariates=["x0"]))
    with pytest.raises(ph.OptionError, match="give its name as text"):
        model.hazard_expr(pl.col("stop"))
    monkeypatch.setattr(ph.limits, "EAGER_RESULT_ROWS", 99)
    monkeypatch.setattr("polarhazard.model.averages.GroupSums.of", None)
    with pytest.raises(ph.LimitError, match="Use fewer groups"):
        model.average(table, [0.1, 0.2], by="id")
