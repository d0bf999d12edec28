"""What members to try. Each family is shaped by the training rows only."""

from polarhazard.families.base import Candidate, Family, Fits, Fitted, Member
from polarhazard.families.boosting import Boosting
from polarhazard.families.log_additive import LogAdditive
from polarhazard.families.points import Points, draw_points
from polarhazard.families.projection import projections
from polarhazard.families.rules import Rules
from polarhazard.families.single_index import SingleIndex
from polarhazard.families.tensor import Tensor
from polarhazard.families.training import Training
from polarhazard.families.two_index import TwoIndex

__all__ = [
    "Boosting",
    "Candidate",
    "Family",
    "Fits",
    "Fitted",
    "LogAdditive",
    "Member",
    "Points",
    "Rules",
    "SingleIndex",
    "Tensor",
    "Training",
    "TwoIndex",
    "draw_points",
    "projections",
]
