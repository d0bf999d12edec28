"""From the aggregates of every split to a Model, with the frames that describe it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polarhazard.aggregation import Aggregate
from polarhazard.features import Encoder
from polarhazard.fitting.point_masses import assemble_intensities
from polarhazard.fitting.sampling import Reader
from polarhazard.history import EventHistory
from polarhazard.history.schema import Schema
from polarhazard.intensities import Mixture
from polarhazard.model import Model
from polarhazard.model.labels import transition_labels

_MEMBER_COLUMNS = {
    "split": pl.Int64,
    "family": pl.String,
    "sieve": pl.String,
    "covariates": pl.List(pl.String),
    "direction": pl.List(pl.Float64),
    "dimension": pl.Float64,
    "risk": pl.Float64,
    "weight": pl.Float64,
}


def jackknife(
    reader: Reader,
    aggregates: Sequence[Sequence[Aggregate]],
    risk_per_loss: float,
    bound: float | None = None,
    **more: Any,
) -> Model:
    """The mean over the splits (Remark 5) of the ``aggregates[process][split]``."""
    schema, encoder, processes = reader.schema, reader.encoder, reader.processes
    by_split = []
    for split_aggregates in zip(*aggregates, strict=True):
        fits = zip(processes, split_aggregates, strict=True)
        components = [process.with_tail(split.intensity, bound) for process, split in fits]
        by_split.append(assemble_intensities(processes, components, bound))
    weights = np.full(len(by_split), 1 / len(by_split))
    intensities = [Mixture(components, weights) for components in zip(*by_split, strict=True)]

    members, directions = [], []
    for transition in range(len(intensities)):
        indices = [i for i, process in enumerate(processes) if process.transition == transition]
        # The components of a transition share its weight in proportion to their events.
        events = np.array([processes[index].events for index in indices]) + 1e-300
        frames = [
            _members(
                schema, encoder, aggregates[index], risk_per_loss / processes[index].weight_scale
            ).with_columns(pl.col("weight") * fraction)
            for index, fraction in zip(indices, events / events.sum(), strict=True)
            if fraction > 1e-100
        ]
        members.append(pl.concat(frames))
        directions.append(_direction(schema, encoder, aggregates[indices[events.argmax()]]))
    return Model(
        schema,
        encoder,
        tuple(intensities),
        by_transition(schema, members),
        directions=by_transition(schema, directions),
        **more,
    )


def find_first_events(history: EventHistory) -> EventHistory | None:
    """Return the follow-up until each individual's first event, if it needs a fit of its own."""
    if not history.has_recurrences:
        return None
    first_events = history.select_first_events()
    return first_events if sum(first_events.totals.state_exposure) > 0 else None


def attach_first_event_model(model: Model, first_event_model: Model) -> Model:
    return replace(model, first_event_model=first_event_model)


def add_first_event_model(
    model: Model, history: EventHistory, fit: Callable[[EventHistory], Model]
) -> Model:
    """Return ``model`` with ``fit`` of the first events, where ``history`` has recurrences."""
    first_events = find_first_events(history)
    return attach_first_event_model(model, fit(first_events)) if first_events else model


def by_transition(schema: Schema, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Stack one frame for each transition, labelled if there are causes or states."""
    stacked = pl.concat(frames)
    labels = transition_labels(schema)
    if labels is None:
        return stacked
    return labels[np.repeat(range(len(frames)), [frame.height for frame in frames])].hstack(stacked)


def feature_names(schema: Schema, encoder: Encoder, positions: Sequence[int]) -> pl.DataFrame:
    names = [encoder.name(schema, position) for position in positions]
    return pl.DataFrame(names, {"covariate": pl.String, "level": pl.String}, orient="row")


def _members(
    schema: Schema, encoder: Encoder, splits: Sequence[Aggregate], risk_per_loss: float
) -> pl.DataFrame:
    names = [schema.covariates[feature.covariate].name for feature in encoder.columns]
    rows = [
        (
            number,
            family,
            member.sieve,
            list(dict.fromkeys(names[feature] for feature in member.features)),
            None if member.direction is None else member.direction.tolist(),
            member.dimension,
            member.loss * risk_per_loss,
            weight / len(splits),
        )
        for number, split in enumerate(splits)
        for family, member, weight in zip(split.families, split.members, split.weights, strict=True)
    ]
    return pl.DataFrame(rows, _MEMBER_COLUMNS, orient="row")  # type: ignore[arg-type]


def _direction(schema: Schema, encoder: Encoder, splits: Sequence[Aggregate]) -> pl.DataFrame:
    """The mean of the members' directions, each turned to agree with the heaviest."""
    found = [
        (member.direction, weight)
        for split in splits
        for member, weight in zip(split.members, split.weights, strict=True)
        if member.direction is not None
    ]
    mean = np.empty(0)
    if found:
        directions, weights = (np.array(part) for part in zip(*found, strict=True))
        scaled = directions * [feature.scale for feature in encoder.columns]
        # With no weight at all, every direction has an equal say.
        mean = ((weights + 1e-12) * np.sign(scaled @ scaled[weights.argmax()])) @ directions
        mean /= max(np.linalg.norm(mean), 1e-300)
    return feature_names(schema, encoder, range(len(mean))).with_columns(
        coefficient=pl.Series(mean)
    )
