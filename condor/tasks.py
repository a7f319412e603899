"""A queue of tasks, run in this process or on Dask workers."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Generator
from contextlib import nullcontext
from typing import TYPE_CHECKING, TypeVar

from briki.condor.local import local_client
from briki.errors import BrikiError

if TYPE_CHECKING:
    from distributed import Client, Future

Task = TypeVar("Task")
Result = TypeVar("Result")

_TASKS_PER_THREAD = 2


def run_tasks(
    function: Callable[[Task], Result], queue: deque[Task], workers: int = 1, client: Client | None = None
) -> Generator[tuple[Task, Result], None, None]:
    """Yield each task with its result as it finishes. The caller may add to `queue` meanwhile.

    Tasks run on `client`, or else on `workers` new processes; one worker means this process. Few tasks
    are in flight at a time, so finished results never pile up. Close the iterator to stop the workers.
    """
    if workers < 1:
        raise BrikiError(f"workers: {workers} is too few. Ask for at least 1.")
    if client is None and (workers == 1 or not queue):
        while queue:
            task = queue.popleft()
            yield task, function(task)
        return

    from distributed import KilledWorker, as_completed

    with nullcontext(client) if client else local_client(workers) as pool:
        running: dict[Future, Task] = {}
        finished = as_completed(loop=pool.loop)
        try:
            while queue or running:
                room = _TASKS_PER_THREAD * max(1, sum(pool.nthreads().values()))
                while queue and len(running) < room:
                    task = queue.popleft()
                    with warnings.catch_warnings():
                        warnings.filterwarnings("ignore", "Sending large graph")  # each task carries its own input
                        future = pool.submit(function, task, pure=False)
                    running[future] = task
                    finished.add(future)
                future = next(finished)
                yield running.pop(future), future.result()
        except KilledWorker as error:
            raise BrikiError(
                "A task killed every worker that tried it, most likely for lack of memory. "
                "Use fewer workers or smaller tasks."
            ) from error
        finally:
            pool.cancel(list(running))
