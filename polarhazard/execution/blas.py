"""Keeping BLAS to one thread while tasks, which are the parallelism, are running."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController


class _ProcessWideLimit:
    """A reference-counted limit on the libraries that have one thread count for the process.

    threadpoolctl's own context cannot be shared: it lets only the thread that set OpenBLAS's
    thread count restore it, and it overwrites a count that was set in the meantime.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._original_counts: dict[LibController, int] = {}

    def acquire(self, libraries: list[LibController]) -> None:
        with self._lock:
            self._reference_count += 1
            if self._reference_count > 1:
                return
            for library in libraries:
                original_count = library.num_threads
                # This has no effect while another thread is inside a threadpoolctl context.
                library.set_num_threads(1)
                if library.num_threads != original_count:
                    self._original_counts[library] = original_count
            OpenBLASController.clear_controlling_thread()

    def release(self) -> None:
        with self._lock:
            self._reference_count -= 1
            while self._original_counts and self._reference_count == 0:
                library, original_count = self._original_counts.popitem()
                # Any other count was set by the user after ``acquire``.
                if library.num_threads == 1:
                    OpenBLASController.clear_controlling_thread(force=True)
                    library.set_num_threads(original_count)
                    OpenBLASController.clear_controlling_thread()


_process_wide_limit = _ProcessWideLimit()


@functools.cache
def _find_libraries() -> tuple[list[LibController], list[LibController]]:
    """The BLAS libraries whose thread count is per thread, and those whose is per process."""
    # SciPy brings a BLAS of its own, which is found only once it is loaded.
    import scipy.linalg  # noqa: F401

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    per_thread = [
        library
        for library in libraries
        if library.internal_api == "mkl"
        or (library.internal_api == "openblas" and library.threading_layer == "openmp")
    ]
    return per_thread, [library for library in libraries if library not in per_thread]


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS in this thread. A process-wide limit lasts until all threads have exited it."""
    per_thread, per_process = _find_libraries()
    original_counts = {library: library.num_threads for library in per_thread}
    _process_wide_limit.acquire(per_process)
    try:
        for library in per_thread:
            library.set_num_threads(1)
        yield
    finally:
        for library, original_count in original_counts.items():
            library.set_num_threads(original_count)
        _process_wide_limit.release()
