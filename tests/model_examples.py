"""Models put together by hand, on a window of length 10, whose answers have closed forms."""

import numpy as np
import polars as pl

from polarhazard.features import Encoder, Predictor
from polarhazard.history.keys import Stream, uniform
from polarhazard.history.schema import Covariate, Schema
from polarhazard.intensities import Gridded, Mixture, Surface
from polarhazard.model import Model

SPAN = 10.0
DOSE = Covariate("dose", None, 0.0, 2.0, False)
ARM = Covariate("arm", ("placebo", "drug"), 0.0, 1.0, False)
PEOPLE = pl.DataFrame({"dose": [0.0, 0.5, 2.0], "arm": ["drug", "placebo", "drug"]})


def polynomials(edges, coefficients):
    """On each cell, Σ coefficient × u^r, where u runs from −1 to 1."""
    return Surface(np.array(edges) / SPAN, (), (), SPAN * np.array(coefficients, float))


def steps(edges, rates):
    return polynomials(edges, np.array(rates)[:, None])


def proportional(first, last, *effects):
    """A straight line from ``first`` to ``last``, times exp(effects · features)."""
    baseline = np.log(SPAN * np.array([first, last]))
    score = Predictor.of("raw", dict(enumerate(effects)))
    return Gridded(np.array([0.0, 1.0]), "log", baseline, (score,), np.ones((1, 2)))


def rising():
    """0.02 t exp(dose)."""
    return proportional(1e-300, 0.2, 1.0)


def trial():
    """0.1 exp(dose), halved by the drug."""
    return model_of([proportional(0.1, 0.1, 1.0, np.log(0.5))], covariates=(DOSE, ARM))


def model_of(intensities, *, replicated=False, **changes):
    """A model with one intensity for each transition; a list stands for an even mixture."""
    survival = {
        "covariates": (DOSE,),
        "kind": "survival",
        "window": (0.0, SPAN),
        "states": ("entry", "event"),
        "transitions": ((0, 1),),
        "initial_states": (0,),
    }
    schema = Schema(**survival | changes)
    groups = [each if isinstance(each, list) else [each] for each in intensities]
    mixtures = tuple(Mixture(tuple(each), np.full(len(each), 1 / len(each))) for each in groups)
    members = pl.DataFrame({"family": ["Tensor"], "covariates": [["dose"]], "weight": [1.0]})
    return Model(schema, Encoder.plain(schema), mixtures, members, replicated=replicated)


def is_in_first_half(keys, seed=0):
    """Return which individuals are the learning sample of a fit's first split."""
    return uniform(keys, seed, Stream.FIRST_DEAL) < 0.5
