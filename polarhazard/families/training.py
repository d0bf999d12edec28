"""What a family sees: the training rows of one split, and a first fit to them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.families.margins import Margins
from polarhazard.features import Factor, Feature, Features, Predictor
from polarhazard.features.predictor import LARGEST_LOG
from polarhazard.grids import hat_integrals, weighted_quantiles
from polarhazard.history.schema import Schema
from polarhazard.moments import Batch, Weighting
from polarhazard.regression import Block, Layout, Prior, Regression, regress

# A sieve's default bound, as a multiple of the highest rate that the pilot gives to an event.
_HEADROOM = 50.0


@dataclass(frozen=True, eq=False)
class Training:
    """The training rows of one transition and split, or a capped sample of their individuals.

    Attributes
    ----------
    batch
        The rows, in unit time, with the weighting of the risk.
    share
        The share of the training individuals that ``batch`` holds.
    individuals, events
        How many to expect in all the training rows. With case weights, the effective events.
    baseline
        A smooth fit with no covariates.
    pilot
        A ridge Cox regression.
    bound
        The user's bound on the intensity, in unit time.
    """

    schema: Schema
    batch: Batch
    margins: Margins
    share: float
    individuals: float
    events: float
    baseline: Regression
    pilot: Regression
    bound: float | None

    @classmethod
    def of(
        cls,
        schema: Schema,
        batch: Batch,
        margins: Margins,
        *,
        share: float,
        individuals: float,
        events: float,
        bound: float | None,
        weighted: bool,
    ) -> Training:
        baseline = regress(Layout(margins.timeline, "log", ()), Prior(), batch)
        layout = Layout(margins.timeline, "log", linear_blocks(batch.features))
        pilot = regress(layout, Prior(pooled=frozenset({"linear"})), batch, baseline)
        if weighted:
            batch = batch.weighted(
                _inverse_of(pilot, batch, margins.time_knots(4 if events > 400 else 3))
            )
        return cls(schema, batch, margins, share, individuals, events, baseline, pilot, bound)

    @property
    def features(self) -> Features:
        return self.batch.features

    @property
    def columns(self) -> tuple[Feature, ...]:
        return self.features.encoder.columns

    @property
    def is_trial(self) -> bool:
        """Whether the sample is so small a part that only the best candidates will go on."""
        return self.share < 0.34

    @property
    def sieve_bound(self) -> float:
        """The b of Definition 3."""
        if self.bound is not None:
            return self.bound
        values, scale = self.pilot.intensity().at_nodes(self.features)
        return _HEADROOM * float(values.max() * scale[self.batch.events].max())

    @cached_property
    def loss_variance(self) -> float:
        """The mean of ωα over the events, by the pilot: the variance of one event's loss."""
        batch, pilot = self.batch, self.pilot.intensity()
        values, scale = pilot.at_nodes(self.features)
        by_time = batch.weighting.by_time[batch.event_times(batch.weighting.edges)[0]]
        baseline = batch.node_events(pilot.edges).over_time(values[:, :1].T)[0]
        rates = baseline * (scale * batch.row_weights)[batch.events]
        return float(rates @ by_time / batch.rows.event_weight.sum())


def linear_blocks(features: Features) -> list[Block]:
    """One coefficient for each feature."""
    count = len(features.encoder.columns)
    return [Block("linear", (Factor("linear", position),)) for position in range(count)]


def _inverse_of(pilot: Regression, batch: Batch, knots: Floats) -> Weighting:
    """One over the pilot. Then every event's loss has about the same variance."""
    intensity = pilot.intensity()
    edges = np.unique(knots)
    rates = np.exp(intensity.baseline.clip(-LARGEST_LOG, LARGEST_LOG))
    integrals = rates @ hat_integrals(intensity.edges, edges)
    by_time = 1 / np.interp((edges[1:] + edges[:-1]) / 2, intensity.edges, rates)
    # A sliver keeps the rate at its middle, since rounding swamps its share of the integral.
    shares = np.diff(integrals)
    np.divide(np.diff(edges), shares, out=by_time, where=shares > 1e-12 * integrals[1:])
    score = intensity.effects[0] if intensity.effects else Predictor((), np.empty(0))
    # Rows that the pilot thinks safer than nearly every event's would get too loud a voice.
    at_events = score(batch.features)[batch.events]
    low, high = weighted_quantiles(
        at_events, batch.rows.event_weight[batch.events], np.array([0.02, 1])
    )
    return Weighting(edges, by_time, score, (float(low), float(high) + 1))
