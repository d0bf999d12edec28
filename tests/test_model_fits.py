"""Fitted models of each kind of history: valid curves, and the same ones in a new process."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import polarhazard as ph

TIMES = [0.25, 0.5, 0.75]
RELOAD = """
import sys, pathlib, polars as pl, polarhazard as ph
for path in pathlib.Path(sys.argv[1]).glob("*.ph"):
    new = pl.read_parquet(path.with_name("new.parquet"))
    ph.load(path).hazard(new, "time").write_parquet(path.with_suffix(".parquet"))
"""


def two_spells(n=400):
    """Each individual is followed to a first event, and then to a second."""
    rng = np.random.default_rng(0)
    age, arm = rng.uniform(0, 1, n), rng.choice(["a", "b", "c"], n)
    first, second = rng.exponential(np.exp(-age - (arm == "a")), (2, n)).cumsum(axis=0)
    people = pl.DataFrame({"id": range(n), "age": np.where(age < 0.1, np.nan, age), "arm": arm})
    spells = [
        people.with_columns(start=0.0, time=first, was=pl.lit("well"), to=pl.lit("ill")),
        people.with_columns(
            start=first,
            time=second,
            was=pl.lit("ill"),
            to=pl.Series(rng.choice(["well", "dead"], n)),
        ),
    ]
    return pl.concat(spells).with_columns(event=True, cause=pl.col("id") % 3)


@pytest.fixture(scope="module")
def models():
    def history(table, **roles):
        common = {"start": "start", "stop": "time", "id": "id", "window": (0, 2)}
        return ph.EventHistory(table, covariates=["age", "arm"], **common, **roles)

    both = two_spells()
    first = both.filter(start=0)
    survival = history(first, event="event")
    return {
        "survival": ph.fit(survival, intervals=True),
        "recurrent": ph.fit(history(both, event="event"), splits=1),
        "competing": ph.fit(history(first, event="cause", censored=0), splits=1),
        "states": ph.fit(history(both, event="to", state="was", censored=[None]), splits=1),
        "cox": ph.Cox().fit(survival),
        "aalen": ph.Aalen().fit(survival),
        "wavelet": ph.erm(survival, ph.Wavelet((2, 0, 0), 1)),
    }


def test_saved_models_predict_the_same_in_a_new_process(models, tmp_path):
    new = two_spells().head(30)
    new.write_parquet(tmp_path / "new.parquet")
    for name, model in models.items():
        model.save(tmp_path / f"{name}.ph")
        copy = ph.load(tmp_path / f"{name}.ph")
        assert_frame_equal(copy.members, model.members, check_exact=True)
        assert repr(copy) == repr(model)
    subprocess.run([sys.executable, "-c", RELOAD, tmp_path], check=True)
    for name, model in models.items():
        found = pl.read_parquet(tmp_path / f"{name}.parquet")
        assert_frame_equal(found, model.hazard(new, "time"), rel_tol=1e-13, abs_tol=1e-13)


@pytest.mark.parametrize("name", ["survival", "recurrent", "competing", "cox", "aalen", "wavelet"])
def test_the_questions_agree_with_each_other(models, name):
    model, new = models[name], two_spells().head(20)
    survival = model.survival(new, TIMES, given=0.1)["survival"]
    staying = model.state_probabilities(new, TIMES, given=0.1).filter(state="entry")
    assert_allclose(staying["probability"], survival, atol=1e-8)
    halfway = new.with_columns(model.median(new, given=0.1, extrapolate=True)["median"])
    assert_allclose(model.survival(halfway, "median", given=0.1, extrapolate=True)["survival"], 0.5)


def test_intervals_of_a_fit_surround_the_estimate(models):
    result = models["survival"].survival(two_spells().head(20), TIMES, level=0.95)
    assert (result["lower"] < result["survival"]).all()
    assert (result["survival"] < result["upper"]).all()
