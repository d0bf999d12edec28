"""The recipe in docs/paper.md is the paper's procedure, step by step."""

import re
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from model_examples import is_in_first_half
from numpy.testing import assert_allclose
from scipy.special import softmax

import polarhazard as ph

PAGE = Path(__file__).parents[1] / "docs" / "paper.md"
TIMES = np.linspace(0, 1, 9)


@pytest.fixture(scope="module")
def recipe():
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1], names)
    return SimpleNamespace(**names)


def collection(n, axes):
    return list(product([m for m in range(20) if 2 ** (m * axes) <= n], repeat=axes))


def halves(history):
    """The training and learning samples of the first split."""
    return history.subset(lambda keys: ~is_in_first_half(keys)), history.subset(is_in_first_half)


def hazards(model, table):
    return model.hazard(table, TIMES)["hazard"].to_numpy()


def test_the_dictionary_is_the_collection_and_the_collection_along_each_direction(recipe):
    members = recipe.model.members
    assert members["split"].unique().to_list() == [0]
    tensor = [str(recipe.sieve.at(levels)) for levels in collection(recipe.n, 3)]
    assert members.filter(family="Tensor")["sieve"].to_list() == tensor
    links = [str(recipe.sieve.at(levels)) for levels in collection(recipe.n, 2)]
    along = members.filter(family="SingleIndex").group_by("direction").agg("sieve")
    assert along["sieve"].to_list() == [links] * along.height


def test_the_directions_are_a_net_of_the_half_sphere(recipe):
    net = np.array(recipe.model.members["direction"].drop_nulls().unique().to_list())
    assert_allclose(np.linalg.norm(net, axis=1), 1)
    assert (net[:, -1] >= 0).all()
    ranges = [recipe.table[name].max() - recipe.table[name].min() for name in ("x0", "x1")]
    net = net * ranges / np.linalg.norm(net * ranges, axis=1, keepdims=True)
    angles = np.linspace(0, np.pi, 5000)
    cosines = np.abs(net @ [np.cos(angles), np.sin(angles)]).max(axis=0)
    step = (recipe.n * np.log(recipe.n)) ** -0.5
    assert step / 2 < np.sqrt(2 - 2 * cosines.min()) <= step


def test_the_weights_are_equation_35(recipe):
    members = recipe.model.members.with_columns(
        expected=softmax(-recipe.n * recipe.model.members["risk"].to_numpy() / recipe.T)
    )
    kept = members.filter(pl.col("weight") > 0)
    assert kept["expected"].sum() > 0.99
    assert_allclose(kept["weight"], kept["expected"] / kept["expected"].sum(), rtol=1e-8)


def test_the_estimate_is_bounded_and_finds_the_index(recipe):
    values = hazards(recipe.model, recipe.table)
    assert -1e-8 <= values.min() <= values.max() <= recipe.b + 1e-8
    assert recipe.model.directions["coefficient"].to_numpy() @ [0.6, 0.8] > 0.95


@pytest.mark.parametrize(
    "kind",
    [
        ph.PiecewisePolynomial(degree=0, knots="uniform"),
        ph.PiecewisePolynomial(degree=1, knots="uniform"),
        ph.Wavelet(vanishing_moments=1),
    ],
    ids=str,
)
def test_definition_2_is_erm_on_one_half_and_aggregation_on_the_other(kind):
    n, b, temperature = 200, 3.0, 20.0
    table = ph.simulate(lambda t, x: 0.5 + 2 * t * x[:, 0], 2 * n, bound=b, seed=3)
    history = ph.EventHistory(table, stop="stop", event="event", covariates=["x0"], window=(0, 1))
    dictionary = [ph.Tensor(kind, collection="paper")]
    model = ph.fit(history, dictionary=dictionary, splits=1, bound=b, temperature=temperature)

    training, learning = halves(history)
    minimisers = [ph.erm(training, kind.at(levels), bound=b) for levels in collection(n, 2)]
    by_steps = ph.aggregate(minimisers, learning, temperature=temperature)
    assert_allclose(model.members["weight"], by_steps.members["weight"], atol=1e-6)
    assert_allclose(hazards(model, table), hazards(by_steps, table), atol=1e-6)
