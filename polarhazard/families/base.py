"""The protocol between the fit and a family of members."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

from polarhazard.arrays import Floats
from polarhazard.families.training import Training
from polarhazard.intensities import Intensity
from polarhazard.moments import Batch, total_loss

# Fits to the two halves are averaged, which halves their variance and leaves their bias. Half the
# penalty that suits one half makes that average shrink as one fit to all the rows would.
HALF = 0.5


@dataclass(frozen=True, eq=False)
class Member:
    """One fitted function of the dictionary, as ``Model.members`` describes it.

    Attributes
    ----------
    loss
        n times its risk on the learning rows.
    features
        The positions of the features that it depends on.
    direction
        For a single index, the coefficient of each feature in the user's units.
    luck
        In a rehearsal, the deviance that it gains from noise beyond what its dimension says.
    """

    sieve: str
    loss: float
    dimension: float
    features: Sequence[int] = ()
    direction: Floats | None = None
    luck: float = 0.0


@dataclass(frozen=True, eq=False)
class Fits:
    """The members of one candidate, and ``mix``, from their weights to one intensity."""

    members: Sequence[Member]
    mix: Callable[[Floats], Intensity]

    def lucky(self, luck: Callable[[Member], float]) -> Fits:
        return Fits([replace(member, luck=luck(member)) for member in self.members], self.mix)


class Candidate(ABC):
    """Members that are shaped, and wait for sums over all the rows.

    The sums are taken on each partition and added up. They may be numbers, arrays, anything else
    with ``+``, or lists of these.
    """

    # Whether to drop it when its loss on a large training sample shows that it cannot win.
    can_be_dropped = True
    # Whether its form is known to be a rough patchwork.
    falls_short = False
    # Whether it has so many terms that it may imitate a simpler form, closely enough for a sample.
    may_imitate = False
    # Whether it is only worth its cost when the best of the others fall short.
    is_fallback = False

    def slope(self, training: Batch) -> Any:
        """Sums over training rows for ``step``. Called only if it was shaped on a subsample."""
        return 0.0

    def step(self, slope: Any) -> Candidate:
        """This candidate, improved with all the training rows."""
        return self

    def rehearse(self, sample: Batch) -> Fits:
        """The members as fitted to the training sample and scored on it too."""
        return self.solve(self.measure(sample, sample))

    @abstractmethod
    def measure(self, training: Batch, learning: Batch) -> Any:
        """Sums over a partition's rows for ``solve``."""

    @abstractmethod
    def solve(self, sums: Any) -> Fits:
        """Fit the members to the training rows, and score them on the learning rows."""


@runtime_checkable
class Family(Protocol):
    """Anything that proposes candidates, having seen the training rows only."""

    def propose(self, training: Training) -> Sequence[Candidate]: ...


@dataclass(frozen=True, eq=False)
class Fitted(Candidate):
    """A member that needs no more fitting, only its held-out risk."""

    intensity: Intensity
    name: str
    dimension: float = 0.0
    features: Sequence[int] = ()

    can_be_dropped = False

    def measure(self, training: Batch, learning: Batch) -> float:
        return total_loss(self.intensity, learning)

    def solve(self, sums: float) -> Fits:
        member = Member(self.name, sums, self.dimension, self.features)
        return Fits([member], lambda weights: self.intensity)
