"""Product integration: the forward equation p′ = p Q(t, x), for many individuals at once.

On each cell the rates are polynomials, so p has a power series whose terms follow from a short
recurrence, with a known bound on the remainder. Individuals whose rates are too large for the
series go to a stiff solver. Outside the window rates are constant, and a step may be of any length.
The individuals are the last axis of every working array.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from math import exp
from typing import Any

import numpy as np
from numpy.polynomial import polynomial
from scipy import sparse

from polarhazard.arrays import Floats, Integers
from polarhazard.errors import LimitError
from polarhazard.features import Features
from polarhazard.grids import interpolation
from polarhazard.intensities.base import Intensity
from polarhazard.model import curves

# The error allowed on one step: a thousand steps stay within 1e-8.
_TOLERANCE = 1e-11
# Past this many expected jumps in a step, cancellation in the series would exceed the tolerance.
_STIFF = 4.0
# Up to this many, as at a point mass, halving the step is faster than the stiff solver.
_MAX_HALVED_JUMP_COUNT = 32.0
_DENSE_STATES = 12


@dataclass(frozen=True, eq=False)
class Chain:
    """The transitions that a Markov process can reach, and the state in which it starts.

    Attributes
    ----------
    positions : (K,)
        Where each transition stands among all of the model's.
    sources : (K,)
        The state that each transition leaves.
    incidence : (S, K)
        −1 at the state that a transition leaves, and 1 at the one that it enters.
    counters
        The states whose value is the expected count of a recurrent transition.
    """

    positions: Integers
    sources: Integers
    incidence: Floats
    initial: int
    counters: tuple[int, ...] = ()

    @classmethod
    def of(cls, transitions: Sequence[tuple[int, int]], states: int, initial: int) -> Chain:
        sources, targets = np.array(transitions).T
        identity, links = np.eye(states), np.eye(states, dtype=bool)
        links[sources, targets] = True
        is_reached = np.linalg.matrix_power(links, states)[initial]
        # From an absorbing state none is reached, and any one serves: no probability flows there.
        used = np.flatnonzero(is_reached[sources]) if initial in sources else np.zeros(1, np.intp)
        sources, targets = sources[used], targets[used]
        return cls(used, sources, identity[:, targets] - identity[:, sources], initial)

    def convert_recurrences(self, recurrent: Sequence[int], counted: Sequence[int]) -> Chain:
        """Return the chain in which ``recurrent`` transitions do not leave their source state.

        Those in ``counted`` accumulate in their target states, and the others are dropped.
        """
        is_counted = np.isin(self.positions, counted)
        is_kept = is_counted | ~np.isin(self.positions, recurrent)
        incidence = np.where(is_counted, np.maximum(self.incidence, 0), self.incidence)
        return replace(
            self,
            positions=self.positions[is_kept],
            sources=self.sources[is_kept],
            incidence=incidence[:, is_kept],
            counters=tuple(incidence[:, is_counted].argmax(axis=0).tolist()),
        )

    def solve(
        self, intensities: Sequence[Intensity], features: Features, given: Floats, times: Floats
    ) -> tuple[Floats, Floats]:
        """Each state's probability at ``times``, and the expected time in it since ``given``.

        Both have shape (n, T, S). The arguments follow the conventions of ``curves``.
        """
        intensities, times = [intensities[k] for k in self.positions], np.maximum(times, given)
        if not np.isfinite(times - given).all():
            raise LimitError("A time is too far outside the window. Ask for nearer times.")
        edges = _edges(intensities, given.min(), times.max())
        # Each rate keeps its own cells: all the edges together grow with the number of transitions.
        grids = [_edges([intensity], edges[0], edges[-1]) for intensity in intensities]
        rates = _cell_polynomials(intensities, features, grids)
        lefts = np.concatenate([grid[:-1] for grid in grids])[:, None]
        widths = np.concatenate([np.diff(grid) for grid in grids])[:, None]
        own_cells = np.array([np.searchsorted(grid[1:], edges[1:]) for grid in grids]).T
        own_cells += np.cumsum([0] + [len(grid) - 1 for grid in grids[:-1]])
        probabilities: Floats = np.empty((times.shape[1], len(self.incidence), len(features)))
        durations = np.empty_like(probabilities)

        p, spent = np.zeros((2, *probabilities.shape[1:]))
        p[self.initial] = 1.0
        now = given[:, 0]
        for column, then in enumerate(times.T):
            for cell in np.flatnonzero((edges[1:] > now.min()) & (edges[:-1] < then.max())):
                left, right = edges[cell : cell + 2]
                start, stop = np.clip(now, left, right), np.clip(then, left, right)
                own = own_cells[cell]
                offset, length = (start - lefts[own]) / widths[own], (stop - start) / widths[own]
                if left >= 1 or right <= 0:
                    p, time = self._held_step(p, np.maximum(rates[0, own], 0.0), stop - start)
                    spent += time
                    continue
                part = _restrict(rates.take(own, axis=1), offset, length, stop - start)
                p, mean = self._step(p, part)
                spent += mean * (stop - start)
            probabilities[column], durations[column], now = p, spent, then

        np.maximum(probabilities, 0.0, out=probabilities)
        probabilities /= np.delete(probabilities, self.counters, axis=1).sum(axis=1, keepdims=True)
        return probabilities.transpose(2, 0, 1), np.maximum(durations, 0.0).transpose(2, 0, 1)

    @cached_property
    def _leaving(self) -> Any:
        return _compact(np.eye(len(self.incidence))[:, self.sources])

    @cached_property
    def _moving(self) -> Any:
        return _compact(self.incidence)

    def _step(self, p: Floats, rates: Floats) -> tuple[Floats, Floats]:
        """p(1) and the mean of p over [0, 1], for rates Σ_j ``rates[j]`` s^j."""
        # The norm of Q is twice the largest rate out of one state.
        sizes = np.array([(self._leaving @ np.abs(rate)).max(axis=0) for rate in rates])
        jump_counts = (1 / np.arange(1, len(rates) + 1)) @ sizes
        stiff = jump_counts > _MAX_HALVED_JUMP_COUNT
        if jump_counts.max() <= _STIFF:
            return self._series(p, rates, sizes.max(axis=1))
        if not stiff.any():
            half = np.full((1, 1), 0.5)
            middle, first_mean = self._step(p, _restrict(rates.copy(), 0 * half, half, half))
            end, second_mean = self._step(middle, _restrict(rates.copy(), half, half, half))
            return end, (first_mean + second_mean) / 2
        end, mean = self._step(p, rates * ~stiff)
        end[:, stiff], mean[:, stiff] = self._stiff_step(p[:, stiff], rates[..., stiff])
        return end, mean

    def _held_step(self, p: Floats, rates: Floats, length: Floats) -> tuple[Floats, Floats]:
        """p after any ``length`` of time at constant rates, and the time spent in each state.

        The matrices of a short step are doubled. No term is negative, so nothing cancels.
        """
        states, n = p.shape
        doublings = np.maximum(np.frexp(rates.sum(axis=0))[1] + np.frexp(length)[1], 0)
        if doublings.max() <= 2:
            end, mean = self._step(p, (rates * length)[None])
            return end, mean * length
        short = np.ldexp(length, -doublings)
        jumps = (rates * short)[None]
        steps = [self._step(np.tile(row, (n, 1)).T, jumps) for row in np.eye(states)]
        moves, times = np.maximum(steps, 0.0).transpose(1, 3, 0, 2).copy()
        times *= short[:, None, None]
        for done in range(doublings.max()):
            at = doublings > done
            totals = np.delete(moves[at], self.counters, axis=2).sum(axis=2, keepdims=True)
            totals[:, self.counters] = 1
            once = moves[at] / totals
            times[at] += once @ times[at]
            moves[at] = once @ once
        return np.einsum("sn,nst->tn", p, moves), np.einsum("sn,nst->tn", p, times)

    def _series(self, p: Floats, rates: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        """Sum the terms p_k of p(s) = Σ p_k s^k, where k p_k = Σ_j p_{k−1−j} Q_j.

        The same recurrence on the norms of the Q_j gives bounds on the terms, and these add up to
        exp ∫ ‖Q‖: so what is left of that sum bounds the error.
        """
        norms = (2 * sizes).tolist()
        total = exp(sum(norm / power for power, norm in enumerate(norms, 1)))
        end, mean = p.copy(), p.copy()
        terms, bounds = [p[self.sources]], [1.0]
        for k in count(1):
            flow = rates[0] * terms[-1]
            for rate, earlier in zip(rates[1:], terms[-2::-1], strict=False):
                flow += rate * earlier
            flow *= 1 / k
            term = self._moving @ flow
            end += term
            mean += term * (1 / (k + 1))
            terms.append(term[self.sources])
            bounds.append(sum(a * b for a, b in zip(norms, bounds[::-1], strict=False)) / k)
            if not total - sum(bounds) > _TOLERANCE + 1e-14 * total:
                break
        return end, mean

    def _stiff_step(self, p: Floats, rates: Floats) -> tuple[Floats, Floats]:
        from scipy.integrate import solve_ivp

        states, n = p.shape
        # A trace in a state with a huge rate is too small for the solver to see the stiffness.
        p = np.where(p > _TOLERANCE, p, 0.0)

        def slope(s: float, flat: Floats) -> Floats:
            current = flat.reshape(n, 2 * states).T[:states]
            flow = np.maximum(polynomial.polyval(s, rates), 0.0) * current[self.sources]
            return np.vstack([self.incidence @ flow, current]).T.ravel()

        # Each individual's unknowns, p and its integral, are adjacent: the Jacobian is banded.
        solution = solve_ivp(
            slope,
            (0.0, 1.0),
            np.vstack([p, np.zeros_like(p)]).T.ravel(),
            method="LSODA",
            t_eval=[1.0],
            # The solver's own first guess is too long for it to recover from at huge rates.
            first_step=1e-3 / np.abs(rates).max(),
            rtol=_TOLERANCE,
            atol=_TOLERANCE / 10,
            lband=states,
            uband=states - 1,
        )
        if not solution.success:
            raise LimitError(
                f"Rates of {np.abs(rates).max():.3g} jumps in one time cell are too large to "
                "integrate. Ask for earlier times, or fit with a bound."
            )
        result = solution.y.reshape(n, 2 * states).T
        return result[:states], result[states:]


def working_size(intensities: Sequence[Intensity]) -> int:
    """How many numbers ``Chain.solve`` holds for each individual."""
    coefficients = 1 + max((intensity.degree for intensity in intensities), default=0)
    return coefficients * sum(len(intensity.edges) for intensity in intensities)


def _edges(intensities: Sequence[Intensity], first: float, last: float) -> Floats:
    """The edges of cells that cover [first, last], on each of which all rates are polynomials."""
    edges = np.unique(np.concatenate([[first, last], *(each.edges for each in intensities)]))
    return edges[(edges >= first) & (edges <= last)]


def _cell_polynomials(
    intensities: Sequence[Intensity], features: Features, grids: Sequence[Floats]
) -> Floats:
    """Coefficients in each cell's own time s ∈ [0, 1]: (degree + 1, all the rates' cells, n)."""
    nodes, to_coefficients = interpolation(max(each.degree for each in intensities))
    parts = [np.empty((len(nodes), 0, len(features)))]
    for intensity, grid in zip(intensities, grids, strict=True):
        if len(grid) > 1:
            times = grid[:-1] + np.diff(grid) * nodes[:, None]
            values = curves.hazard(intensity, features, times.reshape(1, -1))
            parts.append(np.tensordot(to_coefficients, values.T.reshape(*times.shape, -1), 1))
    return np.concatenate(parts, axis=1)


def _restrict(coefficients: Floats, start: Floats, length: Floats, scale: Floats) -> Floats:
    """The coefficients of s ↦ scale × c(start + length × s), by Horner's scheme, in place."""
    if start.any():
        for done in range(len(coefficients) - 1):
            for power in range(len(coefficients) - 2, done - 1, -1):
                coefficients[power] += start * coefficients[power + 1]
    coefficients *= scale * length ** np.arange(len(coefficients))[:, None, None]
    return coefficients


def _compact(matrix: Floats) -> Any:
    """The matrix in the form that multiplies faster."""
    return sparse.csr_array(matrix) if len(matrix) > _DENSE_STATES else matrix
