"""Labels of events, states and transitions that are nearly, or only seemingly, the same."""

import polars as pl
import pytest

import polarhazard as ph
from polarhazard.model.labels import transition_position

ENDS = ["death", "relapse", "none"]


def history_of(ends, **roles):
    table = pl.DataFrame({"stop": 2.0, "end": ends})
    return ph.EventHistory(table, stop="stop", event="end", covariates=[], **roles)


@pytest.mark.parametrize(
    ("ends", "roles", "message"),
    [
        (ENDS, {"event_value": ["death", "relaps"]}, "Did you mean 'relapse'"),
        (["open", "default", "repaid"], {"censored": "opn"}, "Did you mean 'open'"),
        (["open", "lost", "repaid"], {"censored": ["lost", "opne"]}, "Did you mean 'open'"),
        (ENDS, {"censored": 0}, "The column is text"),
        ([0, 1, 2], {"censored": "none"}, "The column is not text"),
        (["0.0", "1.0", "2.0"], {"censored": "0"}, "Did you mean '0.0'"),
        (pl.Series([0.1, 1, 0], dtype=pl.Float32), {"event_value": [1, 0.1]}, "mean 0.10000000"),
        (["1", "1.0", "0"], {"event_value": "1"}, r"event_value=\['1', '1.0'\]"),
        (["1", "0.0", "0"], {"censored": "0"}, r"censored=\['0', '0.0'\]"),
        (["1", "1.0", "0"], {"censored": "0"}, "'1' and '1.0' are the same number"),
        ([0, 0], {}, "nothing to estimate.*history.subset"),
        ([1, 1], {"event_value": 2}, "but not 2.*history.subset"),
    ],
)
def test_a_value_that_misses_its_rows_is_refused(ends, roles, message):
    with pytest.raises(ph.DataError, match=message):
        history_of(ends, **roles)


@pytest.mark.parametrize(
    ("ends", "roles"),
    [
        (["cause2", "none", "none"], {"event_value": ["cause1", "cause2"]}),
        (["cause2", "cause3"], {"event_value": ["cause1", "cause2"], "censored": "cause3"}),
        (ENDS, {"event_value": ["death", "transplant"]}),
        (["death", "none"], {"censored": ["none", "lost"]}),
        (["101", "1011"], {"event_value": ["101", "1010"]}),
        ([22298006, 0], {"censored": [0, 22298007]}),
    ],
)
def test_a_value_that_the_table_just_lacks_warns(ends, roles):
    with pytest.warns(ph.PolarHazardWarning, match="but not"):
        assert history_of(ends, **roles).totals.events == (1,)


@pytest.mark.filterwarnings("error")
def test_the_fixes_that_the_errors_offer():
    assert history_of(["1", "1.0", "0"], event_value=["1", "1.0"]).totals.events == (2,)
    with pytest.raises(ph.DataError, match=r"censored=\[\]"):
        history_of(["inactive"] * 2, censored="active")
    assert history_of(["inactive"] * 2, censored=[]).totals.events == (2,)


@pytest.mark.parametrize("pair", [(0, 1), ("0", "1"), [0.0, "1.0"], (False, True)])
def test_every_call_names_a_transition_alike(pair):
    table = pl.DataFrame({"stop": 2.0, "now": 0, "next": [1, 2, 2, 9]})
    history = ph.EventHistory(
        table, stop="stop", state="now", event="next", censored=9, covariates=[]
    )
    model = ph.erm(history, ph.PiecewisePolynomial((0,), 0))
    assert transition_position(model.schema, pair) == 0
    observed = ph.integrals(model, history, transition=pair).collect()["observed"]
    assert observed.to_list() == [1, 0, 0, 0]
    assert model.cumulative_hazard(table, 2)["cumulative_hazard"][0] == pytest.approx(0.25)
    assert model.survival(table, 2, initial=pair[0]).equals(model.survival(table, 2))
