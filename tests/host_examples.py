"""Helpers for the tests of how calls interact with Dask and with the calling process."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import polars as pl

import polarhazard as ph

TIMEOUT_SECONDS = 120


def make_table():
    rng = np.random.default_rng(0)
    x = rng.random(300)
    return pl.DataFrame({"t": rng.exponential(np.exp(-x)), "e": rng.random(300) < 0.7, "x": x})


def make_history(source, client=None):
    return ph.EventHistory(
        source, stop="t", event="e", covariates=["x"], partition_rows=100, client=client
    )


def run_workflow(source, output_directory, client=None):
    """Load, fit, score and write predictions. Return two scores and the mean prediction."""
    history = make_history(source, client)
    model = ph.fit(history, dictionary=[ph.Cox()], splits=2)
    predictions = model.write_predictions(source, [0.5], output_directory, client=client)
    loss = ph.integrals(model, history).collect()["loss"].sum()
    return ph.metrics.concordance(model, history), loss, predictions.collect()["survival"].mean()


def run_script(directory, source, **variables):
    """Run ``source`` in a new interpreter, with the allocator's defaults and these variables."""
    path = directory / "script.py"
    path.write_text(textwrap.dedent(source))
    environment = {k: v for k, v in os.environ.items() if not k.startswith("MALLOC_")}
    return subprocess.run(
        [sys.executable, path],
        env=environment | variables,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
