"""Checks of arguments that calls of every kind share."""

import os
from numbers import Integral
from pathlib import Path
from typing import Any

from polarhazard.errors import OptionError, StorageError


def whole_number(name: str, value: Any, least: int) -> int:
    """The value of an option that counts something."""
    if not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name} is a whole number, at least {least}, not {value!r}.")
    return int(value)


def local_path(
    name: str, path: str | os.PathLike[str], error: type[Exception] = StorageError
) -> Path:
    """A path on a file system, with ``~`` expanded."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text or "://" in text:
        raise error(f"{name} must be a path on a file system; got {path!r}.")
    return Path(os.path.expanduser(text))
