"""The empirical risk minimiser over one sieve: Definition 1."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from polarhazard.aggregation import Aggregate
from polarhazard.errors import OptionError
from polarhazard.execution import OptionalClient, run, task
from polarhazard.families.projection import Projection, lay_axes, refuse_if_too_large
from polarhazard.families.tensor import covariate_axes
from polarhazard.fitting import passes
from polarhazard.fitting.checks import check_history, scaled
from polarhazard.fitting.process import Process
from polarhazard.fitting.report import add_first_event_model, jackknife
from polarhazard.fitting.sampling import Preview, Reader, preview_graph
from polarhazard.history import EventHistory
from polarhazard.history.rows import Rows
from polarhazard.model import Model
from polarhazard.moments import grid_moments
from polarhazard.sieves import Moments, Sieve


def erm(
    history: EventHistory,
    sieve: Sieve,
    *,
    bound: float | None = None,
    client: OptionalClient = None,
    progress: bool | None = None,
) -> Model:
    """The function in one sieve that has the least empirical risk (7) on all the rows.

    Nothing is shrunk unless the sieve has a penalty, and tied times stay where they are. A cell
    with no exposure takes the product of the marginal rates. A category's axis is the position of
    its level, and a missing number takes a weighted median.

    Parameters
    ----------
    sieve
        With a level for time and one for each covariate.
    bound
        Values lie in [0, ``bound``]. None sets no upper bound.

    Examples
    --------
    >>> import polars as pl
    >>> import polarhazard as ph
    >>> table = pl.DataFrame({"time": [1, 3, 4], "died": [1, 1, 0]})
    >>> history = ph.EventHistory(table, stop="time", event="died", covariates=[])
    >>> model = ph.erm(history, ph.PiecewisePolynomial((1,), 0, knots="uniform"))
    >>> model.hazard(table.head(1), [1, 3])["hazard"].round(4).to_list()
    [0.2, 0.3333]
    """
    check_history(history)
    axes = 1 + len(history.schema.covariates)
    if not isinstance(sieve, Sieve) or len(sieve.levels or ()) != axes:
        raise OptionError(
            f"This history needs a sieve with {axes} levels, one for time and one for each "
            f"covariate, such as ph.PiecewisePolynomial({(1,) * axes}, 1), not {sieve}."
        )
    shapes = [(sieve.moment_level(level), degree) for level, degree in sieve.shape()]
    refuse_if_too_large(shapes, [sieve])
    highest = scaled("bound", bound, history.schema.span) or np.inf

    client = client or history.client
    preview, reader, _ = preview_graph(history, client, 0, Process.all_of(history), adapt=False)
    grids = task(_grids, preview, sieve, shapes, highest, name="grids")
    moments = passes.sum_over(history, client, reader, _moments, grids, name="moments")
    model = task(_model, reader, grids, moments, history.totals.total_weight, name="erm")
    fit_first_events = partial(erm, sieve=sieve, bound=bound, client=client, progress=progress)
    return add_first_event_model(
        run(model, client=client, progress=progress), history, fit_first_events
    )


def _grids(
    preview: Preview, sieve: Sieve, shapes: Sequence[tuple[int, int]], bound: float
) -> list[Projection]:
    coordinates, ends = covariate_axes(preview.reader.schema, preview.reader.encoder)
    grids = (lay_axes(m, coordinates, ends, shapes, [sieve], np.empty(0)) for m in preview.margins)
    return [Projection(tuple(coordinates), axes, (sieve,), bound, is_alone=True) for axes in grids]


def _moments(rows: Rows, reader: Reader, grids: Sequence[Projection]) -> list[Moments]:
    return [
        grid_moments([reader.batch(rows, transition)], grid.coordinates, grid.axes)[0]
        for transition, grid in enumerate(grids)
    ]


def _model(
    reader: Reader, grids: Sequence[Projection], moments: Sequence[Moments], n: float
) -> Model:
    aggregates = [
        [Aggregate.of([("Tensor", grid.solve([own, own]))], 1.0)]
        for grid, own in zip(grids, moments, strict=True)
    ]
    return jackknife(reader, aggregates, 1 / (reader.schema.span * n))
