"""Half-sampling intervals, derived by hand."""

import numpy as np
import polars as pl
import pytest
from model_examples import PEOPLE, model_of, proportional, steps
from numpy.testing import assert_allclose
from scipy import stats

from polarhazard.errors import OptionError

ONE = pl.DataFrame({"dose": [0.0]})
# Four splits: the mean is 0.1, and the root mean squared deviation 0.01.
HALVES = [0.09, 0.11] * 4
FACTOR = np.exp(stats.t.ppf(0.95, 4) * np.sqrt(1.25) * 0.01 / 0.1)


def replicated(rates):
    return model_of([[steps([0, 10], [rate]) for rate in rates]], replicated=True)


def bounds(result):
    assert result.columns[-2:] == ["lower", "upper"]
    return result.row(0)[-3:]


def test_bounds_are_symmetric_in_the_log_of_the_hazard():
    model = replicated(HALVES)
    expected = np.array([0.1, 0.1 / FACTOR, 0.1 * FACTOR])
    assert_allclose(bounds(model.hazard(ONE, 5, level=0.9)), expected)
    assert_allclose(bounds(model.cumulative_hazard(ONE, 5, given=2, level=0.9)), 3 * expected)
    survival = np.exp(-5 * expected[[0, 2, 1]])
    assert_allclose(bounds(model.survival(ONE.lazy(), 5, level=0.9).collect()), survival)
    assert_allclose(bounds(model.average(PEOPLE, 5, level=0.9)), survival)
    path = ONE.with_columns(start=0, stop=6)
    assert_allclose(bounds(model.survival_along(path, 5, level=0.9)), survival)


@pytest.mark.parametrize("rates", [[0] * 8, [0] * 7 + [0.1], [1e4, 1] * 4])
@pytest.mark.parametrize(
    "name", ["hazard", "survival", "state_probabilities", "restricted_mean", "time_in_state"]
)
def test_bounds_stay_valid_at_the_extremes(rates, name):
    result = getattr(replicated(rates), name)(ONE, [0, 5, 11], level=0.95)
    values = result.select(result.columns[-3:])
    assert values.filter(result["time"] == 11).to_series(2).is_null().all()
    value, lower, upper = values.filter(result["time"] < 11).to_numpy().T
    assert np.all((lower >= 0) & (lower <= value + 1e-15) & (value <= upper + 1e-15))
    assert np.all(upper <= (1 if name in ("survival", "state_probabilities") else 1e300))


def test_a_contrast_cancels_what_the_halves_share():
    model = model_of([[proportional(rate, rate, 1.0) for rate in HALVES]], replicated=True)
    options = {"covariate": "dose", "value": 1, "reference": 0, "of": "hazard", "level": 0.9}
    assert_allclose(bounds(model.contrast(ONE, 5, kind="ratio", **options)), np.e)
    margin = 0.1 * np.log(FACTOR)
    expected = (np.e - 1) * np.array([0.1, 0.1 - margin, 0.1 + margin])
    assert_allclose(bounds(model.contrast(ONE, 5, **options)), expected)


def test_intervals_need_a_replicated_fit_and_a_level_below_one():
    with pytest.raises(OptionError, match="intervals=True"):
        model_of([steps([0, 10], [0.1])]).survival(ONE, 1, level=0.95)
    with pytest.raises(OptionError, match="between 0 and 1"):
        replicated(HALVES).survival(ONE, 1, level=95)
