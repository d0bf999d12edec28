"""From a history to a model: the task graphs of each way of fitting."""

from polarhazard.fitting.adaptive import fit, fit_graph
from polarhazard.fitting.erm import erm
from polarhazard.fitting.given import aggregate
from polarhazard.fitting.linear import Aalen, Cox

__all__ = ["Aalen", "Cox", "aggregate", "erm", "fit", "fit_graph"]
