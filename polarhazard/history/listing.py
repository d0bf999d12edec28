"""Expanding paths, globs and directories into the data files that they stand for."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

from polarhazard.errors import DataError
from polarhazard.history import table_formats

type StorageOptions = dict[str, Any] | None

_WILDCARD = re.compile(r"[*?[]")
_HIDDEN_PREFIXES = (".", "_")


class FileStatus(NamedTuple):
    """The fields of ``os.stat`` that identify a file and that every write changes."""

    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int


class DataFile(NamedTuple):
    """A file as it was when it was listed.

    Attributes
    ----------
    directories
        The names of the directories between the given path and the file.
    status
        None for a URL.
    """

    path: str
    directories: tuple[str, ...]
    status: FileStatus | None

    @classmethod
    def from_path(cls, path: str, directories: Sequence[str] = ()) -> Self:
        return cls(path, tuple(directories), _read_status(path))

    def is_unmodified(self) -> bool:
        """Whether the file system shows that the file is the one that was listed."""
        try:
            return self.status is not None and self.status == _read_status(self.path)
        except OSError:
            return False


def list_files(paths: Iterable[str | os.PathLike[str]], options: StorageOptions) -> list[DataFile]:
    """The data files of each path in turn. A path that names a file is taken as it is."""
    files = [file for path in paths for file in _expand_path(_normalize_path(path), options)]
    _check_distinct(files)
    return files


def _read_status(path: str) -> FileStatus | None:
    if _is_url(path):
        return None
    stat = os.stat(path)
    return FileStatus(stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def _is_url(path: str) -> bool:
    return "://" in path


def _normalize_path(path: str | os.PathLike[str]) -> str:
    """A URL or an absolute path, since workers have working directories of their own."""
    text = os.fspath(path).removeprefix("file://")
    return text if _is_url(text) else _to_posix(os.path.abspath(os.path.expanduser(text)))


def _to_posix(path: str) -> str:
    return path.replace(os.sep, "/")


def _expand_path(path: str, options: StorageOptions) -> list[DataFile]:
    if not _is_url(path) and os.path.isdir(path):
        root, pattern = path.removesuffix("/") + "/", ""
        matches = sorted(_walk_directory(root))
    elif (wildcard := _find_wildcard(path)) is not None:
        root = path[: path.rindex("/", 0, wildcard) + 1]
        pattern = path.removeprefix(root)
        matches = _match_glob(path, options)
    elif path.endswith("/"):
        root, pattern = path, ""
        matches = _match_glob(f"{root}**/*", options)
    else:
        return [DataFile.from_path(path)]

    # As in a shell, a pattern such as "_part-*" asks for hidden entries.
    requested = [name for name in pattern.split("/") if name.startswith(_HIDDEN_PREFIXES)]
    files = []
    for match in matches:
        *directories, name = match.removeprefix(root).split("/")
        hidden = list(filter(_is_hidden_directory, directories))
        hidden += [name] if name.startswith(_HIDDEN_PREFIXES) else []
        if all(any(fnmatchcase(entry, each) for each in requested) for entry in hidden):
            files.append(DataFile.from_path(match, directories))
    # Polars leaves files of 0 bytes out of its own listings too.
    files = [file for file in files if file.status is None or file.status.size]

    data_paths = [file.path for file in files]
    if _is_url(root):
        table_formats.check_remote(root, data_paths, lambda glob: _match_glob(glob, options))
    else:
        table_formats.check_local(root, data_paths)
    if not files:
        raise DataError(
            f"There is no data file at {path!r}. Check the path. Files of 0 bytes, and entries "
            "below the path whose names start with '.' or '_', are not data."
        )
    if not pattern:
        _check_one_extension(path, data_paths)
    return files


def _check_one_extension(directory: str, paths: Iterable[str]) -> None:
    """Polars' error about a file that is not Parquet would not name the file."""
    examples = list({os.path.splitext(path)[1]: path for path in paths}.values())
    if len(examples) > 1:
        raise DataError(
            f"The directory {directory!r} holds files with different extensions, such as "
            f"{examples[0]!r} and {examples[1]!r}. Give a glob, such as '**/*.parquet' below it."
        )


def _find_wildcard(path: str) -> int | None:
    """The index of the first wildcard. HTTP has no listings, and its "?" starts a query."""
    if path.startswith(("http://", "https://")) or (not _is_url(path) and os.path.isfile(path)):
        return None
    return match.start() if (match := _WILDCARD.search(path)) else None


def _is_hidden_directory(name: str) -> bool:
    """Spark's rule, under which ``_key=1`` is a hive partition."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _walk_directory(directory: str) -> Iterator[str]:
    """The files below ``directory``. Hidden entries may be unreadable, so none is opened."""
    with os.scandir(directory) as scan:
        entries = [entry for entry in scan if not _is_hidden_directory(entry.name)]
    for entry in entries:
        if entry.is_dir():
            yield from _walk_directory(f"{directory}{entry.name}/")
        else:
            yield directory + entry.name


def _match_glob(glob: str, options: StorageOptions) -> list[str]:
    """The listing that ``pl.scan_parquet`` makes. No public function lists without reading."""
    from polars.io._expand_paths import _expand_paths

    return list(map(_to_posix, _expand_paths(glob, storage_options=options).collect()["path"]))


def _check_distinct(files: Sequence[DataFile]) -> None:
    seen: dict[object, str] = {}
    for path, _, status in files:
        # A file system without inode numbers reports 0.
        identity = (status.device, status.inode) if status and status.inode else path
        if identity in seen:
            alias = "" if seen[identity] == path else f", the second time as {path!r}"
            raise DataError(
                f"The file {seen[identity]!r} is listed twice{alias}, so its rows would count "
                "twice. Give paths and globs that reach each file once."
            )
        seen[identity] = path
