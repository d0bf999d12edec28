"""The baseline of a Cox or Aalen model whose history has point masses, given its effects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from polarhazard.arrays import Floats
from polarhazard.execution import Node, OptionalClient, constant
from polarhazard.features.predictor import LARGEST_LOG
from polarhazard.fitting import passes
from polarhazard.fitting.process import Process
from polarhazard.fitting.sampling import Reader
from polarhazard.grids import sums_by
from polarhazard.history import NO_EVENT, EventHistory, Rows
from polarhazard.history.recording import Cells, Recording
from polarhazard.intensities import Gridded, Mixture
from polarhazard.intensities.point_masses import MAX_PROBABILITY, PointMasses, PointMassIntensity
from polarhazard.model import Model
from polarhazard.moments import Batch
from polarhazard.regression import Regression

# Each node of the continuous baseline is shrunk to the overall rate by this many events.
NODE_PSEUDO_EVENT_COUNT = 0.25


class _Sums(NamedTuple):
    """Sums over rows by cell, and by node outside the cells. A Cox row weighs exp(score)."""

    cell_events: Floats
    cell_at_risk: Floats
    cell_exits: Floats
    node_events: Floats
    node_exposure: Floats
    node_effects: Floats


@dataclass(frozen=True, eq=False)
class _BaselineProblem:
    """One transition, with the smooth fit whose effects are kept."""

    process: Process
    recording: Recording
    smooth_fit: Gridded

    @property
    def nodes(self) -> Floats:
        nodes = self.recording.cells.create_outside_clock()(self.smooth_fit.edges)
        # The smooth fit's nodes are event quantiles, so many of them may lie in the cells.
        return np.unique(np.append(nodes, np.linspace(0, 1, 9)).round(6))

    def compute_sums(self, rows: Rows, reader: Reader) -> _Sums:
        recording, cells = self.recording, self.recording.cells
        rows = self.process.select(rows)
        cell_index, is_inside = recording.locate_recorded_times(rows.stop)
        rows = recording.jitter_events(rows)
        if not recording.recurs[self.process.transition]:
            rows = recording.complete_cell_exposure(rows)
        features = reader.encoder.features(rows.x)
        effects, risks = self.smooth_fit.scores(features).sum(axis=0), np.ones(len(rows))
        if self.smooth_fit.link == "log":
            effects, risks = np.zeros(len(rows)), np.exp(np.minimum(effects, LARGEST_LOG))
        weights = rows.exposure_weight * risks
        is_exit = (rows.transition != NO_EVENT) & ~np.take(recording.recurs, rows.transition)

        def sum_by_cell(values: Floats) -> Floats:
            return sums_by(cell_index[is_inside], values[is_inside], len(cells))

        start, stop, event_time = map(
            cells.create_outside_clock(), (rows.start, rows.stop, rows.event_time)
        )
        outside_rows = replace(
            rows,
            start=start,
            stop=stop,
            event_time=event_time,
            event_weight=rows.event_weight * ~is_inside,
        )
        batch = Batch(outside_rows, features)
        exposure = batch.node_exposure(self.nodes)
        return _Sums(
            sum_by_cell(rows.event_weight),
            _sum_until(cells, rows.stop, weights) - _sum_until(cells, rows.start, weights),
            sum_by_cell(weights * is_exit),
            batch.node_events(self.nodes).at_nodes(np.ones(len(batch.events))),
            exposure.at_nodes(risks),
            exposure.at_nodes(effects),
        )

    def solve(self, sums: _Sums) -> PointMassIntensity:
        cells, fit, nodes = self.recording.cells, self.smooth_fit, self.nodes
        at_risk = np.maximum(sums.cell_at_risk, 1e-300)
        masses = sums.cell_events / at_risk
        if not self.recording.recurs[self.process.transition]:
            # The limit of Efron's estimator, which is infinite if everyone at risk leaves.
            exit_fractions = np.clip(sums.cell_exits / at_risk, 1e-300, MAX_PROBABILITY)
            masses *= -np.log1p(-exit_fractions) / exit_fractions

        total_exposure = max(sums.node_exposure.sum(), 1e-300)
        mean_rate = (
            max(sums.node_events.sum(), 0.5) / total_exposure * (cells.outside_length > 1e-6)
        )
        pseudo_exposure = NODE_PSEUDO_EVENT_COUNT * total_exposure / max(sums.node_events.sum(), 1)
        events = sums.node_events - cells.outside_length * sums.node_effects
        rates = (events + mean_rate * pseudo_exposure) / (sums.node_exposure + pseudo_exposure)

        profiles, total_mass = np.ones((len(fit.effects), len(nodes))), max(masses.sum(), 1e-300)
        if fit.link == "log":
            continuous = Gridded(nodes, "log", np.log(rates + 1e-300), fit.effects, profiles)
            level = np.full(2, np.log(total_mass))
            mass_intensity = Gridded(
                np.array([0.0, 1.0]), "log", level, fit.effects, profiles[:, :2]
            )
        else:
            profiles *= cells.outside_length
            continuous = Gridded(nodes, "identity", rates, fit.effects, profiles)
            mass_intensity = Gridded.constant(total_mass)
        positions = np.minimum(np.append(0, masses.cumsum()) / total_mass, 1)
        point_masses = PointMasses(mass_intensity, np.arange(len(cells)), positions)
        return PointMassIntensity(continuous, cells, (point_masses,), None, None)


def add_baseline_point_masses(
    model: Model,
    history: EventHistory,
    client: OptionalClient,
    compute: Callable[[Node], Any],
    reader: Reader,
    fits: Sequence[Regression],
) -> Model:
    """Return ``model`` with a new baseline for each transition that has point masses."""
    problems = []
    for process, fit in zip(reader.processes, fits, strict=True):
        recording = history.recordings[process.state]
        # Additive effects accrue over time, so Aalen's model keeps a coarse lattice's steps smooth.
        groups = [g for g in recording.groups if fit.layout.link == "log" or g.kind != "steps"]
        if any(group.applies_to(process.transition) for group in groups):
            cells = recording.cells[np.sort(np.concatenate([g.cell_indices for g in groups]))]
            problems.append(
                _BaselineProblem(process, recording.replace_cells(cells), fit.intensity())
            )
    if not problems:
        return model
    arguments = constant(reader, "reader"), _compute_sums, constant(problems, "regressions")
    totals = compute(passes.sum_over(history, client, *arguments, name="baseline"))
    intensities = list(model.intensities)
    for problem, sums in zip(problems, totals, strict=True):
        intensities[problem.process.transition] = Mixture(
            (problem.solve(_Sums(*sums)),), np.ones(1)
        )
    return replace(model, intensities=tuple(intensities))


def _compute_sums(rows: Rows, reader: Reader, problems: Sequence[_BaselineProblem]) -> list[_Sums]:
    return [problem.compute_sums(rows, reader) for problem in problems]


def _sum_until(cells: Cells, times: Floats, weights: Floats) -> Floats:
    """Return, for each cell, the sum of ``weights`` times the fraction of it before ``times``."""
    positions = cells.create_inside_clock(np.arange(len(cells) + 1.0))(times)
    fractions, whole_cells = np.modf(positions)
    by_cell = [
        sums_by(whole_cells.astype(np.intp), w, len(cells) + 1)
        for w in (weights, weights * fractions)
    ]
    return by_cell[0][::-1].cumsum()[::-1][1:] + by_cell[1][:-1]
