"""Aggregation with exponential weights: section 4."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from polarhazard.arrays import Floats
from polarhazard.families import Fits, Member
from polarhazard.grids import sums_by
from polarhazard.intensities import Mixture

# A candidate with less weight than this is left out, to keep predictions quick.
NEGLIGIBLE = 1e-3
# A half's held-out risk charges a member for all its variance, but averaging the halves removes
# half of that. This much log prior weight for each degree of freedom gives part of it back.
_CREDIT = 0.05


def exponential_weights(
    losses: Floats, temperature: float, log_prior: Floats | float = 0
) -> Floats:
    """Equation (35), where each loss is n times an empirical risk."""
    return softmax(log_prior - (losses - losses.min()) / temperature)


@dataclass(frozen=True, eq=False)
class Aggregate:
    """The intensity (34) of one split, and its members with their families and weights."""

    intensity: Mixture
    families: Sequence[str]
    members: Sequence[Member]
    weights: Floats

    @classmethod
    def of(
        cls, fits: Sequence[tuple[str, Fits]], temperature: float, *, with_prior: bool = False
    ) -> Aggregate:
        """Mix the members of each (family, fits).

        With ``with_prior`` the sieves of a candidate share one member's prior weight, and flexible
        members get a credit. Otherwise all members are alike, as in the paper.
        """
        sizes = np.array([len(fit.members) for _, fit in fits])
        owner = np.repeat(np.arange(len(fits)), sizes)
        members = [member for _, fit in fits for member in fit.members]
        losses = np.nan_to_num([member.loss for member in members], nan=np.inf)
        log_prior = _CREDIT * np.array([m.dimension for m in members]) - np.log(sizes[owner])
        weights = exponential_weights(losses, temperature, log_prior if with_prior else 0)
        shares = sums_by(owner, weights)
        is_kept = shares > NEGLIGIBLE * shares.max()
        weights = weights * is_kept[owner] / shares[is_kept].sum()
        shares = sums_by(owner, weights)
        kept = np.flatnonzero(is_kept).tolist()
        components = tuple(fits[at][1].mix(weights[owner == at] / shares[at]) for at in kept)
        return cls(
            Mixture(components, shares[kept]),
            [fits[at][0] for at in owner.tolist()],
            members,
            weights,
        )
