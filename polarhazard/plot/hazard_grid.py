"""The numbers behind a map of the hazard."""

import numpy as np
import polars as pl

from polarhazard.arrays import Floats
from polarhazard.errors import OptionError
from polarhazard.features import Predictor
from polarhazard.history import as_frame
from polarhazard.history.covariates import encode
from polarhazard.history.schema import Label
from polarhazard.model import Model
from polarhazard.model.arguments import Table
from polarhazard.model.empty_rows import without_empty_rows
from polarhazard.model.labels import transition_labels, transition_position
from polarhazard.plot.frames import checked

_GRID_POINTS, _INDEX_GROUPS, _MOST_ROWS = 60, 30, 500


def hazard_grid(
    model: Model, new: Table, covariate: str | None, transition: tuple[Label, Label] | None
) -> tuple[Floats, pl.Series, Floats]:
    """Times, values of the covariate or else the index, and the mean hazards: (values, times)."""
    at, schema = transition_position(model.schema, transition), model.schema
    labels = transition_labels(schema)
    only = (
        pl.lit(True)
        if labels is None
        else pl.all_horizontal(pl.col(name) == labels[name][at] for name in labels.columns)
    )
    edges = np.linspace(*schema.window, _GRID_POINTS + 1)
    times = (edges[1:] + edges[:-1]) / 2
    if covariate is None:
        rows = _sample(new, _MOST_ROWS * _INDEX_GROUPS)
        heights, means = _by_index(model, rows, times, only)
    else:
        rows = _sample(new, _MOST_ROWS)
        effect = model.partial_effect(rows, times, covariate=covariate, of="hazard").filter(only)
        heights = effect.to_series()[:: len(times)]
        means = effect["hazard"].to_numpy().reshape(-1, len(times))
    return times, heights, means


def _sample(new: Table, size: int) -> pl.DataFrame:
    frame = without_empty_rows(as_frame(new).lazy())
    height = frame.select(pl.len()).collect().item()
    return checked(frame.gather_every(max(1, -(-height // size))))


def _by_index(
    model: Model, rows: pl.DataFrame, times: Floats, only: pl.Expr
) -> tuple[pl.Series, Floats]:
    """The mean index and the mean hazards, in groups of rows of equal size."""
    if model.directions is None or (direction := model.directions.filter(only)).is_empty():
        raise OptionError("The model has no single-index member. Name a covariate= to draw over.")
    features = model.encoder.features(encode(model.schema, rows, quiet=True)[0])
    index = Predictor.of("raw", dict(enumerate(direction["coefficient"])))(features)
    cuts = np.unique(np.quantile(index, np.linspace(0, 1, _INDEX_GROUPS + 1)[:-1]))
    group = np.unique(np.searchsorted(cuts, index, side="right"), return_inverse=True)[1]
    name = max(rows.columns, key=len) + " index"
    grouped = rows.with_columns(pl.Series(name, group))
    means = model.average(grouped, times, of="hazard", by=name).filter(only)["hazard"]
    centres = np.bincount(group, index) / np.bincount(group)
    return pl.Series(centres), means.to_numpy().reshape(-1, len(times))
