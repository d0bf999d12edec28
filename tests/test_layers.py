"""Imports point one way."""

import ast
from pathlib import Path

import pytest

import polarhazard

PACKAGE = Path(polarhazard.__file__).parent
# From the top. Parts on one line stand side by side.
LAYERS = [
    "__init__",
    "plot sklearn",
    "metrics simulation",
    "fitting",
    "model",
    "aggregation",
    "families",
    "regression",
    "moments",
    "intensities",
    "sieves",
    "features",
    "history",
    "execution",
    "grids spool validation",
    "errors limits arrays",
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}


def imported(node):
    """The dotted names that are imported when the code runs."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


@pytest.fixture(scope="module")
def imports():
    """(part of the package, name imported) for every import."""
    return {
        (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), name)
        for path in PACKAGE.rglob("*.py")
        for name in imported(ast.parse(path.read_text(encoding="utf-8")))
    }


def users_of(imports, *libraries):
    return {part for part, name in imports if name.split(".")[0] in libraries}


def test_every_part_has_a_layer(imports):
    assert {part for part, _ in imports} <= set(DEPTH)


def test_imports_point_down(imports):
    own = {(part, name.split(".")[1]) for part, name in imports if name.startswith("polarhazard.")}
    assert not {
        (user, used) for user, used in own if user != used and DEPTH.get(used, 0) <= DEPTH[user]
    }


def test_only_execution_uses_dask(imports):
    assert users_of(imports, "dask", "distributed") == {"execution"}


def test_sieves_use_no_polars(imports):
    assert "sieves" not in users_of(imports, "polars")
