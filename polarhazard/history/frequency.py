"""Rows with frequency weights, sampled and split as their repeated rows would be."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from polarhazard.arrays import Floats, Integers
from polarhazard.history.keys import scramble
from polarhazard.history.rows import Rows

# A table with more rows than this, once repeated, is split into about this many subgroups.
MAX_SUBGROUP_COUNT = 250_000
# Above this mean, a binomial count is drawn from its normal approximation.
_MAX_EXACT_MEAN = 50


def sample_individuals(
    rows: Rows, draws: Floats, probability: Floats | float
) -> tuple[Rows, Integers]:
    """Keep each individual with ``probability``, given a uniform draw for each row's key.

    Returns the rows and their indices. A row with a frequency keeps a binomial part of it.
    """
    if rows.frequency is None:
        kept = np.flatnonzero(draws < probability)
        return rows[kept], kept
    return keep_counts(rows, invert_binomial(rows.frequency, probability, draws))


def sample_complement(rows: Rows, draws: Floats, probability: float) -> tuple[Rows, Integers]:
    """Keep the individuals that ``sample_individuals`` leaves out."""
    if rows.frequency is None:
        kept = np.flatnonzero(draws >= probability)
        return rows[kept], kept
    return keep_counts(rows, rows.frequency - invert_binomial(rows.frequency, probability, draws))


@dataclass(frozen=True)
class SubgroupSplitter:
    """Splits a row of frequency w into ⌈w × ``fraction``⌉ subgroups with keys of their own.

    Each subgroup gets its own draws, so tied events are jittered to many times. Without ids, keys
    count individuals from ``first_key``, as the row indices of the repeated table do.
    """

    fraction: float
    first_key: int | None

    def __call__(self, rows: Rows) -> tuple[Rows, Integers]:
        assert rows.frequency is not None
        frequency = rows.frequency.astype(np.int64)
        subgroup_counts = np.ceil(frequency * self.fraction).astype(np.int64)
        row_index = np.repeat(np.arange(len(rows)), subgroup_counts)
        first_subgroup = subgroup_counts.cumsum() - subgroup_counts
        subgroup_index = np.arange(len(row_index)) - first_subgroup[row_index]
        quotient, remainder = np.divmod(frequency[row_index], subgroup_counts[row_index])
        sizes = quotient + (subgroup_index < remainder)
        if self.first_key is None:
            keys = scramble(rows.key, 0, 0)[row_index] + subgroup_index.astype(np.uint64)
        else:
            keys = (self.first_key + sizes.cumsum() - sizes).astype(np.uint64)
        return replace(rows[row_index], key=keys).replace_frequency(sizes.astype(float)), row_index


def keep_counts(rows: Rows, counts: Floats) -> tuple[Rows, Integers]:
    """Return the rows with ``counts`` as their frequencies, where positive, and their indices."""
    kept = np.flatnonzero(counts)
    return rows[kept].replace_frequency(counts[kept]), kept


def invert_binomial(trial_counts: Floats, probability: Floats | float, draws: Floats) -> Floats:
    """Return binomial counts by inversion. A single trial succeeds if draw < ``probability``."""
    probability = np.broadcast_to(probability, draws.shape)
    # Inversion counts the rarer outcome, so that the probability of none does not underflow.
    is_flipped = probability > 0.5
    rare, quantiles = np.where(is_flipped, [1 - probability, draws], [probability, 1 - draws])
    means, counts = trial_counts * rare, np.zeros(len(draws))
    large = np.flatnonzero(means > _MAX_EXACT_MEAN)
    deviations = ndtri(quantiles[large].clip(1e-16, 1 - 1e-16))
    deviations *= np.sqrt(means[large] * (1 - rare[large]))
    counts[large] = np.rint(means[large] + deviations).clip(0, trial_counts[large])

    active = np.flatnonzero(means <= _MAX_EXACT_MEAN)
    masses = np.exp(trial_counts[active] * np.log1p(-rare[active]))
    remainders = quantiles[active] - masses
    while (is_active := (remainders > 0) & (masses > 0)).any():
        active, masses, remainders = active[is_active], masses[is_active], remainders[is_active]
        masses *= (trial_counts[active] - counts[active]) / (counts[active] + 1)
        masses *= rare[active] / (1 - rare[active])
        counts[active] += masses > 0
        remainders -= masses
    return np.where(is_flipped, trial_counts - counts, counts)
