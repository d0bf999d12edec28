"""From the tied times of a history to a ``Recording`` for each of its states."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polarhazard.arrays import Booleans, Floats
from polarhazard.errors import OptionError
from polarhazard.execution import OptionalClient, constant, run, sweep
from polarhazard.history.individuals import Tally
from polarhazard.history.pieces import Piece
from polarhazard.history.recording import spikes
from polarhazard.history.recording.cells import Cells
from polarhazard.history.recording.lattice import Lattice, align_lattice, infer_lattice
from polarhazard.history.recording.recording import Recording
from polarhazard.history.recording.spikes import CellGroup, GroupKind, Segments
from polarhazard.history.recording.tied_times import TiedTimes
from polarhazard.history.recording.time_counts import TimeCounts, compute_min_tie_count
from polarhazard.history.schema import Schema

# With fewer events at tied times, the resolution is taken to be 0.
MIN_TIED_EVENT_COUNT = 8
# A step must be this many times the rounding error, or single floats would form a lattice.
MIN_STEP_TO_ROUNDING_RATIO = 30


def infer_recordings(
    pieces: Sequence[Piece],
    schema: Schema,
    tally: Tally,
    resolution: Lattice | float | None,
    client: OptionalClient,
) -> tuple[Recording, ...]:
    """Return each state's recording.

    ``resolution`` is a known lattice, a step in the user's unit, or None to infer it.
    """
    if isinstance(resolution, float) and resolution > schema.span:
        raise OptionError(
            f"resolution is {resolution:g}, but the window is only {schema.span:g} long. Give it "
            "in the unit of the times."
        )
    event_count, recurs = float(tally.events.sum()), tally.totals(schema).recurs
    times = schema.unit_time(tally.event_times.find_possible_ties(event_count)).clip(0, 1)
    times[times <= schema.slack(times)] = 0
    times = times[np.diff(times, prepend=-1) > 4 * schema.slack(times)]
    if not (len(times) or resolution):
        return (Recording(schema, recurs),) * len(schema.states)

    arguments = schema, constant(times, "tied-times")
    node = sweep(
        TiedTimes.from_piece, TiedTimes.combine, pieces, *arguments, name="ties", client=client
    )
    tied: TiedTimes = run(node, client=client)
    counts = tied.event_counts.sum(axis=0)[1::2]
    is_tied = counts >= compute_min_tie_count(event_count)
    ties = TimeCounts(times, counts)[is_tied]
    lattice = (
        resolution
        if isinstance(resolution, Lattice)
        else _find_lattice(tied, ties, schema, resolution)
    )
    if lattice:
        points, is_on_point = lattice.find_nearest_points(times)
        is_tied &= (times == 0) | (is_on_point & (points > 0))
        times = np.where(times == 0, 0, points.clip(0, 1))
    tied = tied.regroup(times, is_tied)
    cells = Cells.from_times(tied.times, lattice.step if lattice else 0, schema.slack(tied.times))
    is_spike = _find_transition_spikes(tied, cells, schema, tally)
    recording = Recording(schema, recurs, lattice, cells)
    return tuple(
        _select_cells(recording, tied, is_spike, tally, state)
        for state in range(len(schema.states))
    )


def _find_lattice(
    tied: TiedTimes, ties: TimeCounts, schema: Schema, resolution: float | None
) -> Lattice | None:
    # The sample of distinct times may lack the frequent ones.
    sample = tied.event_sample
    is_missing = np.searchsorted(sample.times, ties.times - schema.slack(ties.times)) == (
        np.searchsorted(sample.times, ties.times + schema.slack(ties.times), side="right")
    )
    events = sample + ties[is_missing]
    events, others = (table[table.times > 0] for table in (events, tied.other_sample))
    if resolution is not None:
        return align_lattice(resolution / schema.span, events) if resolution else None
    if ties.counts.sum() < MIN_TIED_EVENT_COUNT or not len(events):
        return None
    min_step = MIN_STEP_TO_ROUNDING_RATIO * float(schema.slack(events.times[-1:])[0])
    return infer_lattice(events, others, min_step)


def _find_transition_spikes(
    tied: TiedTimes, cells: Cells, schema: Schema, tally: Tally
) -> Booleans:
    """Return which steps of the lattice are spikes of each transition: (transitions, times)."""
    is_spike = np.zeros((len(schema.transitions), len(cells)), bool)
    for transition, (state, _) in enumerate(schema.transitions):
        if tally.events[transition] and not cells.is_instant.all():
            scale = tally.event_weight[transition] / tally.squared_event_weight[transition]
            exposure = tied.compute_exposure(state, cells.widths * ~cells.is_instant)
            segments = Segments(scale * tied.event_weights[transition], exposure)
            is_spike[transition] = spikes.find_spikes(segments)
    return is_spike


def _select_cells(
    recording: Recording, tied: TiedTimes, is_transition_spike: Booleans, tally: Tally, state: int
) -> Recording:
    """Return ``recording`` with only the cells that this state needs, in their groups."""
    cells, (is_exit, is_entry) = (
        recording.cells,
        np.transpose(recording.schema.transitions) == state,
    )
    if not tally.events[is_exit].any():
        return recording.replace_cells(cells[:0])
    # At this scale a sum of weights has its mean as its variance, as a count has.
    scale = tally.event_weight[is_exit].sum() / tally.squared_event_weight[is_exit].sum()
    weights = tied.event_weights[:, 1::2] * is_exit[:, None]
    counts = tied.event_counts[is_exit, 1::2].sum(axis=0)
    # Those who arrive during a step are at risk for half of it.
    arrivals = tied.event_weights[is_entry, 1::2].sum(axis=0) * ~cells.is_instant
    at_risk = tied.compute_at_risk(state) + arrivals / 2

    # A spike of arrivals needs a cell too, since they may not be at risk until the step ends.
    is_arrival = is_transition_spike[is_entry].any(axis=0) & ~cells.is_instant
    is_spike = (is_transition_spike[is_exit].any(axis=0) | cells.is_instant) & (at_risk > 0)
    is_spike &= (counts >= spikes.MIN_CELL_EVENT_COUNT) & ~is_arrival
    is_large = _find_large_spikes(scale * weights.sum(axis=0), at_risk, is_spike)
    is_step = ~(is_spike | is_arrival | cells.is_instant) & (at_risk > 0)
    exits = scale * weights[~np.array(recording.recurs)].sum(axis=0)
    is_step &= spikes.is_coarse(exits[is_step], scale * at_risk[is_step])

    masks: list[tuple[GroupKind, Booleans]] = [
        ("steps", is_step),
        ("spikes", is_spike & ~is_large),
        ("spikes", is_large),
    ]
    masks = [entry for entry in masks if counts @ entry[1] >= spikes.MIN_GROUP_EVENT_COUNT]
    if is_arrival.any():
        masks.append(("arrivals", is_arrival))
    is_cell = np.any([np.zeros(len(cells), bool), *(mask for _, mask in masks)], axis=0)
    groups = tuple(
        CellGroup(kind, np.flatnonzero(mask[is_cell]), at_risk[mask], weights[:, mask])
        for kind, mask in masks
    )
    return replace(recording, cells=cells[is_cell], groups=groups)


def _find_large_spikes(events: Floats, at_risk: Floats, is_spike: Booleans) -> Booleans:
    """Return the spikes among the spikes, such as yearly renewals among monthly ones."""
    is_large = np.zeros(len(events), bool)
    if is_spike.any():
        segments = Segments.from_tied_times(events[is_spike], at_risk[is_spike])
        is_large[is_spike] = spikes.find_spikes(segments)
    return is_large
