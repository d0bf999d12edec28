"""Model files: a zip archive of one JSON document and the arrays that it points to.

The document holds a flat table of objects, each of which refers only to earlier ones, so that what
several components share is stored once. Loading builds nothing but the classes of ``stored_names``.
"""

import io
import json
import math
import os
import zipfile
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import polars as pl

from polarhazard import limits
from polarhazard.errors import StorageError
from polarhazard.model.model import Model
from polarhazard.model.stored_names import FORMAT, STORED_CLASSES, STORED_NAMES
from polarhazard.validation import local_path

_DOCUMENT = "model.json"
_ARRAYS = "arrays.bin"
_ALIGNMENT = 16
_SCALAR_TYPES = (pl.Boolean, pl.String, pl.Float32, pl.Float64, pl.Null)
_INTEGER_TYPES = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)
_COLUMN_TYPES = {
    str(dtype): dtype
    for scalar in (*_SCALAR_TYPES, *_INTEGER_TYPES)
    for dtype in (scalar(), pl.List(scalar))
}


def write(model: Model, path: str | os.PathLike[str]) -> None:
    """Replace the file at ``path``, in one step, with one that holds ``model``."""
    target, writer = local_path("path", path), _Writer()
    root = {name: writer.encode(part) for name, part in _get_stored_fields(model).items()}
    document = json.dumps({"format": FORMAT, "objects": writer.objects, "model": root}).encode()
    entries = {_DOCUMENT: document, _ARRAYS: writer.arrays.getvalue()}
    _check_size(sum(map(len, entries.values())))

    draft = Path(f"{target}.{uuid4().hex[:8]}.part")
    try:
        with draft.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, content in entries.items():
                    # A ZipInfo carries no clock time, so equal models give equal files.
                    archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise StorageError(f"Cannot write {os.fspath(path)!r}: {error.strerror}.") from error
    finally:
        if os.path.exists(draft):
            draft.unlink()


def read(path: Path) -> Model:
    """The model that ``write`` was given. A damaged file may raise any exception."""
    _check_size(path.stat().st_size)
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(entry.file_size for entry in archive.infolist()))
        document = json.loads(_entry(archive, _DOCUMENT))
        if document["format"] > FORMAT:
            raise StorageError(
                f"{str(path)!r} has format {document['format']}, and this release reads formats up "
                f"to {FORMAT}. Upgrade polarhazard."
            )
        reader = _Reader(_entry(archive, _ARRAYS), document["format"])
    for entry in document["objects"]:
        reader.add(entry)
    return reader.build_instance("Model", document["model"])


class _Writer:
    """Turns values into JSON: scalars as they are, tuples as lists, the rest as references."""

    def __init__(self) -> None:
        self.objects: list[dict[str, Any]] = []
        self.arrays = io.BytesIO()
        self._positions: dict[object, int] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if type(value) is tuple:
            return [self.encode(item) for item in value]
        is_array = isinstance(value, np.ndarray)
        key = (value.dtype.str, value.shape, value.tobytes()) if is_array else id(value)
        if key not in self._positions:
            self.objects.append(self._describe(value))
            self._positions[key] = len(self.objects) - 1
        return {"object": self._positions[key]}

    def _describe(self, value: Any) -> dict[str, Any]:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            self.arrays.write(bytes(-self.arrays.tell() % _ALIGNMENT))
            offset = self.arrays.tell()
            self.arrays.write(value.tobytes())
            return {"array": value.dtype.str, "shape": value.shape, "offset": offset}
        if isinstance(value, pl.DataFrame):
            return {"frame": [_column(column) for column in value]}
        if type(value) in STORED_NAMES:
            parts = {name: self.encode(part) for name, part in _get_stored_fields(value).items()}
            return {"class": STORED_NAMES[type(value)], "fields": parts}
        raise StorageError(
            f"The model holds a {type(value).__name__}, which a model file cannot: files hold "
            "numbers and text, never code. Leave your own functions out of the model, or pickle it."
        )


class _Reader:
    """The inverse of ``_Writer``."""

    def __init__(self, arrays: bytes, file_format: int) -> None:
        self._format = file_format
        self._objects: list[Any] = []
        self._arrays = arrays

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(self.decode(item) for item in value)
        return self._objects[value["object"]] if isinstance(value, dict) else value

    def add(self, entry: dict[str, Any]) -> None:
        built: Any
        if "array" in entry:
            size = math.prod(entry["shape"])
            built = np.frombuffer(self._arrays, entry["array"], size, entry["offset"])
            built = built.reshape(entry["shape"])
        elif "frame" in entry:
            built = pl.DataFrame(
                pl.Series(name, values, _COLUMN_TYPES[dtype])
                for name, dtype, values in entry["frame"]
            )
        else:
            built = self.build_instance(entry["class"], entry["fields"])
        self._objects.append(built)

    def build_instance(self, class_name: str, values: dict[str, Any]) -> Any:
        python_class, fields = STORED_CLASSES[class_name]
        for name, field in fields.items():
            # The default of a newer field must not stand in for a value that was lost.
            if name not in values and field.first_format <= max(self._format, 1):
                raise KeyError(f"{class_name} lacks the required field {name!r}")
        return python_class(
            **{fields[name].attribute: self.decode(v) for name, v in values.items()}
        )


def _get_stored_fields(value: Any) -> dict[str, Any]:
    fields = STORED_CLASSES[STORED_NAMES[type(value)]].fields
    return {name: getattr(value, field.attribute) for name, field in fields.items()}


def copy_without_caches(value: Any, copies: dict[int, Any]) -> Any:
    """Return a copy built from the stored fields alone, in which shared objects stay shared."""
    if id(value) not in copies:
        if type(value) is tuple:
            copies[id(value)] = tuple(copy_without_caches(item, copies) for item in value)
        elif type(value) in STORED_NAMES:
            fields = STORED_CLASSES[STORED_NAMES[type(value)]].fields.values()
            parts = {field.attribute: getattr(value, field.attribute) for field in fields}
            copies[id(value)] = type(value)(
                **{name: copy_without_caches(part, copies) for name, part in parts.items()}
            )
        else:
            return value
    return copies[id(value)]


def _column(column: pl.Series) -> tuple[str, str, list[Any]]:
    if str(column.dtype) not in _COLUMN_TYPES:
        column = column.cast(pl.String)
    return column.name, str(column.dtype), column.to_list()


def _entry(archive: zipfile.ZipFile, name: str) -> bytes:
    """An entry's bytes, never inflated past the size that it declares."""
    with archive.open(name) as entry:
        return entry.read(archive.getinfo(name).file_size + 1)


def _check_size(size: int) -> None:
    if size > limits.MODEL_FILE_BYTES:
        raise StorageError(
            f"The model takes {size:,} bytes, and the limit is {limits.MODEL_FILE_BYTES:,}. Fit "
            "with a smaller dictionary, or raise polarhazard.limits.MODEL_FILE_BYTES."
        )
