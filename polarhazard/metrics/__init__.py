"""Scores of a model on held-out data, and the classical curves to lay beside it."""

from polarhazard.metrics.calibration import calibration
from polarhazard.metrics.losses import integrals, log_likelihood, martingale_residuals, risk
from polarhazard.metrics.marginal import aalen_johansen, kaplan_meier, nelson_aalen
from polarhazard.metrics.resampling import cross_validate, importance
from polarhazard.metrics.survival import auc, brier_score, concordance, integrated_brier_score

__all__ = [
    "aalen_johansen",
    "auc",
    "brier_score",
    "calibration",
    "concordance",
    "cross_validate",
    "importance",
    "integrals",
    "integrated_brier_score",
    "kaplan_meier",
    "log_likelihood",
    "martingale_residuals",
    "nelson_aalen",
    "risk",
]
