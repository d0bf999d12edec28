"""The names in model files. They never change, whatever the classes and fields are called."""

from typing import NamedTuple

from polarhazard.features import Encoder, Factor, Feature, Predictor, Warp
from polarhazard.history import Covariate, Schema
from polarhazard.history.recording import Cells
from polarhazard.intensities import Gridded, Mixture, Spliced, Surface, Trees
from polarhazard.intensities.point_masses import PointMasses, PointMassIntensity
from polarhazard.intensities.rebased import Rebased
from polarhazard.model.model import Model

FORMAT = 4


class StoredField(NamedTuple):
    """A field's Python name, and the first format in which every file has it."""

    attribute: str
    first_format: int = 1


class StoredClass(NamedTuple):
    """A class, and its fields by their stored names."""

    python_class: type
    fields: dict[str, StoredField]


def _define_class(python_class: type, names: str, **other_fields: StoredField) -> StoredClass:
    """``names`` lists the fields of the class's first format that kept their Python names."""
    fields = {name: StoredField(name) for name in names.split()}
    return StoredClass(python_class, fields | other_fields)


STORED_CLASSES = {
    "Model": _define_class(
        Model,
        "schema encoder intensities members coefficients directions replicated",
        first_event_model=StoredField("first_event_model", 4),
    ),
    "Schema": _define_class(
        Schema,
        "covariates kind window states transitions initial_states unit",
        cause=StoredField("cause", 2),
        rounding=StoredField("rounding", 3),
        recurrent_transitions=StoredField("recurrent_transitions", 4),
    ),
    "Covariate": _define_class(Covariate, "name levels low high has_missing"),
    "Encoder": _define_class(Encoder, "columns"),
    "Feature": _define_class(
        Feature, "covariate role level fill extent fence centre scale warp is_binary"
    ),
    "Warp": _define_class(Warp, "low high bend"),
    "Factor": _define_class(Factor, "kind feature argument"),
    "Predictor": _define_class(Predictor, "terms coefficients"),
    "Trees": _define_class(Trees, "features thresholds values"),
    "Mixture": _define_class(Mixture, "components weights"),
    "Surface": _define_class(
        Surface, "edges coordinates coordinate_edges coefficients", offset=StoredField("offset", 2)
    ),
    "Gridded": _define_class(Gridded, "edges link baseline effects profiles bound trees"),
    "Spliced": _define_class(Spliced, "head horizon rate"),
    "Rebased": _define_class(Rebased, "intensity encoder own other"),
    "Cells": _define_class(Cells, "times starts stops is_instant"),
    "PointMasses": _define_class(PointMasses, "intensity cell_indices positions"),
    "PointMassIntensity": _define_class(
        PointMassIntensity, "continuous cells masses competing_masses bound"
    ),
}
STORED_NAMES = {stored.python_class: name for name, stored in STORED_CLASSES.items()}
