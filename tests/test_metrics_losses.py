import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.integrate import quad

import polarhazard as ph

CONSTANT = ph.PiecewisePolynomial((0,), 0)


def plain(time, event, **options):
    table = pl.DataFrame({"time": time, "event": event})
    return ph.EventHistory(table, stop="time", event="event", covariates=[], **options)


def recurrent(data, **options):
    roles = {
        "start": "start",
        "stop": "stop",
        "event": "event",
        "id": "id",
        "weight": "w",
        "weight_kind": "sampling",
    }
    return ph.EventHistory(data, covariates=["x0", "arm"], **roles | options)


def visits(n, seed, **options):
    table = ph.simulate(
        lambda t, x: 0.1 * t + x[:, 0], n, bound=2, recurrent=True, seed=seed, **options
    )
    arm = pl.when(pl.col("id") % 3 == seed).then(pl.lit("a")).otherwise(pl.lit("b"))
    arm = arm if seed == 0 else arm.replace({"a": "b", "b": "a"})
    return table.with_columns(arm=arm, w=1 + pl.col("id") % 4, id=pl.format("p{}", "id"))


@pytest.fixture(scope="module")
def model():
    history = recurrent(visits(200, 0, horizon=3, entry=0.5))
    return ph.erm(history, ph.PiecewisePolynomial((1, 0, 1), (2, 1, 0), knots="uniform"))


def test_scores_of_a_constant_rate_by_hand():
    model = ph.erm(plain([2, 5, 7], [1, 1, 0]), CONSTANT)
    test = plain([3, 11], [0, 1])
    assert ph.risk(model, test) == pytest.approx((14 / 49 - 2 / 7) / 2, abs=1e-12)
    assert ph.metrics.log_likelihood(model, test) == pytest.approx((np.log(1 / 7) - 2) / 2)
    residuals = ph.metrics.martingale_residuals(model, test)
    assert residuals["id"].to_list() == [0, 1]
    assert residuals["residual"].to_list() == pytest.approx([-3 / 7, 1 - 11 / 7])


def test_integrals_match_quadrature_on_a_wider_window_with_other_level_order(model):
    table = visits(4, 1, horizon=4)
    history = recurrent(table)
    assert history.schema.covariates[1].levels != model.schema.covariates[1].levels
    found = ph.integrals(model, history).collect()
    for row in found.iter_rows(named=True):
        own = table.filter(id=row["id"])

        def rate(t, power=1, own=own):
            return model.hazard(own.head(1), t, extrapolate=True)["hazard"].item() ** power

        weight, breaks = own["w"][0], [0.5, 1.75, 3]
        assert row["weight"] == weight
        assert row["squared"] == pytest.approx(weight * quad(rate, 0, 4, 2, points=breaks)[0])
        assert row["expected"] == pytest.approx(weight * quad(rate, 0, 4, points=breaks)[0])
        assert row["at_events"] == pytest.approx(
            weight * sum(map(rate, own.filter("event")["stop"]))
        )
        assert row["observed"] == weight * own["event"].sum()
    risk = ph.risk(model, history)
    assert risk == pytest.approx(found["loss"].sum() / found["weight"].sum())
    each = ph.risk(model, history, by="individual")
    assert risk == pytest.approx(np.average(each["risk"], weights=each["weight"]))


def test_shuffled_parquet_pieces_stream_the_same_integrals(model, tmp_path):
    table = visits(100, 1, horizon=3)
    table.sample(fraction=1, shuffle=True, seed=0).write_parquet(tmp_path / "in.parquet")
    scanned = recurrent(tmp_path / "in.parquet", partition_rows=50)
    ph.integrals(model, scanned).sink_parquet(tmp_path / "out.parquet")
    held = ph.integrals(model, recurrent(table)).collect()
    assert_frame_equal(pl.read_parquet(tmp_path / "out.parquet").sort("id"), held.sort("id"))


def test_integrals_compute_only_what_is_read():
    calls = []
    history = plain(np.arange(1.0, 401), np.ones(400), partition_rows=1)
    lazy = ph.integrals(lambda t, x: calls.append(1) or 0.5, history)
    assert not calls
    assert lazy.head(2).collect()["expected"].to_list() == pytest.approx([0.5, 1])
    assert len(calls) < 2400
    assert lazy.filter(pl.col("id") == 7).select("observed").head(1).collect().item() == 1


def test_unseen_levels_warn_and_are_scored(model):
    table = visits(30, 1, horizon=3).with_columns(pl.col("arm").replace("b", "c"))
    with pytest.warns(ph.PolarHazardWarning, match="'c' in 'arm'"):
        each = ph.risk(model, recurrent(table), by="individual")
    assert each.height == 30 and each["risk"].is_finite().all()


def test_transitions_are_matched_by_label():
    model = ph.erm(plain([1, 2, 3, 4], ["a", "b", "c", "c"], censored=[None]), CONSTANT)
    test = plain([2, 3, 5], ["b", "c", "-"], censored="-")
    squares = 10 * (0.1**2 + 0.1**2 + 0.2**2)
    assert ph.risk(model, test) == pytest.approx((squares - 2 * 0.3) / 3)
    absent = ph.integrals(model, test, transition=("entry", "a")).collect()
    assert (absent["expected"].sum(), absent["observed"].sum()) == pytest.approx((1, 0))
    with pytest.warns(ph.PolarHazardWarning, match="no intensity for .*'z'"):
        assert (
            ph.metrics.log_likelihood(model, plain([1, 2], ["z", "b"], censored=[None])) == -np.inf
        )
    with pytest.raises(ph.DataError, match="Code events and states as in training"):
        ph.risk(model, plain([1, 2], [0, 1]))


def test_wrong_arguments_are_named(model):
    history = plain([1, 2], [0, 1])
    with pytest.raises(ph.DataError, match="needs 'x0', 'arm'"):
        ph.risk(model, history)
    with pytest.raises(ph.OptionError, match="EventHistory"):
        ph.risk(model, pl.DataFrame())
    with pytest.raises(ph.OptionError, match="fitted Model"):
        ph.risk(ph.Cox(), history)
    with pytest.raises(ph.OptionError, match="individual"):
        ph.risk(model, history, by="id")
