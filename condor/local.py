"""Worker processes on this machine."""

from __future__ import annotations

import atexit
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distributed import Client

# What only feeds the dashboard, and takes a twentieth of the cores.
_UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
}


def available_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _main_script_hidden() -> Iterator[None]:
    """Keep spawned workers from running the user's script again, so that it needs no `__main__` guard."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def dask_setup(worker: object) -> None:
    """Ctrl-C reaches every process on the terminal. Leave it to the driver, which stops the workers in good order."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    atexit.register(gc.freeze)  # spares the last sweep, which takes half a second


@contextmanager
def local_client(workers: int) -> Iterator[Client]:
    """Start `workers` single-threaded processes that listen on loopback only, and stop them on exit.

    They are not waited for.
    """
    import dask
    from distributed import Client, LocalCluster

    with (
        _main_script_hidden(),
        dask.config.set(_UNWATCHED),
        TemporaryDirectory(prefix="briki-") as scratch,
        LocalCluster(
            n_workers=0,
            preload=[__name__],
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            local_directory=scratch,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False, direct_to_workers=True) as client,
    ):
        cluster.scale(workers)
        yield client
