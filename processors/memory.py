"""Reusing one batch's memory for the next."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from briki.allocator import keep_freed_memory


@contextmanager
def swept() -> Iterator[None]:
    """Free a batch's arrays when it ends. Lazy arrays form cycles, which Python would keep for many batches.

    With the collector paused they all stay in its youngest generation, which is quick to sweep.
    """
    keep_freed_memory()
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        if was_enabled:
            gc.enable()
