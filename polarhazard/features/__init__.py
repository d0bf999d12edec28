"""Covariates as the numbers that families compute with."""

from polarhazard.features.encoder import Encoder, Factor, Feature, Features, Term
from polarhazard.features.predictor import Predictor
from polarhazard.features.warp import Warp

__all__ = ["Encoder", "Factor", "Feature", "Features", "Predictor", "Term", "Warp"]
