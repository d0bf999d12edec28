"""Fitted intensities, in unit time. They hold no training rows."""

from polarhazard.intensities.base import Intensity
from polarhazard.intensities.gridded import Gridded
from polarhazard.intensities.mixture import Mixture
from polarhazard.intensities.spliced import Spliced
from polarhazard.intensities.surface import Surface
from polarhazard.intensities.trees import Trees

__all__ = ["Gridded", "Intensity", "Mixture", "Spliced", "Surface", "Trees"]
