"""Tables above the sampling cap, with parts so rare that the sample misrepresents them."""

from unittest import mock

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import polarhazard as ph
from polarhazard.families import projection, stratified, turning
from polarhazard.fitting import passes, sampling

SLOPES = np.resize([0.25, -0.25], 8)


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(sampling, "_SMALLEST", 1_000)


def censored_at_one(rate, seed):
    time = np.random.default_rng(seed).exponential(1 / rate)
    return pl.DataFrame({"time": np.minimum(time, 1), "event": time < 1})


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_level_gets_its_rate_ratio(seed):
    is_rare = np.arange(40_000) % 1_000 == 0
    table = censored_at_one(np.where(is_rare, 1.0, 0.1), seed).with_columns(rare=is_rare)
    history = ph.EventHistory(table, stop="time", event="event", covariates=["rare"])
    rates = table.group_by("rare").agg(rate=pl.sum("event") / pl.sum("time")).sort("rare")
    ratio = rates["rate"][1] / rates["rate"][0]

    (coefficient,) = ph.Cox().fit(history).coefficients["coefficient"]
    assert abs(coefficient) == pytest.approx(np.log(ratio), abs=0.03)
    hazard = ph.fit(history, dictionary=[ph.Cox()]).hazard(rates, [0.5])["hazard"]
    assert 1 <= hazard[1] / hazard[0] < 3 * ratio


@pytest.mark.parametrize("fit", [ph.Cox().fit, lambda history: ph.fit(history, splits=2)])
def test_a_state_that_most_pieces_lack(fit):
    common = censored_at_one(np.full(6_000, 1.0), 0).with_columns(state=pl.lit("well"))
    rare = censored_at_one(np.full(200, 3.0), 1).with_columns(state=pl.lit("ill"))
    table = pl.concat([common, rare]).with_columns(
        to=pl.when("event").then(pl.lit("dead")), x=np.random.default_rng(2).random(6_200)
    )
    roles = {"stop": "time", "event": "to", "state": "state", "censored": [None]}
    model = fit(ph.EventHistory(table, covariates=["x"], partition_rows=1_000, **roles))
    hazard = model.hazard(pl.DataFrame({"x": [0.5]}), [0.2]).sort("from")["hazard"]
    assert hazard.to_list() == pytest.approx([3, 1], rel=0.25)


def test_a_far_tail_is_small_and_never_zero():
    table = censored_at_one(np.full(5_000, 1.0), 0)
    table = pl.concat([table, pl.DataFrame({"time": [1e6], "event": [False]})])
    model = ph.fit(ph.EventHistory(table, stop="time", event="event", covariates=[]), splits=2)
    early, late = model.hazard(table.head(1), [0.5, 1e5])["hazard"]
    assert early == pytest.approx(1, rel=0.1)
    assert 0 < late < 1e-5


def test_all_the_rows_place_a_threshold(monkeypatch):
    monkeypatch.setattr(sampling, "_SMALLEST", 6_000)
    table = ph.simulate(lambda t, x: 0.5 + 2 * (x[:, 0] > 0.6) * (t > 0.3), 400_000, bound=2.5)
    history = ph.EventHistory(table, stop="stop", event="event", covariates=["x0"])
    model = ph.fit(history, dictionary=[ph.Rules()])
    new = pl.DataFrame({"x0": [0.5995, 0.6005, 0.8, 0.8], "t": [0.5, 0.5, 0.2995, 0.3005]})
    assert model.hazard(new, "t")["hazard"].to_list() == pytest.approx(
        [0.5, 2.5, 0.5, 2.5], rel=0.1
    )


def relative_error(intensity, bound, covariates, n, family, seed=0):
    table = ph.simulate(intensity, n, bound=bound, covariates=covariates, seed=seed)
    names = [f"x{j}" for j in range(covariates)]
    history = ph.EventHistory(table, stop="stop", event="event", covariates=names)
    model = ph.fit(history, dictionary=[family])
    x = np.random.default_rng(0).random((20_000, covariates + 1))
    found, truth = model.hazard(pl.DataFrame(x, [*names, "t"]), "t"), intensity(x[:, -1], x)
    return np.mean((found["hazard"].to_numpy() - truth) ** 2) / np.mean(truth**2), model


def test_all_the_rows_refine_the_offset_of_a_sieve(monkeypatch):
    def onset(t, x):
        return (0.3 + 2 * expit(25 * (t - 0.2 - 0.6 * x[:, 0]))) * np.exp(x[:, 1:9] @ SLOPES)

    monkeypatch.setattr(sampling, "_SMALLEST", 8_000)
    error, _ = relative_error(onset, 7, 9, 300_000, ph.LogAdditive())
    monkeypatch.setattr(stratified._Sampled, "step", lambda self, slope: self)
    assert error < 0.002
    assert error < 0.7 * relative_error(onset, 7, 9, 300_000, ph.LogAdditive())[0]


def test_all_the_rows_turn_two_indices(monkeypatch):
    def two_causes(t, x):
        early, late = expit(x[:, :4] @ [4, -4, 4, -4]), expit(x[:, 4:7] @ [4, -4, 3])
        return 2 * (early * (1 - t) + late * t)

    monkeypatch.setattr(sampling, "_SMALLEST", 5_000)
    error, _ = relative_error(two_causes, 2, 7, 150_000, ph.TwoIndex())
    monkeypatch.setattr(turning._Turning, "step", lambda self, slope: self)
    rough, _ = relative_error(two_causes, 2, 7, 150_000, ph.TwoIndex())
    assert error < 0.003
    assert error < 0.5 * rough


def test_rules_go_on_where_they_meet_jumps_and_stop_on_slopes(monkeypatch):
    def steps(t, x):
        return 0.7 * np.exp(((x[:, :8] > 0.3) - 1.0 * (x[:, :8] > 0.7)) @ np.resize([0.7, -0.7], 8))

    monkeypatch.setattr(sampling, "_SMALLEST", 30_000)
    assert relative_error(steps, 12, 8, 100_000, ph.Rules())[0] < 0.02
    _, model = relative_error(lambda t, x: np.exp(2 * x[:, 0] - x[:, 1]), 8, 2, 100_000, ph.Rules())
    assert model.members["dimension"].max() < 25


def test_cox_takes_only_the_passes_that_it_needs(monkeypatch):
    table = ph.simulate(lambda t, x: np.exp(x[:, 0]), 30_000, bound=3)
    history = ph.EventHistory(table, stop="stop", event="event", covariates=["x0"])
    with mock.patch.object(passes, "sum_over", wraps=passes.sum_over) as counted:
        sampled = ph.Cox().fit(history).coefficients.row(0, named=True)
    assert 2 <= counted.call_count <= 4
    monkeypatch.setattr(sampling, "_SMALLEST", 50_000)
    whole = ph.Cox().fit(history).coefficients["coefficient"].item()
    assert sampled["coefficient"] == pytest.approx(whole, abs=0.1 * sampled["std_error"])


@pytest.mark.parametrize(
    "intensity",
    [
        lambda t, x: 0.5 * np.exp(x[:, 0] - x[:, 1] ** 2 + 1.0 * (x[:, 2] > 0.8)),
        lambda t, x: (0.3 + 2 * np.exp(-20 * ((x[:, :2] - 0.4) ** 2).sum(axis=1))) * (1 + x[:, 2]),
    ],
    ids=["a jump on a slope", "a peak in two covariates"],
)
def test_shapes_that_smooth_effects_only_imitate(intensity, monkeypatch):
    monkeypatch.setattr(sampling, "_SMALLEST", 30_000)
    assert relative_error(intensity, 4.6, 3, 120_000, ph.LogAdditive())[0] < 0.002


def test_a_sieve_that_is_fine_in_time_alone_does_not_stand_for_the_others(monkeypatch):
    monkeypatch.setattr(projection, "_COSTLY", 0)
    table = ph.simulate(lambda t, x: 1.2 + np.sin(15 * x[:, 0]), 20_000, bound=2.2)
    history = ph.EventHistory(table, stop="stop", event="event", covariates=["x0"])
    sieves = [ph.Spline(levels, penalty="auto") for levels in ((5, 0), (1, 4))]
    members = ph.fit(history, dictionary=[ph.Tensor(sieves)], splits=1).members
    assert members["weight"].to_list() == pytest.approx([0, 1], abs=1e-6)


def test_with_many_events_the_end_nodes_take_their_own_rates(monkeypatch):
    # The mean rate over the first cell is 15% above the rate at 0.
    table = ph.simulate(lambda t, x: 0.2 * np.exp(4 * t), 400_000, bound=11, covariates=0)
    model = ph.Cox().fit(ph.EventHistory(table, stop="stop", event="event", covariates=[]))
    times = np.array([0, 0.5, 0.99])
    found = model.hazard(table.head(1), times)["hazard"].to_numpy()
    assert found == pytest.approx(0.2 * np.exp(4 * times), rel=0.025)


@pytest.mark.parametrize("seed", range(2))
def test_interactions_that_imitate_a_single_index_get_it_as_a_rival(seed, monkeypatch):
    def frailty(t, x):
        rate = 2 * np.exp(x[:, :3] @ [2, -2, 1.5] - 0.75)
        return rate / (1 + 1.5 * rate * t)

    monkeypatch.setattr(sampling, "_SMALLEST", 50_000)
    table = ph.simulate(frailty, 200_000, bound=32, covariates=3, seed=seed)
    history = ph.EventHistory(table, stop="stop", event="event", covariates=["x0", "x1", "x2"])
    model = ph.fit(history, dictionary=[ph.SingleIndex(), ph.LogAdditive()])
    assert model.members.filter(family="SingleIndex")["weight"].sum() > 0.9


def test_an_index_takes_its_step_over_pieces_with_nobody_at_risk():
    states = [
        censored_at_one(np.full(4_000, rate), seed).with_columns(state=pl.lit(state))
        for seed, (state, rate) in enumerate({"well": 1.0, "ill": 3.0}.items())
    ]
    table = pl.concat(states).with_columns(
        to=pl.when("event").then(pl.lit("dead")), x=np.random.default_rng(2).random(8_000)
    )
    roles = {"stop": "time", "event": "to", "state": "state", "censored": [None]}
    history = ph.EventHistory(table, covariates=["x"], partition_rows=1_000, **roles)
    model = ph.fit(history, dictionary=[ph.SingleIndex()], splits=2)
    hazard = model.hazard(pl.DataFrame({"x": [0.5]}), [0.2]).sort("from")["hazard"]
    assert hazard.to_list() == pytest.approx([3, 1], rel=0.25)
