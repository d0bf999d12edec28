"""A spline's roughness penalties, learnt from its moments.

Each axis is split into a constant, a straight line and the rest, which is ordered by roughness.
Their products are the main effects and interactions of an analysis of variance. Each product gets
a penalty of its own by maximum marginal likelihood, so a surface can be rough in time, straight in
a covariate and free of interaction, all at once.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.linalg import lapack

from polarhazard.arrays import Floats, Integers
from polarhazard.sieves.solver import along_axes, minimise

_UPDATES = 6
# How fast the penalty grows with roughness. Slow growth suits a function that oscillates, since
# the level already bounds the frequency; fast growth suits a very smooth one.
_SLOW, _FAST = 0.25, 1.0
# With a smaller sieve or fewer events the two hardly differ.
_LEAST_FOR_CHOICE, _FEW_EVENTS = 50, 1000


def smooth(
    gram: Floats,
    target: Floats,
    differences: Sequence[Floats],
    masses: Sequence[Floats],
    noise: float,
    controls: Sequence[Floats],
    bound: float,
    share: float,
) -> tuple[Floats, float]:
    """The penalised, bounded minimiser of θᵀGθ − 2θᵀb, and its degrees of freedom.

    Parameters
    ----------
    differences, masses
        For each axis, the contrasts that measure roughness and the events under each function.
    noise
        The covariance of b is about this times G.
    share
        How much of the learnt penalties to apply.
    """
    frames, roughness = zip(*map(_frame, differences, masses, strict=True), strict=True)
    transposed = [vectors.T for vectors in frames]
    gram = along_axes(gram, 2 * transposed).reshape(gram.shape)
    target = along_axes(target, transposed).ravel()
    events = target[0] ** 2 / (gram[0, 0] * noise + 1e-300)
    is_rich = len(target) >= _LEAST_FOR_CHOICE and events > _FEW_EVENTS
    learnt = [
        _penalties(
            gram, target, [axis**growth for axis in roughness], noise, 130 if is_rich else 80
        )
        for growth in ((_SLOW, _FAST) if is_rich else (_SLOW,))
    ]
    if len(learnt) > 1:
        at = _smoothest(roughness, 400)
        inner = gram[np.ix_(at, at)]
        learnt.sort(key=lambda each: -round(_evidence(inner, target[at], each[0][at], noise), 4))
    diagonal, freedom = learnt[0]
    gram[np.diag_indices_from(gram)] += share * diagonal
    controls = [control @ vectors for control, vectors in zip(controls, frames, strict=True)]
    return along_axes(minimise(gram[None], target[None], controls, bound), frames).ravel(), freedom


def _frame(differences: Floats, mass: Floats) -> tuple[Floats, Floats]:
    """An axis's coefficient vectors from smooth to rough, and their relative roughness."""
    steps = np.diff(np.eye(len(mass)), axis=0)
    # A trace of first differences tells the constant from the straight line.
    bending = differences.T @ differences + 1e-5 * steps.T @ steps
    mass = mass + mass.mean() / 2 + 1e-9
    roots = np.sqrt(mass / mass.sum())
    roughness, vectors = np.linalg.eigh(bending / np.outer(roots, roots))
    roughness[2:] = roughness[2:] / roughness[2:3]
    roughness[:2] = 1
    return vectors / roots[:, None], roughness


def _penalties(
    gram: Floats, target: Floats, roughness: Sequence[Floats], noise: float, most: int
) -> tuple[Floats, float]:
    """The diagonal to add to G, by Fellner-Schall updates, and the degrees of freedom it leaves.

    They are learnt on the ``most`` smoothest functions.
    """
    shape = reduce(np.multiply.outer, roughness).ravel()
    parts: list[Integers] = [np.minimum(np.arange(len(axis)), 2) for axis in roughness]
    part: Integers = reduce(lambda a, b: np.add.outer(3 * a, b), parts).ravel()
    kept = _smoothest(roughness, most)
    inner, wanted = gram[np.ix_(kept, kept)], target[kept]
    own_part, own_shape = part[kept], shape[kept]
    unit = gram[0, 0]

    def diagonal_at(strengths: Floats) -> Floats:
        # The constant is not shrunk.
        return np.clip(np.append(0, strengths[1:]), 1e-10 * unit, 1e4 * unit)[part] * shape

    # Start from effects of a third of the rate.
    strengths = np.full(part.max() + 1, min(10 * noise * unit**2 / (target[0] ** 2 + 1e-300), unit))
    for _ in range(_UPDATES):
        diagonal = diagonal_at(strengths)[kept]
        root = lapack.dtrtri(np.linalg.cholesky(inner + np.diag(diagonal)).T)[0]
        theta = root @ (wanted @ root)
        used = 1 - diagonal * np.einsum("ij,ij->i", root, root)
        freedom, size = (
            np.bincount(own_part, w, len(strengths)) for w in (used, own_shape * theta**2)
        )
        strengths = np.where(size > 0, noise * freedom / (size + 1e-200), np.inf)
    diagonal = diagonal_at(strengths)
    # The frame is nearly orthogonal, which is good enough for counting the other functions.
    others = np.delete(gram.diagonal() / (gram.diagonal() + diagonal), kept)
    return diagonal, float(used.sum() + others.sum())


def _smoothest(roughness: Sequence[Floats], most: int) -> Integers:
    """The positions of about the ``most`` smoothest products of the axes' functions."""
    shape = reduce(np.multiply.outer, roughness).ravel()
    return np.flatnonzero(shape <= np.sort(shape)[:most][-1] * (1 + 1e-6))


def _evidence(gram: Floats, target: Floats, diagonal: Floats, noise: float) -> float:
    """Twice the log marginal likelihood of these penalties, up to a constant."""
    factor = np.linalg.cholesky(gram + np.diag(diagonal))
    explained = lapack.dtrtrs(factor.T, target, trans=1)[0]
    return float(
        explained @ explained / (noise + 1e-300) + np.log(diagonal / factor.diagonal() ** 2).sum()
    )
