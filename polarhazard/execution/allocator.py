"""Avoiding page faults on large temporary arrays, without configuring the allocator."""

import functools

import numpy as np

# For worker processes: glibc reads these at startup. The MALLOC_TRIM_THRESHOLD_ that Dask would
# set returns every large array to the system, and page faults then take half of a fit's time.
MALLOC_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_TOP_PAD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}

# glibc adapts only to blocks smaller than 32 MiB.
_WARM_UP_BYTES = 31 << 20


@functools.cache
def warm_up_allocator() -> None:
    """Allocate and free one large array, without touching its pages.

    glibc serves arrays up to the size of the largest one freed so far from reusable heap memory.
    Its thresholds stay dynamic, and any that the user has set stay in effect.
    """
    np.empty(_WARM_UP_BYTES, np.uint8)
