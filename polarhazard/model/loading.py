"""From a model file to a Model that is known to work."""

import os

import polars as pl

from polarhazard.errors import StorageError
from polarhazard.model import storage
from polarhazard.model.model import Model
from polarhazard.validation import local_path


def load(path: str | os.PathLike[str]) -> Model:
    """Read a file that ``Model.save`` wrote. Loading runs no code from the file.

    Raises
    ------
    StorageError
        If the file is missing, damaged, too large or from a newer release.
    """
    file = local_path("path", path)
    if not os.path.isfile(file):
        raise StorageError(f"There is no file {str(file)!r}.")
    try:
        model = storage.read(file)
        _exercise(model)
    except StorageError:
        raise
    except Exception as error:
        raise StorageError(
            f"{str(file)!r} is damaged, unreadable or not a model file ({error!r}). "
            "Copy it again, or save the model anew."
        ) from error
    return model


def _exercise(model: Model) -> None:
    """Use every part once, so that parts that do not fit together fail on loading."""
    repr(model)
    columns = {each.name: each.levels or [each.low] for each in model.schema.covariates}
    row = pl.DataFrame({name: values[:1] for name, values in columns.items()} or {"any": [0]})
    window = model.schema.window
    model.cumulative_hazard(row, window)
    model.survival(row, window, initial=model.schema.states[model.schema.initial_states[0]])
