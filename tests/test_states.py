"""Competing risks and multi-state models, against matrix exponentials and an ODE solver."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from model_examples import model_of, polynomials, proportional, steps
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.stats import poisson

from polarhazard.errors import OptionError

STATES = ("well", "ill", "dead")
TRANSITIONS = ((0, 1), (0, 2), (1, 0), (1, 2))
NEW = pl.DataFrame({"dose": [0.0, 0.7, 2.0], "since": [0.0, 3.3, 1.0], "until": [9.0, 3.3, 4.5]})


def illness(intensities, **changes):
    schema = {"kind": "multi_state", "states": STATES, "transitions": TRANSITIONS}
    return model_of(intensities, **schema | changes)


def constant(rates, **changes):
    return illness([steps([0, 10], [rate]) for rate in rates], **changes)


def generator(rates):
    q = np.zeros((3, 3))
    q[tuple(zip(*TRANSITIONS, strict=True))] = rates
    return q - np.diag(q.sum(axis=1))


def varying(scale):
    return illness(
        [
            proportional(0.05 * scale, 0.3 * scale, 1.0),
            steps([0, 2, 7, 10], [0.3, 0, 0.1]),
            polynomials([0, 4, 10], scale * np.array([[0.5, 0.1, -0.2, 0.1], [0.2, 0, 0.3, -0.2]])),
            proportional(0.2, 0.01, -0.5),
        ]
    )


def forward_equation(model, dose, start, stop):
    """The probabilities and expected times from "well", by SciPy's implicit Runge-Kutta."""
    features = model.encoder.features(np.array([[dose]]))

    def slope(t, y, left):
        unit = np.array([[max(t, left + 1e-9) / 10]])
        rates = [each.hazard(features, unit).item() / 10 for each in model.intensities]
        return np.append(y[:3] @ generator(rates), y[:3])

    y = np.eye(6)[0]
    for left, right in pairwise(np.unique(np.clip([0, 2, 4, 7, 10], start, stop))):
        y = solve_ivp(slope, (left, right), y, "Radau", args=(left,), rtol=1e-8, atol=1e-9).y[:, -1]
    return y


@pytest.mark.parametrize("initial", range(3))
@pytest.mark.parametrize(
    "rates", [(0.3, 0.05, 0.2, 0.1), (2, 0.1, 5, 0), (3e4, 0.01, 1e5, 0.2), (1e9, 0, 0, 0.1)]
)
def test_constant_rates_match_the_matrix_exponential(rates, initial):
    times = [10, 1.5, 1.500001, 4]
    result = constant(rates).state_probabilities(NEW.head(1), times, STATES[initial], given=1.5)
    assert result.columns == ["row", "time", "state", "probability"]
    assert result["state"].to_list() == list(STATES) * 4
    found = result["probability"].to_numpy().reshape(4, 3)
    expected = [expm(generator(rates) * (time - 1.5))[initial] for time in times]
    assert_allclose(found, expected, atol=1e-8, rtol=0)
    assert_allclose(found.sum(axis=1), 1, rtol=1e-14)


@pytest.mark.parametrize("scale", [1, 300])
def test_varying_rates_match_an_ode_solver_between_each_rows_own_times(scale):
    model = varying(scale)
    expected = np.array([forward_equation(model, *row) for row in NEW.rows()])
    probabilities = model.state_probabilities(NEW, "until", given="since")["probability"]
    assert_allclose(probabilities, expected[:, :3].ravel(), atol=1e-7, rtol=0)
    durations = model.time_in_state(NEW, "until", given="since")["time_in_state"]
    assert_allclose(durations, expected[:, 3:].ravel(), atol=1e-7, rtol=0)


def test_an_answer_depends_on_neither_the_other_times_nor_the_other_rows():
    model = varying(1)
    alone = [model.state_probabilities(NEW.slice(row, 1), 8)["probability"] for row in range(3)]
    together = model.state_probabilities(NEW, np.linspace(0, 10, 51)).filter(time=8)
    assert_allclose(together["probability"], pl.concat(alone), atol=1e-9, rtol=0)


def test_times_in_the_states_add_up_to_the_time_passed():
    result = varying(1).time_in_state(NEW, [0, 6, 14], given=2, extrapolate=True)
    assert_allclose(result["time_in_state"].to_numpy().reshape(3, 3, 3).sum(2), [[0, 4, 12]] * 3)


def test_probabilities_are_null_before_given_and_outside_the_window():
    rates = (0.3, 0.05, 0.2, 0.1)
    result = constant(rates).state_probabilities(NEW.head(1), [1, 2, 11], given=2)
    assert result["probability"].to_list() == [None] * 3 + [1, 0, 0] + [None] * 3
    held = constant(rates).state_probabilities(NEW.head(1), 15, given=-1, extrapolate=True)
    assert_allclose(held["probability"], expm(16 * generator(rates))[0], atol=1e-8)


def test_hazards_by_transition_and_survival_by_state():
    model, one = constant((0.3, 0.05, 0.2, 0.1), initial_states=(0, 1)), NEW.head(1)
    result = model.cumulative_hazard(one, [2, 1])
    assert result.columns == ["row", "time", "from", "to", "cumulative_hazard"]
    assert result.row(2) == pytest.approx((0, 2, "ill", "well", 0.4))
    assert result.row(5) == pytest.approx((0, 1, "well", "dead", 0.05))
    staying = [model.survival(one, 2, initial=state)["survival"].item() for state in STATES]
    assert_allclose(staying, np.exp([-0.7, -0.6, 0]))
    assert model.median(one, initial="ill")["median"].item() == pytest.approx(np.log(2) / 0.3)
    recovery = one.select(model.hazard_expr(1, transition=("ill", "well"))).item()
    assert recovery == pytest.approx(0.2)
    with pytest.raises(OptionError, match="initial='well'"):
        model.survival(one, 2)
    with pytest.raises(OptionError, match="'Ill'"):
        model.state_probabilities(one, 2, "Ill")
    with pytest.raises(OptionError, match="transition must be one of"):
        model.hazard_expr(1)


@pytest.mark.parametrize(
    ("states", "shown"), [((7, 0, -1), [7, 0, -1]), (("entry", 1, 2), ["entry", "1", "2"])]
)
def test_cumulative_incidence_with_any_labels(states, shown):
    causes = [steps([0, 10], [0.1]), steps([0, 10], [0.3])]
    model = model_of(causes, kind="competing_risks", states=states, transitions=((0, 1), (0, 2)))
    result = model.state_probabilities(NEW.head(1), 5, initial=states[0])
    assert result["state"].to_list() == shown
    left = 1 - np.exp(-2)
    assert_allclose(result["probability"], [1 - left, left / 4, 3 * left / 4], rtol=1e-9)


def test_population_state_probabilities():
    model = varying(1)
    each = model.state_probabilities(NEW, [3, 9])["probability"].to_numpy().reshape(3, 6)
    result = model.average(NEW, [3, 9], of="state_probabilities")
    assert result.columns == ["time", "state", "probability"]
    assert_allclose(result["probability"], each.mean(axis=0))


def test_a_long_chain_from_its_middle_has_poisson_probabilities():
    states, transitions = tuple(range(20)), tuple((k, k + 1) for k in range(19))
    rates = [steps([0, 1 + k / 3, 10], [0.4, 0.4]) for k in range(19)]
    model = illness(rates, states=states, transitions=transitions)
    found = model.state_probabilities(NEW.head(1), 10, initial=5)["probability"]
    expected = [*[0] * 5, *poisson.pmf(range(14), 4), poisson.sf(13, 4)]
    assert_allclose(found, expected, atol=1e-9, rtol=0)
