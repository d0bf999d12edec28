"""Tables in which only one of several causes occurs."""

import numpy as np
import polars as pl
import pytest

import polarhazard as ph

ONE_CELL = ph.PiecewisePolynomial((0,), 0)


def history_of(stop, end, **roles):
    table = pl.DataFrame({"stop": stop, "end": end})
    return ph.EventHistory(table, stop="stop", event="end", covariates=[], **roles)


def both_causes(rare="default", common="repaid", none="open"):
    """The rates are 0.1 and 0.2."""
    return history_of([1, 2, 3, 4], [rare, common, common, none], censored=none)


@pytest.mark.parametrize(
    "labels", [("default", "repaid", "open"), (2, 1, 0), ("other", "event", "none")]
)
def test_a_model_of_two_causes_scores_a_table_with_one(labels):
    rare, common, none = labels
    rates = {("entry", rare): lambda t, x: 0.1, ("entry", common): lambda t, x: 0.2}
    test = history_of([2, 3], [rare, none], censored=none)
    for model in (ph.erm(both_causes(*labels), ONE_CELL), rates):
        assert ph.risk(model, test) == pytest.approx((5 * (0.1**2 + 0.2**2) - 2 * 0.1) / 2)
        assert ph.metrics.log_likelihood(model, test) == pytest.approx((np.log(0.1) - 1.5) / 2)
        residuals = ph.metrics.martingale_residuals(model, test, transition=("entry", rare))
        assert residuals["residual"].to_list() == pytest.approx([0.8, -0.3])
        with pytest.raises(ph.DataError, match="one kind of event"):
            ph.metrics.concordance(model, test)


def test_a_fit_of_one_cause_is_survival_and_remembers_the_cause(tmp_path):
    ph.erm(history_of([2, 3], ["repaid", "open"], censored="open"), ONE_CELL).save(tmp_path / "m")
    model = ph.load(tmp_path / "m")
    assert (model.schema.kind, model.schema.states) == ("survival", ("entry", "event"))
    assert ph.risk(model, history_of([5], ["repaid"], censored=[None])) == pytest.approx(0.2 - 0.4)
    with pytest.raises(ph.DataError, match=r"'repaid'.*as in training.*event_value=2"):
        ph.risk(model, history_of([5], [2], censored=[None]))
    assert ph.risk(model, history_of([5], [2], event_value=2)) == pytest.approx(0.2 - 0.4)
    with pytest.warns(ph.PolarHazardWarning, match="no intensity for .'entry', 'default'"):
        assert ph.risk(model, both_causes()) == pytest.approx((10 * 0.2**2 - 4 * 0.2) / 4)


@pytest.mark.parametrize(
    ("end", "roles"),
    [
        (["default", "repaid"], {"event_value": "default"}),
        (["lost", "open"], {"censored": "open"}),
        (["Default", "repaid"], {"censored": [None]}),
    ],
    ids=["other causes censor", "another cause", "another spelling"],
)
def test_events_that_are_coded_otherwise_are_refused(end, roles):
    with pytest.raises(ph.DataError, match="as in training"):
        ph.risk(ph.erm(both_causes(), ONE_CELL), history_of([2, 3], end, **roles))
