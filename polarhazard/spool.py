"""Putting arrays of records aside, in bounded memory."""

from contextlib import suppress
from dataclasses import dataclass
from io import SEEK_END
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from polarhazard.errors import StorageError

_HELD_BYTES = 1 << 26


@dataclass(frozen=True, eq=False)
class Filed:
    """An array of records in a file. Any thread can read a slice of it."""

    file: IO[bytes]
    lock: Lock
    offset: int
    height: int
    record: np.dtype[Any]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        first, last, _ = rows.indices(self.height)
        with self.lock:
            self.file.seek(self.offset + self.record.itemsize * first)
            data = self.file.read(self.record.itemsize * (last - first))
        return np.frombuffer(data, self.record)


class Spool:
    """A place to put records aside: memory at first, and then a temporary file."""

    def __init__(self) -> None:
        self._room, self._lock = _HELD_BYTES, Lock()
        self._file: IO[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file is not None:
            # On a full disk, closing would fail again and hide the first error.
            with suppress(OSError):
                self._file.close()

    def put(self, records: NDArray[Any]) -> NDArray[Any] | Filed:
        """The records, to be read again by slicing."""
        self._room -= records.nbytes
        if self._room >= 0:
            return records
        try:
            with self._lock:
                self._file = self._file or TemporaryFile(prefix="polarhazard-")  # noqa: SIM115
                offset = self._file.seek(0, SEEK_END)
                self._file.write(records.ravel().view(np.uint8).data)
                self._file.flush()
        except OSError as error:
            raise StorageError(
                f"Cannot sort the rows in {gettempdir()!r}: {error.strerror}. Set the environment "
                "variable TMPDIR to a folder with more room."
            ) from error
        record = np.dtype((records.dtype, records.shape[1:]))
        return Filed(self._file, self._lock, offset, len(records), record)
