"""How much to shrink each block of coefficients, by empirical Bayes.

A block's coefficients are normal with one variance, which is nearly 0 or lies on a wide grid.
Blocks of one kind share a distribution over that grid, and teach it to each other. So many
small effects are shrunk alike, while a few large ones among noise are kept whole and the noise
is removed. Each block then gets the one variance that shrinks it as its posterior does.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from polarhazard.arrays import Floats, Integers

# Variances, in units of what the data can resolve.
_GRID = np.append(1e-3, 2.0 ** np.arange(-2, 34))
_SLAB = 1 / np.arange(4, len(_GRID) + 3)
# The distribution over the grid before any block is seen, worth two blocks.
_BELIEF = np.append(1, _SLAB / _SLAB.sum())


@dataclass(frozen=True)
class Prior:
    """What is assumed of each kind of block.

    Attributes
    ----------
    free
        Kinds that are not shrunk.
    pooled
        Kinds whose blocks all have the same variance: a ridge penalty.
    unseen
        By kind, how many more blocks were screened out. They count as having no effect.
    """

    free: frozenset[str] = frozenset()
    pooled: frozenset[str] = frozenset()
    unseen: Mapping[str, int] = field(default_factory=dict)

    def precisions(
        self,
        kinds: Mapping[tuple[str, int], Integers],
        curvature: Floats,
        target: Floats,
        current: Floats,
    ) -> Floats:
        """Update the prior precisions, for the log-likelihood θᵀtarget − θᵀ(curvature)θ / 2."""
        covariance = np.linalg.inv(curvature + np.diag(current))
        mean, diagonal = covariance @ target, curvature.diagonal()
        updated = np.empty_like(current)
        for (kind, _), positions in kinds.items():
            unit = max(diagonal[positions].max(axis=1).mean(), 1e-12 * diagonal.max())
            if kind == "level" or kind in self.free:
                updated[positions] = 1e-8 * unit
                continue
            blocks = covariance[positions[:, :, None], positions[:, None]]
            evidence, freedom = _evidence(blocks, mean[positions], current[positions], _GRID / unit)
            if kind in self.pooled:
                evidence, freedom = (a.sum(axis=0, keepdims=True) for a in (evidence, freedom))
            posterior = _posterior(evidence, self.unseen.get(kind, 0))
            updated[positions] = unit / _matching_variance(posterior, freedom)[:, None]
        return updated


def _evidence(
    covariance: Floats, mean: Floats, precision: Floats, variances: Floats
) -> tuple[Floats, Floats]:
    """Each block's log marginal likelihood and degrees of freedom at each variance."""
    if mean.shape[1] == 1:
        spread, rotated = covariance[:, 0], mean
    else:
        spread, frame = np.linalg.eigh(covariance)
        rotated = (mean[:, None] @ frame)[:, 0]
    spread = np.maximum(spread, 1e-15 * np.abs(spread).max())
    # Taking the block's own prior out leaves what the data and the other blocks say of it.
    information = np.maximum(1 / spread - precision, 1e-9 * precision)[..., None]
    score = (rotated / spread)[..., None]
    ratio = 1 + information * variances
    evidence = (score**2 * variances / ratio - np.log(ratio)).sum(axis=1) / 2
    return evidence, (information * variances / ratio).sum(axis=1)


def _posterior(evidence: Floats, unseen: int) -> Floats:
    likelihood = np.exp(evidence - evidence.max(axis=1, keepdims=True))
    belief = _BELIEF.copy()
    belief[0] += unseen
    posterior = np.zeros_like(likelihood)
    for _ in range(1 if len(evidence) == 1 else 6):
        posterior = likelihood * (belief + posterior.sum(axis=0) - posterior)
        posterior /= posterior.sum(axis=1, keepdims=True)
    return posterior


def _matching_variance(posterior: Floats, freedom: Floats) -> Floats:
    """The variance, in the grid's units, that leaves the posterior's mean degrees of freedom."""
    wanted = (posterior * freedom).sum(axis=1)
    upper = np.clip((freedom < wanted[:, None]).sum(axis=1), 1, len(_GRID) - 1)
    low, high = (freedom[np.arange(len(upper)), at] for at in (upper - 1, upper))
    share = np.clip((wanted - low) / np.maximum(high - low, 1e-300), 0, 1)
    return _GRID[upper - 1] + share * (_GRID[upper] - _GRID[upper - 1])
