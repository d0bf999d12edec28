"""Scores of a history that is sorted in many blocks are those of one that fits in a single one."""

import errno
import io

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polarhazard as ph
from polarhazard import metrics, spool
from polarhazard.metrics import censoring, sorting


def shrink_blocks(monkeypatch):
    for name, size in {"BLOCK_ROWS": 16, "_PAGE_ROWS": 4}.items():
        monkeypatch.setattr(sorting, name, size)
    monkeypatch.setattr(spool, "_HELD_BYTES", 1000)


def rate(t, x):
    return 0.2 + 3 * t * x[:, 0]


def drawn(rates, digits, **options):
    """A weighted table, in which few digits make long ties."""
    table = ph.simulate(
        rates, 400, bound=4, censoring=lambda rng, x: 2 * rng.random(len(x)), **options
    )
    times = (pl.col("start", "stop") * 10**digits).ceil() / 10**digits
    table = table.with_columns(
        times, pl.col("x0").round(digits), w=0.1 + pl.col("id") % 7, arm=pl.col("id") % 2
    )
    return table.filter(pl.col("stop") > pl.col("start"))


def history_of(table, **options):
    roles = {"start": "start", "stop": "stop", "event": "event", "id": "id", "weight": "w"}
    return ph.EventHistory(table.lazy(), covariates=["x0", "arm"], **roles | options)


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_the_sorting_order_is_a_stable_argsort(scale):
    keys = np.random.default_rng(0).choice([-3, -1, -0.0, 0, 1, 2], 5000) * scale
    keys *= 1 + np.random.default_rng(1).integers(5, size=5000) * 2.0**-52
    assert (sorting.sorting_order(keys) == np.argsort(keys, kind="stable")).all()


def test_blocks_stay_small_however_long_the_ties(monkeypatch):
    shrink_blocks(monkeypatch)
    keys = np.random.default_rng(0).integers(3, size=(5, 300)).astype(float)
    with spool.Spool() as aside:
        runs = sorting.Runs(aside)
        for own in [*keys, np.empty(0)]:
            runs.add(sorting.as_run(own))
        blocks = list(runs.blocks())
    assert max(map(len, blocks)) <= 2 * 6 * 4
    assert (np.concatenate(blocks)[:, 0] == np.sort(keys, axis=None)).all()


@pytest.mark.parametrize("digits", [1, 2, 9])
def test_survival_scores(monkeypatch, digits):
    def scores(history):
        return [
            metrics.concordance(rate, history),
            metrics.concordance(rate, history, method="uno", until=0.8),
            *metrics.brier_score(rate, history).to_numpy().ravel(),
            *metrics.auc(rate, history, np.linspace(0.2, 0.8, 7))["auc"],
        ]

    table = drawn(rate, digits)
    whole = scores(history_of(table))
    shrink_blocks(monkeypatch)
    monkeypatch.setattr(metrics.survival, "_SCORES_IN_FILE", 1)
    assert scores(history_of(table, partition_rows=90)) == pytest.approx(whole, abs=1e-12)


@pytest.mark.parametrize("digits", [1, 9])
@pytest.mark.parametrize("times", [None, [0.9, 0, 0.3, 7, 0.31]])
@pytest.mark.parametrize("kind", ["states", "recurrent"])
def test_curves(monkeypatch, digits, times, kind):
    roles, curves = {}, [metrics.nelson_aalen]
    if kind == "states":
        rates = {("a", "b"): rate, ("b", "a"): 2.0, ("a", "c"): 0.5}
        table = drawn(rates, digits).filter(pl.col("id") % 5 != pl.col("start").rank("ordinal") % 5)
        roles = {"state": "state", "censored": [None], "id": None}
        curves += [
            metrics.aalen_johansen,
            lambda *a, **k: metrics.kaplan_meier(*a, initial="b", **k),
        ]
    else:
        table = drawn(rate, digits, recurrent=True)
    whole = [curve(history_of(table, **roles), times, by="arm") for curve in curves]
    shrink_blocks(monkeypatch)
    for curve, expected in zip(curves, whole, strict=True):
        found = curve(history_of(table, partition_rows=200, **roles), times, by="arm")
        assert_frame_equal(found, expected, abs_tol=1e-7, rel_tol=1e-10)


def test_a_coarse_curve_of_censoring_is_within_its_resolution(monkeypatch):
    history = history_of(drawn(rate, 9))
    exact = censoring.Exits.of(history, None).censoring
    monkeypatch.setattr(censoring, "_EXACT_INDIVIDUALS", 0)
    monkeypatch.setattr(censoring, "_RESOLUTION", 0.05)
    coarse = censoring.Exits.of(history, None).censoring
    assert len(coarse.times) < len(exact.times) / 4
    found, expected = (g.inverse(history.schema, exact.times) for g in (coarse, exact))
    assert found == pytest.approx(expected, rel=0.052)


def test_a_full_disk_is_reported(monkeypatch):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    shrink_blocks(monkeypatch)
    monkeypatch.setattr(spool, "TemporaryFile", lambda prefix: Full())
    with pytest.raises(ph.StorageError, match=r"No space left.*TMPDIR"):
        metrics.kaplan_meier(history_of(drawn(rate, 1)))
