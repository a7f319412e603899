"""Having the C library keep the memory that one batch frees for the next."""

import ctypes
import platform
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # options of mallopt


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing every large array back to the system, only to fault it in again.

    Dask starts workers with a trim threshold of 64 kB, which makes them a third slower.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, 2**28)
        mallopt(_MMAP_THRESHOLD, 2**25)
