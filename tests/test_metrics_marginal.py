import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polarhazard as ph
from polarhazard.metrics import aalen_johansen, kaplan_meier, nelson_aalen


def agrees(found, expected):
    return found.to_list() == pytest.approx(expected, abs=1e-10)


def check_survival_curves(history, expected, keep=True, **options):
    survival = kaplan_meier(history, expected["times"], **options).filter(keep)
    assert agrees(survival["survival"], expected["kaplan_meier"])
    assert agrees(survival["std_error"], expected["greenwood_se"])
    hazard = nelson_aalen(history, expected["times"], **options).filter(keep)
    assert agrees(hazard["cumulative_hazard"], expected["nelson_aalen"])
    assert agrees(hazard["std_error"], expected["nelson_aalen_se"])


def test_survival_curves_match_r(raw, reference):
    expected = reference["kaplan_meier_nelson_aalen"]
    lung = ph.EventHistory(raw("lung"), stop="time", event="status", event_value=2, covariates=[])
    check_survival_curves(lung, expected["lung"])
    flchain = ph.EventHistory(raw("flchain"), stop="futime", event="death", covariates=[])
    check_survival_curves(flchain, expected["flchain"]["all_rows"])


@pytest.mark.parametrize(
    ("window", "whole", "groups"),
    [
        (None, "all", "by_gender"),
        ((816, 1207), "given_alive_at_816", "given_alive_at_816_by_gender"),
    ],
)
def test_delayed_entry_matches_r(raw, reference, window, whole, groups):
    expected = reference["kaplan_meier_nelson_aalen"]["channing"]
    table = raw("channing").filter(pl.col("age") > pl.col("ageentry"))
    history = ph.EventHistory(
        table, start="ageentry", stop="age", event="death", covariates=["gender"], window=window
    )
    check_survival_curves(history, expected[whole])
    for gender, own in expected[groups].items():
        check_survival_curves(history, own, pl.col("gender") == int(gender), by="gender")


def test_mean_cumulative_function_matches_r(raw, reference):
    expected = reference["mean_cumulative_function"]
    history = ph.EventHistory(
        raw("cgd"), start="tstart", stop="tstop", event="status", id="id", covariates=["treat"]
    )
    times = expected["cgd"]["times"]
    curves = nelson_aalen(history, times, by="treat")
    pairs = [(curves.filter(treat=arm), own) for arm, own in expected["cgd_by_treat"].items()]
    for found, own in [(nelson_aalen(history, times), expected["cgd"]), *pairs]:
        assert agrees(found["cumulative_hazard"], own["mcf"])
        assert agrees(found["std_error"], own["robust_se"])


@pytest.mark.parametrize("spacing", [1, -1, 2**52])
def test_the_robust_error_sums_each_individuals_squared_influence(spacing):
    table = ph.simulate(3.0, 40, bound=3, recurrent=True, entry=lambda rng, x: x[:, 0] / 2)
    table = table.with_columns((pl.col("start", "stop") * 20).ceil(), w=0.5 + pl.col("id") % 3)
    table = table.filter(pl.col("stop") > pl.col("start")).sample(
        fraction=0.8, shuffle=True, seed=0
    )
    ids, start, stop, event, w = table["id", "start", "stop", "event", "w"].to_numpy().T[..., None]
    times = np.unique(stop[event == 1])
    at_risk, events = w * (start < times) * (times <= stop), w * event * (stop == times)
    influence = (events - at_risk * events.sum(0) / at_risk.sum(0)) / at_risk.sum(0)
    expected = np.linalg.norm((np.unique(ids) == ids).T @ influence.cumsum(axis=1), axis=0)

    table = table.with_columns(pl.col("id").cast(pl.Int64) * spacing).lazy()
    roles = {
        "start": "start",
        "stop": "stop",
        "event": "event",
        "id": "id",
        "weight": "w",
        "weight_kind": "sampling",
    }
    history = ph.EventHistory(table, covariates=[], partition_rows=30, **roles)
    assert agrees(nelson_aalen(history, times)["std_error"], expected)


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        ("mgus2_cr", {"stop": "etime", "event": "event", "censored": "censor"}),
        (
            "colon_illness_death",
            {"start": "start", "stop": "stop", "state": "from", "event": "to", "id": "id"}
            | {"censored": [None]},
        ),
    ],
)
def test_state_probabilities_match_r(raw, reference, name, roles):
    expected = reference["aalen_johansen"][name]
    curves = aalen_johansen(ph.EventHistory(raw(name), covariates=[], **roles), expected["times"])
    for state, probabilities in expected["pstate"].items():
        assert agrees(curves.filter(state=state)["probability"], probabilities)


def test_times_come_back_as_written_and_include_their_events():
    stops = [0.1 + 0.2, 0.3, 0.7, 1.1, 2.3]
    table = pl.DataFrame({"start": 0.1, "stop": stops, "event": [1, 1, 1, 0, 1]})
    history = ph.EventHistory(table, start="start", stop="stop", event="event", covariates=[])
    curve = kaplan_meier(history)
    assert curve["time"].to_list() == [0.1, 0.3, 0.7, 2.3]
    assert agrees(curve["survival"], [1, 0.6, 0.4, 0])
    assert agrees(kaplan_meier(history, [0, 0.3, 0.699, 3])["survival"], [None, 0.6, 0.6, None])


def test_weights_are_repeated_rows_in_any_partitioning():
    table = ph.simulate({("a", "b"): 1.0, ("b", "a"): 2.0}, 60, bound=2, entry=0.1)
    table = table.with_columns(w=1 + pl.col("id") % 3, time=pl.when(pl.col("x0") > 0.5).then(1))
    roles = {"start": "start", "stop": "stop", "event": "event", "state": "state"}
    roles |= {"censored": [None], "covariates": ["time"]}
    weighted = ph.EventHistory(
        table.lazy(), weight="w", weight_kind="sampling", partition_rows=17, **roles
    )
    repeated = ph.EventHistory(table[np.repeat(range(table.height), table["w"])], **roles)
    curves = aalen_johansen(weighted, by="time", initial="a")
    assert_frame_equal(curves, aalen_johansen(repeated, by="time", initial="a"))
    assert set(curves["time_new"]) == {1.0, None}
    with pytest.raises(ph.OptionError, match="one of the history's covariates"):
        nelson_aalen(weighted, by="x0")


def test_a_group_without_events_keeps_its_shares_of_the_states():
    table = pl.DataFrame(
        {"stop": [1, 2, 3, 4, 1], "state": list("aaaba"), "event": [None] * 4 + ["b"]}
    ).with_columns(arm=pl.col("event").is_null())
    roles = {"stop": "stop", "event": "event", "state": "state", "censored": [None]}
    curves = aalen_johansen(ph.EventHistory(table, covariates=["arm"], **roles), [4], by="arm")
    assert agrees(curves["probability"], [0, 1, 0.75, 0.25])


def test_a_late_row_of_no_length_is_at_risk_of_its_own_event():
    table = pl.DataFrame({"start": [0, 0, 2], "stop": [3, 1, 2], "event": [0, 1, 1]})
    history = ph.EventHistory(table, start="start", stop="stop", event="event", covariates=[])
    assert agrees(kaplan_meier(history, [1, 2])["survival"], [0.5, 0.25])


@pytest.mark.parametrize("partition_rows", [None, 1])
def test_a_row_of_no_length_does_not_put_its_individual_at_risk_twice(partition_rows):
    def history(**columns):
        table = pl.DataFrame(columns).sort("start").lazy()
        roles = {name: name for name in ("id", "start", "stop", "event")}
        return ph.EventHistory(table, covariates=["x"], partition_rows=partition_rows, **roles)

    # The covariate changes on the day of death. One of two dies.
    death = history(id=[1, 1, 2], start=[0, 3, 0], stop=[3, 3, 5], event=[0, 1, 0], x=[0, 1, 0])
    assert agrees(kaplan_meier(death, [3])["survival"], [1 / 2])

    # One of two has an event on day 0 and two on day 3: 3/2 each, and both are 3/2 off that.
    twins = history(
        id=[1, 1, 1, 1, 2],
        start=[0, 0, 3, 3, 0],
        stop=[0, 3, 3, 5, 5],
        event=[1, 1, 1, 0, 0],
        x=[0, 0, 0, 0, 1],
    )
    curve = nelson_aalen(twins, [0, 4])
    assert agrees(curve["cumulative_hazard"], [1 / 2, 3 / 2])
    assert agrees(curve["std_error"], np.sqrt(2) * np.array([1 / 2, 3 / 2]) / 2)


@pytest.mark.parametrize("window", [None, (0, 20)])
def test_a_curve_ends_with_its_follow_up_unless_nobody_is_left(window):
    table = pl.DataFrame(
        {"stop": [0.1, 0.3, 0.1, 0.3, 9], "event": [1, 0, 1, 1, 0], "arm": [0, 0, 1, 1, 2]}
    )
    history = ph.EventHistory(table, stop="stop", event="event", covariates=["arm"], window=window)
    times = [0.1 + 0.2, 9]
    survival = kaplan_meier(history, times, by="arm")
    assert agrees(survival["survival"], [0.5, None, 0, 0, 1, 1])
    assert agrees(survival["std_error"], [0.5**1.5, None, None, None, 0, 0])
    hazard = nelson_aalen(history, times, by="arm")
    assert agrees(hazard["cumulative_hazard"], [0.5, None, 1.5, None, 0, 0])
    shares = aalen_johansen(history, times, by="arm").filter(state="event")
    assert agrees(shares["probability"], [0.5, None, 1, 1, 0, 0])
    for curve in (kaplan_meier, nelson_aalen, aalen_johansen):
        assert curve(history, 10)[0, -1] is None


@pytest.mark.parametrize("partition_rows", [None, 150])
@pytest.mark.parametrize("rounded", [np.ceil, np.floor])
@pytest.mark.parametrize("back", [{}, {("ill", "well"): 3.0}])
def test_transitions_at_one_time_give_the_counted_shares(back, rounded, partition_rows):
    rates = {("well", "ill"): 3.0, ("ill", "worse"): 4.0, ("worse", "dead"): 4.0} | back
    exact = ph.simulate(rates, 200, bound=8, seed=0).with_columns(w=1 + pl.col("id") % 3)
    table = exact.with_columns(rounded(pl.col(name) * 4) for name in ("start", "stop"))
    roles = {name: name for name in ("id", "start", "stop", "event", "state")}
    roles |= {
        "censored": [None],
        "weight": "w",
        "weight_kind": "sampling",
        "partition_rows": partition_rows,
    }
    history = ph.EventHistory(
        table.sample(fraction=1, shuffle=True, seed=0).lazy(), covariates=[], **roles
    )
    weights = table.unique("id")["w"].sum()
    for time in (0, 1, 2, 4):
        latest = table.filter(pl.col("stop") <= time).drop_nulls("event")
        latest = latest.unique("id", keep="last", maintain_order=True)
        counted = {s: latest.filter(event=s)["w"].sum() / weights for s in ("ill", "worse", "dead")}
        counted["well"] = 1 - sum(counted.values())
        for initial in ("well", None):
            found = aalen_johansen(history, time, initial=initial)["state", "probability"]
            assert dict(found.rows()) == pytest.approx(counted, abs=1e-10)


@pytest.mark.parametrize("scale", [1, 1e-7, 1e9])
def test_errors_with_sampling_weights_match_r(scale):
    table = pl.DataFrame(
        {
            "id": [1, 2, 2, 3, 4, 5, 5, 6, 7, 8],
            "start": [0, 0, 2, 0, 1, 0, 4, 2, 0, 0],
            "stop": [1, 2, 3, 3, 3, 2, 6, 5, 7, 4],
            "event": [1, 0, 1, 1, 0, 0, 1, 1, 0, 1],
            "weight": scale * np.array([1, 2, 2, 1, 20, 5, 5, 1.5, 20, 1]),
        }
    )
    roles = {name: name for name in table.columns} | {"weight_kind": "sampling"}
    history = ph.EventHistory(table.lazy(), covariates=[], partition_rows=3, **roles)
    # survfit(Surv(start, stop, event) ~ 1, weights = weight, id = id, robust = TRUE)
    survival, hazard = (curve(history, [1, 3, 6]) for curve in (kaplan_meier, nelson_aalen))
    assert agrees(survival["std_error"], [0.03962789888917, 0.07665069436077, 0.25892198386812])
    assert agrees(hazard["std_error"], [0.03962789888917, 0.08017170254364, 0.33831208906363])


def test_equal_weights_give_the_unweighted_errors():
    table = ph.simulate(1.0, 70, bound=1).with_columns(w=0.1)
    roles = {"stop": "stop", "event": "event", "covariates": []}
    weighted, plain = (
        ph.EventHistory(table, **roles, **weights)
        for weights in ({"weight": "w", "weight_kind": "sampling"}, {})
    )
    for curve in (kaplan_meier, nelson_aalen):
        assert_frame_equal(curve(weighted), curve(plain), abs_tol=1e-12, rel_tol=0)


@pytest.mark.parametrize(
    ("curve", "options"), [(kaplan_meier, {"initial": "a"}), (nelson_aalen, {})]
)
def test_weighted_errors_with_states_are_the_curves_response_to_each_weight(curve, options):
    rates = {("a", "b"): 1.5, ("b", "a"): 2.0, ("a", "c"): 0.7}
    table = ph.simulate(rates, 20, bound=3).with_columns((pl.col("start", "stop") * 8).ceil())
    roles = {name: name for name in ("id", "start", "stop", "event", "state")}

    def values(nudged):
        weight = (1 + pl.col("id") % 4) * (1 + 1e-7 * (pl.col("id") == nudged))
        history = ph.EventHistory(
            table.with_columns(w=weight),
            covariates=[],
            censored=[None],
            weight="w",
            weight_kind="sampling",
            **roles,
        )
        return curve(history, [2, 5], **options)[:, -2:].to_numpy().T

    estimate, error = values(-1)
    slopes = [(values(each)[0] - estimate) / 1e-7 for each in range(20)]
    assert error == pytest.approx(np.linalg.norm(slopes, axis=0), abs=1e-6)
