"""The candidates of one split and transition, from the families' proposals to their last pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polarhazard.errors import OptionError
from polarhazard.families import Candidate, Family, Fitted, Training
from polarhazard.fitting import race
from polarhazard.fitting.race import Proposal
from polarhazard.fitting.sampling import Preview
from polarhazard.fitting.splits import Deal
from polarhazard.history import Rows
from polarhazard.intensities import Gridded
from polarhazard.moments import Batch, Weighting

# Exponential weights at this multiple of the variance of one event's loss.
TEMPERATURE = 3.0
_FEW_INDIVIDUALS, _IMAGINED_EVENTS = 100, 2


@dataclass(frozen=True, eq=False)
class Shortlist:
    """The candidates of each family, with the weighting and temperature that will judge them."""

    candidates: Sequence[Sequence[Candidate]]
    weighting: Weighting
    temperature: float
    is_from_sample: bool = False

    def slopes(self, training: Batch) -> list[list[Any]]:
        if not self.is_from_sample:
            return []
        batch = training.weighted(self.weighting)
        return [[candidate.slope(batch) for candidate in family] for family in self.candidates]

    def stepped(self, slopes: Sequence[Sequence[Any]]) -> Shortlist:
        if not self.is_from_sample:
            return self
        candidates = [
            [candidate.step(slope) for candidate, slope in zip(family, own, strict=True)]
            for family, own in zip(self.candidates, slopes, strict=True)
        ]
        return replace(self, candidates=candidates)

    def measure(self, training: Batch, learning: Batch) -> list[list[Any]]:
        halves = training.weighted(self.weighting), learning.weighted(self.weighting)
        return [[candidate.measure(*halves) for candidate in family] for family in self.candidates]


def train(
    preview: Preview,
    transition: int,
    deal: Deal,
    half: int,
    individuals: int,
    bound: float | None,
    weighted: bool,
) -> Training | float:
    """The training sample with its pilot fit, or a constant rate if it is too small for one."""
    process, sample = preview.reader.processes[transition], preview.samples[transition]
    bound = process.scale_rate(bound)
    rows = deal.select_half(1 - half, sample)
    if weighted and len(rows) and sample.individuals <= _FEW_INDIVIDUALS:
        rows = Rows.concatenate([rows, _imagined(sample, rows)])
    if rows.exposure <= 0:
        return min(process.rate, bound or process.rate)
    if not rows.event_weight.any():
        return 0.0
    return Training.of(
        preview.reader.schema,
        Batch(rows, preview.reader.encoder.features(rows.x)),
        preview.margins[transition],
        share=preview.samplings[transition].exposure_share,
        individuals=individuals / 2,
        events=process.events / 2,
        bound=bound,
        weighted=weighted,
    )


def _imagined(sample: Rows, training: Rows) -> Rows:
    """A couple of events at the whole table's marginal rate, with the training rows' covariates.

    A handful of individuals cover only part of the window. Without these rows their trend in time
    would run on over the rest, and one half's wild rate would swamp the mean of all.
    """
    share = _IMAGINED_EVENTS / max(sample.event_weight.sum(), _IMAGINED_EVENTS)
    return replace(
        training[np.arange(len(sample)) % len(training)],
        start=sample.start,
        stop=sample.stop,
        event_time=sample.event_time,
        event_weight=share * sample.event_weight,
        exposure_weight=share * sample.exposure_weight,
    )


def propose(family: Family, training: Training | float) -> Proposal:
    if not isinstance(training, Training):
        return [(Fitted(Gridded.constant(training), "constant", 1), None)]
    candidates = family.propose(training)
    if not isinstance(candidates, Sequence) or not all(
        isinstance(candidate, Candidate) for candidate in candidates
    ):
        raise OptionError(f"{type(family).__name__}.propose must return a list of Candidates.")
    return [(candidate, race.score(candidate, training)) for candidate in candidates]


def shortlist(training: Training | float, proposals: Sequence[Proposal]) -> Shortlist:
    if not any(proposals):
        raise OptionError("No family in the dictionary proposed a member.")
    if not isinstance(training, Training):
        return Shortlist([[c for c, _ in family] for family in proposals], Weighting(), 1.0)
    return Shortlist(
        race.contenders(training, proposals),
        training.batch.weighting,
        TEMPERATURE * training.loss_variance,
        training.share < 1,
    )
