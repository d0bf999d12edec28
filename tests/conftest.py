"""Fixtures for the public data sets, which live outside the repository."""

import json
import os
from pathlib import Path

import polars as pl
import pytest

SHARED = Path(os.environ.get("POLARHAZARD_SHARED", Path(__file__).parents[2] / "shared"))


@pytest.fixture(scope="session")
def data_folder():
    if not (SHARED / "data").is_dir():
        pytest.skip(f"no data sets in {SHARED}: set POLARHAZARD_SHARED")
    return SHARED / "data"


@pytest.fixture(scope="session")
def raw(data_folder):
    """A function from a data set's name to its table."""
    return lambda name: pl.read_csv(
        data_folder / "raw" / f"{name}.csv", infer_schema_length=None, try_parse_dates=True
    )


@pytest.fixture(scope="session")
def reference(data_folder):
    """Values computed with R's survival package."""
    return json.loads((data_folder / "reference.json").read_text())
