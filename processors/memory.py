"""Reusing one batch's memory for the next."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # options of mallopt


@cache
def _keep_freed_memory() -> None:
    """Stop glibc from handing every large array back to the system, only to fault it in again.

    Dask starts workers with a trim threshold of 64 kB, which makes them a third slower.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, 2**28)
        mallopt(_MMAP_THRESHOLD, 2**25)


@contextmanager
def swept() -> Iterator[None]:
    """Free a batch's arrays when it ends. Lazy arrays form cycles, which Python would keep for many batches.

    With the collector paused they all stay in its youngest generation, which is quick to sweep.
    """
    _keep_freed_memory()
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        if was_enabled:
            gc.enable()
