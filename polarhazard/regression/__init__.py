"""Penalised regression of an intensity on terms, with the penalties learnt from the data."""

from polarhazard.regression.layout import STEADY, Block, Layout, Profile, Timeline
from polarhazard.regression.likelihood import Likelihood
from polarhazard.regression.newton import Regression, regress, tempered
from polarhazard.regression.shrinkage import Prior

__all__ = [
    "STEADY",
    "Block",
    "Layout",
    "Likelihood",
    "Prior",
    "Profile",
    "Regression",
    "Timeline",
    "regress",
    "tempered",
]
