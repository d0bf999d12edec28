"""Intensities of known smoothness, samples from them, and the distance to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import fft, ndimage

import polarhazard as ph

Rate = Callable[[np.ndarray, np.ndarray], np.ndarray]

LOWEST, HIGHEST = 0.1, 2.0
_TEST_INDIVIDUALS = 20_000
_TEST_SEED = 1 << 30


@dataclass(frozen=True)
class Truth:
    """A hazard of at most HIGHEST on [0, 1]^(d+1), with uniform covariates, censored at time 1."""

    rate: Rate
    d: int = 1

    @property
    def covariates(self) -> list[str]:
        return [f"x{j}" for j in range(self.d)]

    def table(self, n: int, seed: int) -> pl.DataFrame:
        return ph.simulate(self.rate, n, bound=HIGHEST, covariates=self.d, seed=seed)

    def history(self, n: int, replicate: int) -> ph.EventHistory:
        """A sample that is independent of those of other sizes and replicates."""
        table = self.table(n, seed=100 * n + replicate)
        return ph.EventHistory(
            table, stop="stop", event="event", covariates=self.covariates, window=(0, 1)
        )

    def error(self, estimate: ph.Model | Rate) -> float:
        """The excess risk ‖α − α₀‖² of (9), by Monte Carlo under the measure μ of (11)."""
        points = self._points
        t, x = points["t"].to_numpy(), points.select(self.covariates).to_numpy()
        if isinstance(estimate, ph.Model):
            values = estimate.hazard(points, "t")["hazard"].to_numpy()
        else:
            values = estimate(t, x)
        return float(np.sum((values - self.rate(t, x)) ** 2) / _TEST_INDIVIDUALS)

    @cached_property
    def _points(self) -> pl.DataFrame:
        """A uniform time for each new individual, kept if the individual is then at risk."""
        t = np.random.default_rng(_TEST_SEED).random(_TEST_INDIVIDUALS)
        table = self.table(_TEST_INDIVIDUALS, _TEST_SEED).with_columns(t=t)
        return table.filter(pl.col("t") <= pl.col("stop"))


def besov(smoothness: Sequence[float]) -> Rate:
    """A Fourier series with random phases, whose smoothness on axis i is s_i and no more.

    With ρ(k)² = Σ |k_i|^(2 s_i), about R^q frequencies have ρ ≤ R, where q = Σ 1/s_i. So squared
    amplitudes ρ^(−2−q) leave an energy of order R^(−2) beyond R, which defines B^s_{2,∞}.
    The series is tabulated on a grid much finer than any sample here can resolve.
    """
    shape = (2048, 2048) if len(smoothness) == 2 else (192,) * len(smoothness)
    frequencies = np.ix_(*(np.abs(fft.fftfreq(size, 1 / size)) for size in shape))
    rho = np.sqrt(sum(k ** (2 * s) for k, s in zip(frequencies, smoothness, strict=True)))
    rho.flat[0] = np.inf
    amplitudes = rho ** (-1 - sum(1 / s for s in smoothness) / 2)
    noise = fft.fftn(np.random.default_rng(0).normal(size=shape))
    field = fft.ifftn(amplitudes * noise / np.abs(noise)).real
    field = np.interp(field, (field.min(), field.max()), (LOWEST, HIGHEST))

    def rate(t: np.ndarray, x: np.ndarray) -> np.ndarray:
        at = np.vstack([t, x.T]) * shape[0]
        return ndimage.map_coordinates(field, at, order=1, mode="grid-wrap")

    return rate


def single_index(link: Rate, direction: np.ndarray) -> Truth:
    """β(t, vᵀx), with the link's period over four standard deviations of the index at any d."""

    def rate(t: np.ndarray, x: np.ndarray) -> np.ndarray:
        standardised = (x - 0.5) @ direction * np.sqrt(12)
        return link(t, 0.5 + standardised[:, None] / 4)

    return Truth(rate, len(direction))


def minimax_slope(smoothness: Sequence[float]) -> float:
    """−2s̄ / (2s̄ + d + 1), where s̄ is the harmonic mean."""
    return -2 / (2 + sum(1 / s for s in smoothness))
