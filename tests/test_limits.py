"""Just past each limit, at its real value, a call is refused with the limit and a fix."""

import tracemalloc

import numpy as np
import polars as pl
import pytest

import polarhazard as ph
from polarhazard import limits


def history(covariates=2, rows=60, **columns):
    rng = np.random.default_rng(0)
    x = {f"x{j}": rng.random(rows) for j in range(covariates)} | columns
    table = pl.DataFrame({"stop": rng.random(rows), "event": rng.random(rows) < 0.7, **x})
    return ph.EventHistory(table, stop="stop", event="event", covariates=list(x))


def moves(pairs):
    table = pl.DataFrame(pairs, ["state", "event"], orient="row").with_columns(stop=1)
    roles = {"stop": "stop", "state": "state", "event": "event", "censored": [None]}
    return ph.EventHistory(table, covariates=[], **roles)


def labels(count, rows):
    return [f"level {row % count}" for row in range(rows)]


def erm(sieve):
    return ph.erm(history(len(sieve.levels) - 1), sieve)


def predict(rows, times):
    model = erm(ph.PiecewisePolynomial((0, 0), 0))
    return model.survival(pl.DataFrame({"x0": np.zeros(rows)}), np.linspace(0, 0.5, times))


def load(size):
    with open("model.ph", "wb") as file:
        file.truncate(size)
    return ph.load("model.ph")


# For each limit: a call that is past it, given its value, and a word of the fix.
PAST = {
    "COVARIATES": (lambda most: history(most + 1), "Screen"),
    "FEATURES": (
        lambda most: ph.fit(
            history(0, 1000, **{f"c{j}": labels(11, 1000) for j in range(most // 10 + 1)})
        ),
        "merge levels",
    ),
    "CATEGORY_LEVELS": (lambda most: history(0, most + 1, c=labels(most + 1, most + 1)), "group"),
    "STATES": (lambda most: moves([(0, to + 1) for to in range(most)]), "Group"),
    "TRANSITIONS": (lambda most: moves([(i % 20, 20 + i // 20) for i in range(most + 1)]), "Group"),
    "SIEVE_DIMENSION": (lambda _: erm(ph.PiecewisePolynomial((10, 10), 0)), "Lower"),
    "COUPLED_SIEVE_DIMENSION": (lambda _: erm(ph.Spline((7, 6))), "Lower"),
    "MOMENTS": (lambda _: erm(ph.PiecewisePolynomial((2, 2, 2, 1, 0), 3)), "lower"),
    "SIEVE_AXES": (lambda most: erm(ph.PiecewisePolynomial((0,) * (most + 1), 0)), "fewer"),
    "NET_SIZE": (
        lambda most: ph.fit(history(), dictionary=[ph.SingleIndex(net=1.9 / most)]),
        "larger step",
    ),
    "SPLITS": (lambda most: ph.fit(history(), splits=most + 1), "fewer"),
    "CANDIDATE_EVENTS": (lambda most: ph.simulate(1.0, 10, bound=most + 1), "Lower"),
    "EAGER_RESULT_ROWS": (lambda most: predict(most // 1000 + 1, 1000), "lazy"),
    "MODEL_FILE_BYTES": (lambda most: load(most + 1), "smaller dictionary"),
}


@pytest.mark.parametrize("name", [name for name in vars(limits) if name.isupper()])
def test_a_call_past_a_limit_is_refused_before_it_takes_memory(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (call, fix), most = PAST[name], getattr(limits, name)
    kind = ph.StorageError if name == "MODEL_FILE_BYTES" else ph.LimitError
    tracemalloc.start()
    try:
        with pytest.raises(kind, match=f"{most:,}.*{fix}"):
            call(most)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
