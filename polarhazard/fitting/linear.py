"""The Cox and Aalen models of Remark 6: members of the dictionary, and models of their own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, ClassVar, Literal

import numpy as np
import polars as pl

from polarhazard.aggregation import Aggregate
from polarhazard.arrays import Floats
from polarhazard.errors import DataError
from polarhazard.execution import Node, OptionalClient, constant, run, task
from polarhazard.families import Candidate, Training
from polarhazard.families.regressed import Regressed
from polarhazard.families.training import linear_blocks
from polarhazard.features import Encoder, Factor, Feature
from polarhazard.fitting import passes
from polarhazard.fitting.checks import check_history
from polarhazard.fitting.climb import Climb, Derivatives
from polarhazard.fitting.linear_baseline import add_baseline_point_masses
from polarhazard.fitting.partial import fine_edges, with_free_baselines
from polarhazard.fitting.point_masses import widen_instants
from polarhazard.fitting.process import Process
from polarhazard.fitting.report import (
    add_first_event_model,
    by_transition,
    feature_names,
    jackknife,
)
from polarhazard.fitting.sampling import Preview, Reader, preview_graph
from polarhazard.fitting.sandwich import variances_graph
from polarhazard.fitting.undetermined import undetermined
from polarhazard.history import EventHistory
from polarhazard.history.rows import Rows
from polarhazard.history.wording import listed, warn
from polarhazard.model import Model
from polarhazard.moments import Batch, DenseWeights, total_loss
from polarhazard.regression import Block, Layout, Likelihood, Prior, Regression, regress

_UNSHRUNK = Prior(free=frozenset({"linear"}))
_MOST_STEPS = 40
# The scores of fewer individuals than this understate a variance: one alone has a score of 0.
_FEW_INDIVIDUALS = 20
# Predictions follow a covariate for this many of its scales, which keeps their squares finite.
_REACH = 1e30


@dataclass(frozen=True)
class _Linear:
    link: ClassVar[Literal["log", "identity"]]

    def fit(
        self, history: EventHistory, *, client: OptionalClient = None, progress: bool | None = None
    ) -> Model:
        """This one model on all the rows, with unshrunk ``coefficients`` and standard errors.

        A category's coefficients are against its reference level: an Enum's first level in use,
        else the level with most exposure. A missing value takes a weighted median, and an indicator
        of its own. Where events recur or weights are unequal, the errors are the sandwich of the
        individuals' scores. Effects stay linear beyond the covariates' ranges.

        Warns
        -----
        PolarHazardWarning
            If covariates are collinear, or a coefficient's estimate is infinite.
        """
        check_history(history)
        client = client or history.client
        model = self._fit_intensities(history.split_frequencies(), client, progress)

        def fit_first_events(first_events: EventHistory) -> Model:
            # The caller has been warned about the covariates once already.
            return self._fit_intensities(
                first_events.split_frequencies(), client, progress, quiet=True
            )

        return add_first_event_model(model, history, fit_first_events)

    def _fit_intensities(
        self,
        history: EventHistory,
        client: OptionalClient,
        progress: bool | None,
        *,
        quiet: bool = False,
    ) -> Model:
        compute = partial(run, client=client, progress=progress)
        processes = [
            replace(
                process, recording=widen_instants(history.recordings[process.state], history.totals)
            )
            for process in Process.all_of(history)
        ]
        preview, _, is_sampled = preview_graph(
            history, client, 0, processes, adapt=True, fences=False
        )
        reader, fits, recurs, grids = compute(task(_on_sample, preview, self.link, name="regress"))

        fits, sums, is_settled = _on_all_rows(history, client, compute, reader, fits, is_sampled)
        fits = [replace(fit, curvature=own.curvature) for fit, own in zip(fits, sums, strict=True)]
        if not quiet:
            _warn_of_doubts(reader, fits, sums, is_settled)
        fits = with_free_baselines(history, client, compute, reader, fits, grids)

        needy = {
            transition: fit
            for transition, fit in enumerate(fits)
            if fit.layout.effects and (recurs[transition] or sums[transition].odd_weights)
        }
        robust = compute(variances_graph(history, client, reader, needy)) if needy else {}
        individuals = [history.totals.state_individuals[own.state] for own in reader.processes]
        errors = [
            _errors(fit, sums[at].gradient_variance, robust.get(at), individuals[at])
            for at, fit in enumerate(fits)
        ]
        model = _model(reader, fits, sums, errors, type(self).__name__, history.totals.total_weight)
        return add_baseline_point_masses(model, history, client, compute, reader, fits)


@dataclass(frozen=True)
class Cox(_Linear):
    """Proportional hazards, α(t, x) = α₀(t) exp(vᵀx), with a smooth baseline.

    In a dictionary it gives a member that shrinks each coefficient by as much as the data ask and,
    unless the table is large enough to be sampled, a ridge fit.

    Examples
    --------
    >>> import numpy as np
    >>> import polarhazard as ph
    >>> table = ph.simulate(lambda t, x: np.exp(x[:, 0]), 200_000, bound=3)
    >>> history = ph.EventHistory(table, stop="stop", event="event", covariates=["x0"])
    >>> round(ph.Cox().fit(history).coefficients["coefficient"].item(), 1)
    1.0
    """

    link = "log"

    def propose(self, training: Training) -> list[Candidate]:
        fits = {"sparse": regress(training.pilot.layout, Prior(), training.batch, training.pilot)}
        if training.share == 1:
            fits["ridge"] = training.pilot
        return [Regressed.of(name, fit, training) for name, fit in fits.items()]


@dataclass(frozen=True)
class Aalen(_Linear):
    """Additive hazards, α(t, x) = α₀(t) + vᵀx, with a smooth baseline, by least squares.

    Coefficients are excess rates in the history's time unit. Where the sum is negative it is 0.

    Examples
    --------
    >>> import polarhazard as ph
    >>> table = ph.simulate(lambda t, x: 1 + x[:, 0], 50_000, bound=2)
    >>> history = ph.EventHistory(table, stop="stop", event="event", covariates=["x0"])
    >>> round(ph.Aalen().fit(history).coefficients["coefficient"].item(), 1)
    1.0
    """

    link = "identity"

    def propose(self, training: Training) -> list[Candidate]:
        layout = Layout(training.margins.timeline, "identity", linear_blocks(training.features))
        batch = training.batch.weighted(training.batch.weighting.in_time())
        fit = regress(layout, Prior(), batch)
        return [Regressed.of("sparse", fit, training, weighting=batch.weighting)]


def _on_sample(
    preview: Preview, link: Literal["log", "identity"]
) -> tuple[Reader, list[Regression], list[bool], dict[int, Floats]]:
    """For each transition, the sample's fit and whether anyone in it has the event twice.

    Beside them, fine cells for the transitions that have effects and rows which begin late.
    """
    encoder, fits, recurs, grids = preview.reader.encoder, [], [], {}
    blocks = [Block("linear", (Factor("linear", at),)) for at in _against_first_levels(encoder)]
    for rows, margins, sampling in zip(
        preview.samples, preview.margins, preview.samplings, strict=True
    ):
        if not (rows.event_weight.any() and rows.exposure > 0):
            raise DataError("A transition has no event or no time at risk. Use ph.fit instead.")
        batch = Batch(rows, encoder.features(rows.x))
        # A sample may miss a rare level's events or its exposure, so its fit is a ridge fit.
        prior = _UNSHRUNK if sampling.exposure_share == 1 else Prior(pooled=_UNSHRUNK.free)
        layout = Layout(margins.timeline, link, blocks)
        fits.append(replace(regress(layout, prior, batch, tolerance=1e-6), prior=_UNSHRUNK))
        recurs.append(bool((np.diff(rows.key[batch.events]) == 0).any()))
        recording = sampling.process.recording
        if blocks and (len(batch.late) or (recording and len(recording.cells))):
            grids[sampling.process.transition] = fine_edges(margins)
    return preview.reader, fits, recurs, grids


def _on_all_rows(
    history: EventHistory,
    client: OptionalClient,
    compute: Callable[[Node], Any],
    reader: Reader,
    fits: list[Regression],
    is_sampled: bool,
) -> tuple[list[Regression], list[Derivatives], bool]:
    """The fits after Newton's steps on all rows, their derivatives, and whether they settled."""
    # What stopped the search on a sample may not stop it on all the rows.
    starts = (replace(fit, is_stuck=fit.is_stuck and not is_sampled) for fit in fits)
    climbs = [Climb(fit, own.events) for fit, own in zip(starts, reader.processes, strict=True)]
    for steps in range(_MOST_STEPS + 1):
        fits = [climb.fit for climb in climbs]
        shared = constant(reader, "reader"), _derivatives, constant(fits, "regressions")
        totals = compute(passes.sum_over(history, client, *shared, name="derivatives"))
        sums = [Derivatives(*own) for own in totals]
        settled = list(map(Climb.is_settled, climbs, sums, strict=True))
        if steps >= is_sampled and all(fit.is_stuck for fit in compress(fits, np.invert(settled))):
            break
        climbs = [one.stepped(own, reader.encoder) for one, own in zip(climbs, sums, strict=True)]
    return fits, sums, all(settled)


def _against_first_levels(encoder: Encoder) -> list[int]:
    return [at for at, f in enumerate(encoder.columns) if (f.role, f.level) != ("level", 0)]


def _derivatives(rows: Rows, reader: Reader, fits: Sequence[Regression]) -> list[Derivatives]:
    sums = []
    for transition, fit in enumerate(fits):
        batch = reader.batch(rows, transition)
        likelihood = Likelihood(fit.layout, batch)
        value, gradient, mass = likelihood.evaluate(fit.theta)
        curvature = variance = likelihood.curvature(mass)
        if fit.layout.link == "identity":
            mean = likelihood.mean(fit.theta)
            variance = likelihood.curvature(
                replace(mean, matrix=DenseWeights(np.maximum(mean.matrix.dense, 0)))
            )
        loss, process = total_loss(fit.intensity(), batch), reader.processes[transition]
        # Equal weights are all scaled to 1.
        unit_weights = 1 if rows.frequency is None else rows.frequency
        is_odd = np.abs(rows.event_weight * process.weight_scale - unit_weights) > 1e-6
        odd_weights = int(np.count_nonzero(is_odd & (rows.state == process.state)))
        sums.append(Derivatives(value, gradient, curvature, variance, loss, odd_weights))
    return sums


def _warn_of_doubts(
    reader: Reader, fits: Sequence[Regression], sums: Sequence[Derivatives], is_settled: bool
) -> None:
    flags = [undetermined(fit, own.gradient) for fit, own in zip(fits, sums, strict=True)]
    positions = compress(_against_first_levels(reader.encoder), np.any(flags, axis=0))
    features = (reader.encoder.name(reader.schema, position) for position in positions)
    if names := [name if level is None else f"{name}: {level}" for name, level in features]:
        warn(
            f"The data do not determine the coefficients of {listed(names)}, so their values and "
            "errors are arbitrary. Such covariates are collinear, or mark rows that have no event. "
            "Leave one out, or merge levels."
        )
    elif not is_settled:
        warn("Newton's method did not settle. A covariate may tell events from the rest exactly.")


def _errors(
    fit: Regression, gradient_variance: Floats, robust: Floats | None, individuals: int
) -> Floats:
    """The effects' standard errors: the model's own, unless there are ``robust`` variances."""
    inverse = fit.covariance[len(fit.layout.baseline) :]
    variances = (inverse @ gradient_variance * inverse).sum(axis=1)
    if robust is not None:
        variances = np.maximum(robust, variances) if individuals < _FEW_INDIVIDUALS else robust
    return np.sqrt(np.maximum(variances + inverse**2 @ fit.precisions, 0))


def _unclamped(feature: Feature) -> Feature:
    if feature.role != "value":
        return feature
    reach = min(_REACH * feature.scale, 1e300)
    extent = feature.extent[0] - reach, feature.extent[1] + reach
    return replace(feature, extent=extent, fence=extent)


def _model(
    reader: Reader,
    fits: Sequence[Regression],
    sums: Sequence[Derivatives],
    errors: Sequence[Floats],
    family: str,
    n: float,
) -> Model:
    schema, encoder = reader.schema, Encoder(tuple(map(_unclamped, reader.encoder.columns)))
    positions = _against_first_levels(encoder)
    scales = np.array([encoder.columns[position].scale for position in positions])
    aggregates, tables = [], []
    for fit, own, error in zip(fits, sums, errors, strict=True):
        units = scales * (schema.span if fit.layout.link == "identity" else 1)
        tables.append(
            feature_names(schema, encoder, positions).with_columns(
                coefficient=pl.Series(fit.theta[len(fit.layout.baseline) :] / units),
                std_error=pl.Series(error / units),
            )
        )
        only = (family, Regressed("unshrunk", fit, encoder, None).solve(own.loss))
        aggregates.append([Aggregate.of([only], 1.0)])
    coefficients = by_transition(schema, tables)
    reader = replace(reader, encoder=encoder)
    return jackknife(reader, aggregates, 1 / (schema.span * n), coefficients=coefficients)
