"""The default fit depends on the individuals' histories, not on how the table spells them."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from model_examples import is_in_first_half
from test_fit_examples import KINDS, Example, assert_same, hazards, survival, untidy

import polarhazard as ph

NAMES = ["weighted", "tied", "untidy", "recurrent", "multi_state"]


def fitted(history, **options):
    return ph.fit(history, splits=2, **options)


@cache
def original(name):
    example = untidy(70_000) if name == "large" else KINDS[name]()
    return example, hazards(fitted(example.history()), example.table)


def cut(example):
    """Every second row becomes two."""
    table = example.table
    share = np.random.default_rng(5).uniform(0.1, 0.9, table.height)
    table = table.with_columns(at=pl.col("start") + (pl.col("stop") - pl.col("start")) * share)
    whole, halved = table.gather_every(2), table.gather_every(2, 1)
    nothing = pl.lit(None if "censored" in example.roles else False, table.schema["event"])
    parts = [whole, halved.with_columns(stop="at", event=nothing), halved.with_columns(start="at")]
    return replace(example, table=pl.concat(parts))


def shuffled(example):
    return replace(example, table=example.table.sample(fraction=1, shuffle=True, seed=1))


def in_unit(example, factor):
    return example.with_columns(pl.col("start", "stop") * factor)


def in_files(example, folder):
    """The history from five Parquet files, among which each individual's rows are scattered."""
    table = shuffled(example).table
    for part in range(5):
        table.gather_every(5, part).write_parquet(folder / f"{part}.parquet")
    rows = table.height // 7
    return ph.EventHistory(folder / "*.parquet", partition_rows=rows, **example.roles)


@pytest.mark.parametrize("name", NAMES)
def test_cutting_rows(name):
    example, expected = original(name)
    assert_same(hazards(fitted(cut(example).history()), example.table), expected)


@pytest.mark.parametrize(
    ("name", "factor"), list(zip(NAMES, [365.25, 30.4375, 1e-9, 1e9, 1 / 7], strict=True))
)
def test_the_unit_of_time(name, factor):
    example, expected = original(name)
    model = fitted(in_unit(example, factor).history())
    assert_same(hazards(model, example.table) * factor, expected)


@pytest.mark.parametrize("name", NAMES)
def test_shuffling_and_repartitioning(name):
    example, expected = original(name)
    model = fitted(shuffled(example).history(partition_rows=150))
    assert_same(hazards(model, example.table), expected)


@pytest.mark.parametrize("name", ["untidy", "multi_state"])
def test_parquet_files(name, tmp_path):
    example, expected = original(name)
    assert_same(hazards(fitted(in_files(example, tmp_path)), example.table), expected)


@pytest.mark.parametrize(
    ("name", "factor"), list(zip(NAMES, [1e-6, 3, 0.1, 1e7, 1 / 3], strict=True))
)
def test_rescaling_the_weights(name, factor):
    example, expected = original(name)
    model = fitted(
        example.with_columns(pl.col("w") * factor).history(weight="w", weight_kind="sampling")
    )
    assert_same(hazards(model, example.table), expected)


def test_the_units_of_covariates():
    example, expected = original("untidy")
    moved = example.with_columns(pl.col("x") * 1e6 + 3e6, pl.col("z") * 1e-7)
    assert_same(hazards(fitted(moved.history()), moved.table), expected)


def test_the_origin_of_time():
    example, expected = original("tied")
    model = fitted(example.with_columns(pl.col("start", "stop") + 50).history())
    assert_same(hazards(model, example.table), expected)


def test_all_at_once_above_the_sampling_cap(tmp_path):
    example, expected = original("large")
    changed = (
        in_unit(cut(example), 365.25)
        .with_columns(w=0.3)
        .with_roles(weight="w", weight_kind="sampling")
    )
    model = fitted(in_files(changed, tmp_path))
    assert_same(hazards(model, example.table) * 365.25, expected)


def test_another_seed_is_another_fit():
    example, expected = original("tied")
    assert not np.allclose(hazards(fitted(example.history(), seed=1), example.table), expected)


@pytest.mark.parametrize("knots", ["uniform", "quantile"])
@pytest.mark.parametrize("kind", [ph.PiecewisePolynomial, ph.Spline, ph.Wavelet])
def test_integer_weights_give_the_erm_of_repeated_rows(kind, knots):
    example = (
        survival()
        .with_roles(weight="w", weight_kind="sampling")
        .with_columns(w=1 + pl.col("id") % 3)
    )
    copies = example.table[np.repeat(np.arange(400), example.table["w"])]
    repeated = Example(copies, example.roles).history(id=None, weight=None, weight_kind=None)
    sieve = kind((2, 1, 0), 1, knots)
    # Where nobody is at risk the minimiser is not unique.
    models = (ph.erm(history, sieve) for history in (example.history(), repeated))
    found, expected = (m.hazard(example.table, "stop")["hazard"].to_numpy() for m in models)
    assert_same(found, expected)


def test_outcomes_of_the_learning_half_shape_no_member():
    """Pairing x and z otherwise there, with the same margins, changes only the risks."""
    example = survival(600).with_columns(pl.col("x", "z").round(1))
    table = example.table
    is_learning = pl.Series(is_in_first_half(np.arange(600, dtype=np.uint64)))
    # Scales and knots weigh each row by its outcome, so twins with one outcome trade values of z.
    training, learning = table.filter(~is_learning), table.filter(is_learning)
    free = np.flatnonzero(is_in_first_half(np.arange(600, 2000, dtype=np.uint64)))
    twins = learning.with_columns(id=600 + free[: learning.height])
    mirrored = twins.with_columns(x=1 - pl.col("x"), z=1 - pl.col("z"))
    crossed = [
        learning.with_columns(z=mirrored["z"]),
        mirrored.with_columns(z=learning["z"]),
    ]
    first, second = (
        ph.fit(replace(example, table=pl.concat([training, *rest])).history(), splits=1).members
        for rest in ([learning, mirrored], crossed)
    )
    shape = ["family", "sieve", "covariates"]
    assert first.select(shape).equals(second.select(shape))
    assert not np.allclose(first["risk"], second["risk"], rtol=1e-3)
    # The knots of an index or a score are its quantiles over both halves.
    has_own_knots = (pl.col("family") != "Tensor") & pl.col("sieve").str.starts_with("Spline")
    for column in (pl.col("dimension").filter(~has_own_knots), pl.col("direction").drop_nulls()):
        found, expected = (
            np.hstack(m.select(column).to_series().to_list()) for m in (first, second)
        )
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-9)
