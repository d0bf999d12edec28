"""A transition with point masses as several processes, and their fits as one intensity."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polarhazard.fitting.process import Process
from polarhazard.history import EventHistory, Totals
from polarhazard.history.recording import CellGroup, Cells, Recording
from polarhazard.intensities import Gridded, Intensity
from polarhazard.intensities.point_masses import PointMasses, PointMassIntensity

# Added where there is no event, since a rate of 0 would make a later event impossible.
PSEUDO_EVENT_COUNT = 0.5
# As a fraction of the mean follow-up.
NOMINAL_INSTANT_WIDTH = 1e-3


def widen_instants(recording: Recording, totals: Totals, *other_cells: Cells) -> Recording:
    """Return ``recording`` with ``other_cells`` added and instants of a nominal width.

    A likelihood or a risk compares densities, which a point mass does not have.
    """
    mean_follow_up = sum(totals.state_exposure) / totals.total_weight
    cells = Cells.merge([recording.cells, *other_cells])
    return recording.replace_cells(cells.widen_instants(NOMINAL_INSTANT_WIDTH * mean_follow_up))


def list_component_processes(history: EventHistory) -> list[Process]:
    """Return each transition's process outside its cells, and then one for each group of cells."""
    continuous_processes, group_processes = [], []
    for process in Process.all_of(history):
        recording = history.recordings[process.state]
        process, groups = replace(process, recording=recording), recording.groups
        if not process.events or not any(group.applies_to(process.transition) for group in groups):
            continuous_processes.append(process)
            continue
        group_processes += [_create_group_process(process, recording, group) for group in groups]
        continuous_processes.append(_create_continuous_process(process, recording))
    return continuous_processes + group_processes


def assemble_intensities(
    processes: Sequence[Process], intensities: Sequence[Intensity], bound: float | None
) -> list[Intensity]:
    """Return each transition's intensity, from those of ``list_component_processes``."""
    fits = list(zip(processes, intensities, strict=True))
    masses = [
        (process, PointMasses(intensity, process.cell_indices, process.positions))
        for process, intensity in fits
        if process.cell_indices is not None and process.positions is not None
    ]
    assembled = []
    for process, intensity in fits[: len(fits) - len(masses)]:
        if process.clock is None or (recording := process.recording) is None:
            assembled.append(intensity)
            continue
        own_masses = tuple(part for other, part in masses if other.transition == process.transition)
        competing_masses = tuple(
            part
            for other, part in masses
            if other.state == process.state
            and other.transition != process.transition
            and not recording.recurs[other.transition]
        )
        assembled.append(
            PointMassIntensity(
                intensity if process.events else Gridded.constant(process.rate),
                recording.cells,
                own_masses,
                None if recording.recurs[process.transition] else competing_masses,
                bound,
            )
        )
    return assembled


def _create_group_process(process: Process, recording: Recording, group: CellGroup) -> Process:
    """Each cell's length on the clock is its marginal mass, so the marginal rate is constant."""
    events = process.weight_scale * group.event_weights[process.transition]
    at_risk = process.weight_scale * group.at_risk
    pseudo_events = PSEUDO_EVENT_COUNT * max(events.sum(), PSEUDO_EVENT_COUNT) / at_risk.sum()
    masses = (events + pseudo_events) / (at_risk + PSEUDO_EVENT_COUNT * (events < 1))
    lengths = np.zeros(len(recording.cells))
    lengths[group.cell_indices] = masses / masses.sum()
    positions = np.minimum(np.append(0, lengths.cumsum()), 1)
    return replace(
        _replace_events(process, float(events.sum())),
        rate=float(masses.sum()),
        clock=recording.cells.create_inside_clock(positions),
        cell_indices=group.cell_indices,
        positions=positions[np.append(group.cell_indices, len(lengths))],
    )


def _create_continuous_process(process: Process, recording: Recording) -> Process:
    cells, events, exposure = recording.cells, process.events, process.events / process.rate
    total_exposure = exposure
    for group in recording.groups:
        events -= process.weight_scale * group.event_weights[process.transition].sum()
        exposure -= process.weight_scale * group.at_risk @ cells.widths[group.cell_indices]
    rate = max(events, PSEUDO_EVENT_COUNT) / exposure if exposure > 1e-6 * total_exposure else 0.0
    return replace(
        _replace_events(process, events),
        rate=float(rate * cells.outside_length),
        clock=cells.create_outside_clock(),
    )


def _replace_events(process: Process, events: float) -> Process:
    events = round(float(events), 5) if events > 1e-9 * process.events + 1e-5 else 0.0
    return replace(
        process, events=events, event_count=process.event_count * events / process.events
    )
