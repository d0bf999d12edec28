"""The options and the graph of a fit."""

import numpy as np
import polars as pl
import pytest
from dask.utils import key_split
from test_fit_examples import FAMILIES, assert_same, hazards, survival

import polarhazard as ph

EXAMPLE = survival(200)


@pytest.mark.parametrize(
    "options",
    [
        {"dictionary": []},
        {"dictionary": "cox"},
        {"dictionary": [ph.Cox]},
        {"dictionary": [ph.Spline()]},
        {"dictionary": [np.exp]},
        {"splits": 0},
        {"splits": 1.5},
        {"splits": 3, "intervals": True},
        {"temperature": 0},
        {"temperature": float("nan")},
        {"bound": -1},
        {"bound": "high"},
        {"seed": None},
        {"risk": "squared"},
        {"client": "cluster"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ph.OptionError, match=next(iter(options))):
        ph.fit(EXAMPLE.history(), **options)


def test_too_many_splits():
    with pytest.raises(ph.LimitError, match="splits"):
        ph.fit(EXAMPLE.history(), splits=10**6)


@pytest.mark.parametrize(
    "fit", [ph.fit, ph.fit_graph, ph.Cox().fit, lambda table: ph.erm(table, ph.Spline((1,)))]
)
def test_a_table_in_place_of_a_history(fit):
    with pytest.raises(ph.OptionError, match="EventHistory"):
        fit(EXAMPLE.table)


@pytest.mark.parametrize("sieve", [ph.Spline(), ph.Spline((1, 1)), ph.Tensor(), ph.Spline])
def test_a_lone_fit_needs_a_level_for_each_axis(sieve):
    with pytest.raises(ph.OptionError, match="3 levels"):
        ph.erm(EXAMPLE.history(), sieve)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (ph.Tensor, {"sieves": []}),
        (ph.Tensor, {"sieves": "spline"}),
        (ph.Tensor, {"collection": "all"}),
        (ph.SingleIndex, {"net": 0}),
        (ph.SingleIndex, {"net": "fine"}),
    ],
)
def test_a_bad_option_of_a_family_is_named(family, options):
    with pytest.raises(ph.OptionError, match=next(iter(options))):
        family(**options)


@pytest.mark.parametrize("sieve", [ph.Spline((1, 1, 1)), ph.Spline(degree=(1, 1, 1))], ids=str)
def test_a_single_index_has_two_axes(sieve):
    with pytest.raises(ph.OptionError, match="for time"):
        ph.fit(EXAMPLE.history(), dictionary=[ph.SingleIndex(sieve)], splits=1)


@pytest.mark.parametrize(("splits", "seed"), [(1, -1), (3, 2**70), (np.int64(2), np.int64(5))])
def test_every_split_has_the_same_weight(splits, seed):
    members = ph.fit(EXAMPLE.history(), dictionary=[ph.Cox()], splits=splits, seed=seed).members
    weights = members.group_by("split").agg(pl.col("weight").sum())["weight"]
    assert weights.to_list() == pytest.approx([1 / splits] * splits)


def test_the_temperature_runs_from_selection_to_the_plain_mean():
    cold, hot = (ph.fit(EXAMPLE.history(), splits=1, temperature=t).members for t in (1e-12, 1e12))
    assert cold["weight"][cold["risk"].arg_min()] == pytest.approx(1)
    assert hot["weight"].to_list() == pytest.approx([1 / hot.height] * hot.height)


def test_the_graph_can_be_read_before_it_is_run():
    calls = []

    class Counted(ph.Cox):
        def propose(self, training):
            calls.append(training)
            return super().propose(training)

    history, options = EXAMPLE.history(partition_rows=50), {"splits": 2}
    graph = ph.fit_graph(history, dictionary=[*FAMILIES, Counted()], **options)
    names = [key_split(key) for key in graph.dask]
    assert not calls
    assert (names.count("moments"), names.count("weights")) == (len(history.pieces), 2)
    assert any(name.startswith("erm") for name in names)
    model = ph.fit(history, dictionary=[*FAMILIES, Counted()], **options)
    assert_same(hazards(graph.compute(), EXAMPLE.table), hazards(model, EXAMPLE.table))


@pytest.mark.parametrize("dictionary", [None, [ph.Cox()]])
@pytest.mark.parametrize("n", [3, 5, 10, 20])
def test_a_few_widely_spread_times_give_as_many_events_as_there_were(n, dictionary):
    rng = np.random.default_rng(n)
    table = pl.DataFrame({"time": rng.weibull(0.4, n), "event": True, "x": rng.normal(size=n)})
    history = ph.EventHistory(table, stop="time", event="event", covariates=["x"])
    expected = ph.fit(history, dictionary=dictionary).cumulative_hazard(table, "time")
    assert expected["cumulative_hazard"].sum() == pytest.approx(n, rel=0.45)
