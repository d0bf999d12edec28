"""The fitted model: predictions, state probabilities, intervals and storage."""

from polarhazard.model.loading import load
from polarhazard.model.model import Model

__all__ = ["Model", "load"]
