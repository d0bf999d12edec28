"""On any small table, a fit gives valid curves or one of the package's own errors."""

import os
import warnings

import numpy as np
import polars as pl
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from test_fit_examples import assert_valid

import polarhazard as ph

# Set POLARHAZARD_EXAMPLES for a longer search.
QUICK = settings(
    max_examples=int(os.environ.get("POLARHAZARD_EXAMPLES", 30)),
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
LENGTHS = {
    "continuous": lambda rng, n: rng.exponential(size=n),
    "whole": lambda rng, n: rng.integers(0, 4, n).astype(float),
    "equal": lambda rng, n: np.ones(n),
    "nearly equal": lambda rng, n: 1 + rng.integers(0, 3, n) * 10.0 ** -rng.integers(6, 16),
    "spread": lambda rng, n: np.exp(rng.normal(0, 6, n)),
    "outlier": lambda rng, n: np.append(1e9, rng.random(n - 1)),
    "some instant": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.7),
    "most instant": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.3),
}
ENTRIES = {
    "together": lambda rng, n: np.zeros(n),
    "late": lambda rng, n: rng.integers(0, 5, n),
    "apart": lambda rng, n: rng.integers(0, 5, n) * 100,
    "outlier": lambda rng, n: np.append(np.zeros(n - 1), -(10.0 ** rng.integers(1, 16))),
}
COVARIATES = {
    "normal": lambda rng, stop: rng.normal(size=len(stop)),
    "skewed": lambda rng, stop: np.exp(rng.normal(0, 8, len(stop))),
    "offset": lambda rng, stop: 1e12 + rng.integers(0, 5, len(stop)),
    "tiny": lambda rng, stop: 1e-30 * rng.random(len(stop)),
    "flag": lambda rng, stop: rng.random(len(stop)) < 0.1,
    "constant": lambda rng, stop: np.full(len(stop), 7),
    "rounded": lambda rng, stop: (stop % 3 + 0.3) - stop % 3,
    "year": lambda rng, stop: 2000 + stop.argsort().argsort() / len(stop),
    "gappy": lambda rng, stop: rng.choice([np.nan, np.nan, 1.0, 2.0, 5.0], len(stop)),
    "category": lambda rng, stop: rng.choice(["oak", "ash", "elm", "fir", ""], len(stop)),
    "oracle": lambda rng, stop: stop,
}


def generated(seed):
    """A table and its roles. A seed makes it, since Hypothesis's own draws favour first choices."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    individuals, spells = pick(1, 2, 3, 4, 10, 10, 20, 30, 120), pick(1, 1, 2, 3)
    n = individuals * spells
    lengths = pick(*LENGTHS.values())(rng, n).reshape(-1, spells)
    entry = ENTRIES[pick("together", "together", "late", *ENTRIES)](rng, individuals)
    times = np.column_stack([np.maximum(entry, 0), lengths]).cumsum(axis=1)
    times[:, 0] = entry
    times *= pick(1, 1e-9, 1e9)
    has_event = rng.random(n) < pick(0.6, 0.3, 0.05, 1)
    has_event[rng.integers(n)] = True
    stop = times[:, 1:].ravel()
    columns = {"id": np.arange(n) // spells, "start": times[:, :-1].ravel(), "stop": stop}
    columns["event"] = has_event
    names = rng.choice(list(COVARIATES), pick(0, 1, 1, 2, 4), replace=False).tolist()
    roles = {name: name for name in columns} | {"covariates": names}
    columns |= {name: COVARIATES[name](rng, stop) for name in names}

    kind = pick("events", "events", "causes", "states")
    if kind != "events":
        path = (1 + (rng.random(n) < pick(0.5, 0.03))) * has_event
        states = np.pad(path.reshape(-1, spells), ((0, 0), (1, 0))).cumsum(axis=1) % 3 + 1
        before, after = states[:, :-1].ravel(), states[:, 1:].ravel()
        columns["event"], roles["censored"] = after * has_event, 0
        if kind == "states":
            columns["state"], roles["state"] = before, "state"
    if spread := pick(0, 0, 1, 6):
        columns["weight"] = np.exp(rng.normal(0, spread, n)) * pick(1, 1e-90, 1e90)
        roles["weight"] = "weight"
    if pick(False, False, False, True):
        columns["level"], roles["exposure"] = rng.choice([1e-6, 0.5, 1], n), "level"
    table = pl.DataFrame(columns)
    if kind == "causes":
        # Nobody is at risk after a competing event.
        earlier = has_event.reshape(-1, spells).cumsum(axis=1).ravel() - has_event
        table = table.filter(earlier == 0)
    return table, roles


def tables():
    return st.integers(0, 2**32).map(generated)


def check(fit, table, roles):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", ph.PolarHazardWarning)
        try:
            model = fit(ph.EventHistory(table, **roles))
        except (ph.DataError, ph.LimitError) as error:
            assert str(error).endswith(".")
        else:
            assert_valid(model, table)
            assert_valid_summaries(model, table.head(3))


def assert_valid_summaries(model, new):
    """A mean time within the window, and intervals that hold their estimates."""
    end, initial = model.schema.window[1], model.schema.states[model.schema.transitions[0][0]]
    mean = model.restricted_mean(new, end, initial=initial)["restricted_mean"]
    assert mean.is_between(0, model.schema.span * (1 + 1e-8)).all()
    if model.replicated:
        curve = model.survival(new, end, initial=initial, level=0.9)
        assert (curve["lower"].is_between(0, curve["survival"])).all()
        assert (curve["upper"].is_between(curve["survival"], 1)).all()


@QUICK
@given(tables(), st.sampled_from(["weighted", "plain"]))
@example(generated(55), "weighted")  # Moments lost to rounding.
@example(generated(75), "weighted")  # A sliver of a time cell.
def test_the_default_dictionary(case, risk):
    check(lambda history: ph.fit(history, splits=2, risk=risk), *case)


@settings(QUICK, max_examples=QUICK.max_examples // 10)
@given(tables(), st.booleans())
def test_the_default_splits(case, intervals):
    check(lambda history: ph.fit(history, intervals=intervals), *case)


@QUICK
@given(tables(), st.sampled_from([ph.Cox(), ph.Aalen()]))
@example(generated(25), ph.Cox())  # Rates of 1e19 in the stiff solver.
@example(generated(83), ph.Cox())  # Separation.
@example(generated(500), ph.Cox())  # An outlier that throttles Newton's steps.
@example(generated(517), ph.Cox())  # Too few events for the partial likelihood.
@example(generated(11448), ph.Cox())  # Settled transitions beside one that is stuck.
def test_lone_regressions(case, family):
    check(family.fit, *case)


@QUICK
@given(
    tables(),
    st.sampled_from([ph.PiecewisePolynomial, ph.Spline, ph.Wavelet]),
    st.sampled_from(["uniform", "quantile"]),
    st.integers(0, 3),
    st.integers(1, 2),
)
@example(generated(803), ph.Wavelet, "quantile", 3, 2)  # Tied knots.
def test_lone_sieves(case, kind, knots, level, order):
    table, roles = case
    roles = roles | {"covariates": roles["covariates"][:1]}
    sieve = kind((level, 1)[: 1 + len(roles["covariates"])], order, knots)
    check(lambda history: ph.erm(history, sieve), table, roles)
