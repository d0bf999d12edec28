"""Seeded tables of every kind, and the checks that the tests of fitting share."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest

import polarhazard as ph
from polarhazard.fitting.options import DEFAULT_DICTIONARY

# Those of the default dictionary, with no screen to leave one empty.
FAMILIES = tuple(type(family)() for family in DEFAULT_DICTIONARY)


@dataclass(frozen=True)
class Example:
    table: pl.DataFrame
    roles: dict

    def history(self, **roles):
        return ph.EventHistory(self.table, **self.roles | roles)

    def with_columns(self, *columns, **named):
        return replace(self, table=self.table.with_columns(*columns, **named))

    def with_roles(self, **roles):
        return replace(self, roles=self.roles | roles)


def true_rate(table):
    """The rate of ``survival``, which is constant in time."""
    return np.exp(1.5 * table["x"].to_numpy() - table["z"].to_numpy())


def survival(n=400, seed=0):
    rng = np.random.default_rng(seed)
    table = pl.DataFrame({"id": np.arange(n), "x": rng.random(n), "z": rng.random(n)})
    event, censoring = rng.exponential(1 / true_rate(table)), rng.uniform(0.2, 2, n)
    table = table.with_columns(
        start=0.0, stop=np.minimum(event, censoring), event=event <= censoring, w=1.0
    )
    roles = {name: name for name in ("id", "start", "stop", "event")}
    return Example(table, roles | {"covariates": ["x", "z"]})


def delayed(n=400, seed=0):
    entry = pl.Series(np.random.default_rng(seed + 1).uniform(-0.5, 1, n).clip(0))
    return survival(n, seed).with_columns(start=entry, stop=pl.col("stop") + entry)


def weighted(n=400, seed=0):
    rng = np.random.default_rng(seed + 2)
    example = delayed(n, seed).with_columns(w=rng.uniform(0.5, 2, n), y=rng.uniform(0.7, 1, n))
    return example.with_roles(weight="w", exposure="y")


def tied(n=400, seed=0):
    return survival(n, seed).with_columns(stop=(pl.col("stop") * 12).ceil() / 12)


def untidy(n=400, seed=0):
    """With a category, a flag, a count and missing values."""
    rng = np.random.default_rng(seed + 3)
    example = survival(n, seed).with_columns(
        z=pl.when(pl.Series(rng.random(n) > 0.2)).then("z"),
        wood=pl.when(pl.Series(rng.random(n) > 0.1)).then(
            pl.Series(rng.choice(["oak", "ash", "elm"], n))
        ),
        flag=rng.random(n) < 0.3,
        count=rng.poisson(1.5, n),
    )
    return example.with_roles(covariates=["x", "z", "wood", "flag", "count"])


def bare(n=400, seed=0):
    return survival(n, seed).with_roles(covariates=[])


def recurrent(n=200, seed=0):
    """Three spells each, with a covariate that changes between them."""
    spells = survival(3 * n, seed).with_columns(id=pl.col("id") // 3)
    return _end_to_end(spells)


def competing(n=400, seed=0):
    cause = pl.Series(np.random.default_rng(seed + 4).choice(["worn", "broken"], n))
    example = survival(n, seed).with_columns(event=pl.when("event").then(cause))
    return example.with_roles(censored=[None])


def multi_state(n=250, seed=0):
    """Up, down and up again, for as long as each spell ends in a change."""
    spells = recurrent(n, seed)
    goes_on = pl.col("event").shift(fill_value=True).cast(pl.Int8).cum_min().over("id") == 1
    is_up = pl.int_range(pl.len()).over("id") % 2 == 0
    table = spells.table.filter(goes_on).with_columns(
        state=pl.when(is_up).then(pl.lit("up")).otherwise(pl.lit("down")),
        event=pl.when("event").then(pl.when(is_up).then(pl.lit("down")).otherwise(pl.lit("up"))),
    )
    return Example(table, spells.roles | {"state": "state", "censored": [None]})


def _end_to_end(spells):
    ended = spells.with_columns(stop=pl.col("stop").cum_sum().over("id"))
    return ended.with_columns(start=pl.col("stop").shift(fill_value=0).over("id"))


KINDS = {
    make.__name__: make
    for make in (survival, delayed, weighted, tied, untidy, bare, recurrent, competing, multi_state)
}


def hazards(model, table, points=23):
    """The hazards of the first rows, at times that lie on no knot."""
    low, high = model.schema.window
    times = low + (high - low) * (np.arange(points) + np.pi / 10) / points
    return model.hazard(table.head(40), times)["hazard"].to_numpy()


def assert_valid(model, table):
    """Finite hazards from 0 up, survival that falls from 1, and weights that sum to 1."""
    new, times = table.head(25), np.linspace(*model.schema.window, 12)
    hazard = model.hazard(new, times)["hazard"].to_numpy()
    assert np.isfinite(hazard).all()
    assert (hazard >= 0).all()
    initial = model.schema.states[model.schema.transitions[0][0]]
    curves = model.survival(new, times, initial=initial)["survival"].to_numpy().reshape(-1, 12)
    has_initial_mass = model.schema.window[0] in model.point_masses["time"]
    assert has_initial_mass or curves[:, 0] == pytest.approx(1)
    assert ((curves >= 0) & (curves <= 1)).all()
    assert (np.diff(curves) <= 1e-12).all()
    assert model.members["weight"].sum() == pytest.approx(len(model.schema.transitions))
    assert model.members["risk"].is_finite().all()


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6 * np.mean(expected))


@pytest.mark.parametrize(
    ("make", "kind"),
    [(recurrent, "recurrent"), (competing, "competing_risks"), (multi_state, "multi_state")],
)
def test_the_examples_are_of_their_kind(make, kind):
    assert make().history().schema.kind == kind
