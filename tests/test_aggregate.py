import pickle

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax

import polarhazard as ph

TABLE = pl.DataFrame({"stop": [1.0, 3, 4], "event": [1, 1, 0], "x0": [0.0, 1, 2]})


def history_of(table, **options):
    return ph.EventHistory(table, stop="stop", event="event", covariates=["x0"], **options)


def truth(t, x):
    return 2 * t + x[:, 0]


def test_weights_by_hand():
    model = ph.aggregate([lambda t, x: 0.25, lambda t, x: 0.5], history_of(TABLE), temperature=2)
    losses = np.array([8 / 16 - 1, 8 / 4 - 2])
    weights = softmax(-losses / 2)
    assert model.members["risk"].to_list() == pytest.approx(losses / 3)
    assert model.members["weight"].to_list() == pytest.approx(weights)
    assert model.hazard(TABLE.head(1), 2)["hazard"].item() == pytest.approx(weights @ [0.25, 0.5])
    default = ph.aggregate([lambda t, x: 0.25, lambda t, x: 0.5], history_of(TABLE))
    assert default.members["weight"].to_list() == pytest.approx(softmax(-losses / (4 * 0.25)))


def test_default_weights_ignore_the_units_of_time_and_weight():
    table = ph.simulate(truth, 60, bound=3)
    members = [truth, lambda t, x: 0.5 + 2 * t]
    in_days = [lambda t, x, rate=rate: rate(t / 365, x) / 365 for rate in members]
    days = history_of(
        table.with_columns(pl.col("stop") * 365, w=7), weight="w", weight_kind="sampling"
    )
    expected = ph.aggregate(members, history_of(table)).members["weight"]
    assert 0.01 < expected[0] < 0.99
    assert ph.aggregate(in_days, days).members["weight"].to_list() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rate", "integral", "breaks"),
    [
        (lambda t, x: np.exp(t), np.expm1, None),
        (lambda t, x: 1.5 * np.sqrt(t), lambda t: t**1.5, None),
        (lambda t, x: 1.0 + (t > 1.234), lambda t: t + np.maximum(t - 1.234, 0), [1.234]),
    ],
)
def test_functions_are_integrated_accurately(rate, integral, breaks):
    model = ph.aggregate([rate], history_of(TABLE), breaks=breaks)
    for times in ([0.37, 2.9, 4], "stop"):
        found = model.cumulative_hazard(TABLE, times)
        assert np.allclose(
            found["cumulative_hazard"], integral(found["time"].to_numpy()), rtol=1e-7
        )


def test_models_of_other_windows_are_mixed_as_they_predict(tmp_path):
    sieve = ph.PiecewisePolynomial((1, 0), 1)
    tables = [ph.simulate(truth, 300, bound=4, horizon=h, seed=s) for s, h in enumerate((0.7, 1.2))]
    members = {
        "short": ph.erm(history_of(tables[0]), sieve),
        "long": ph.erm(history_of(tables[1]), sieve),
    }
    learning = history_of(ph.simulate(truth, 80, bound=3, seed=5))
    model = ph.aggregate(members, learning)
    risks = [ph.risk(member, learning) for member in members.values()]
    assert model.members["risk"].to_list() == pytest.approx(risks)

    def curve(one):
        return one.cumulative_hazard(TABLE, [0.2, 0.9], extrapolate=True)["cumulative_hazard"]

    mixed = model.members["weight"].to_numpy() @ [curve(one) for one in members.values()]
    assert np.allclose(curve(model), mixed)
    assert np.allclose(curve(pickle.loads(pickle.dumps(model))), mixed)
    model.save(tmp_path / "model")
    assert np.allclose(curve(ph.load(tmp_path / "model")), mixed)


def test_each_transition_has_its_own_weights():
    low, high = (lambda t, x: 0.3), (lambda t, x: 1.5)
    table = ph.simulate({("well", "ill"): high, ("ill", "dead"): low}, 500, bound=2)
    history = history_of(table, start="start", id="id", state="state", censored=[None])
    pairs = [("well", "ill"), ("ill", "dead")]
    model = ph.aggregate(
        {"low": dict.fromkeys(pairs, low), "high": dict.fromkeys(pairs, high)}, history
    )
    winners = model.members.filter(pl.col("weight") > 0.99).sort("from")
    assert winners.select("from", "family").rows() == [("ill", "low"), ("well", "high")]
    well = model.state_probabilities(TABLE.head(1), 1).filter(state="well")["probability"].item()
    assert well == pytest.approx(np.exp(-1.5), rel=1e-4)
    with pytest.raises(ph.OptionError, match="a dict with a function"):
        ph.aggregate([low], history)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"dips": lambda t, x: 1 - t}, "'dips' gave -"),
        ([lambda t, x: np.nan * t], "gave nan at t"),
        ([lambda t, x: x], "gave shape"),
        ([lambda t, x: "high"], "gave 'high'"),
        ([ph.Cox()], "fitted Model"),
        ([], "at least one"),
    ],
)
def test_bad_members_are_named(members, message):
    with pytest.raises(ph.OptionError, match=message):
        ph.aggregate(members, history_of(TABLE))


def test_functions_cannot_be_saved(tmp_path):
    with pytest.raises(ph.StorageError, match="never code"):
        ph.aggregate([truth], history_of(TABLE)).save(tmp_path / "model")
