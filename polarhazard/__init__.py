"""Adaptive estimation of the intensity of a counting process."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from polarhazard import metrics
from polarhazard.errors import (
    ClusterError,
    DataError,
    LimitError,
    OptionError,
    PolarHazardError,
    PolarHazardWarning,
    StorageError,
)
from polarhazard.execution import local_cluster
from polarhazard.families import Boosting, LogAdditive, Rules, SingleIndex, Tensor, TwoIndex
from polarhazard.fitting import Aalen, Cox, aggregate, erm, fit, fit_graph
from polarhazard.history import EventHistory
from polarhazard.metrics import integrals, risk
from polarhazard.model import Model, load
from polarhazard.sieves import PiecewisePolynomial, Spline, Wavelet
from polarhazard.simulation import simulate

__version__ = version("polarhazard")

__all__ = [
    "Aalen",
    "Boosting",
    "ClusterError",
    "Cox",
    "DataError",
    "EventHistory",
    "LimitError",
    "LogAdditive",
    "Model",
    "OptionError",
    "PiecewisePolynomial",
    "PolarHazardError",
    "PolarHazardWarning",
    "Rules",
    "SingleIndex",
    "Spline",
    "StorageError",
    "Tensor",
    "TwoIndex",
    "Wavelet",
    "aggregate",
    "erm",
    "fit",
    "fit_graph",
    "integrals",
    "load",
    "local_cluster",
    "metrics",
    "risk",
    "simulate",
]


def __getattr__(name: str) -> ModuleType:
    """Import ``plot`` and ``sklearn``, which need optional packages, when they are first used."""
    if name in ("plot", "sklearn"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
