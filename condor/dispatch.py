"""Tasks on Dask workers.

Everything crosses the scheduler as bytes, so it needs no briki. What all tasks share is in a worker plugin,
which the scheduler also gives to workers that join later.
"""

import inspect
import pickle
import secrets
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, Future, KilledWorker, WorkerPlugin
from distributed.comm import CommClosedError

from briki.condor import arrival
from briki.condor.shipment import Shipment, opened
from briki.errors import BrikiError
from briki.progress import note

_TASKS_PER_THREAD = 2
_GATHERED_AT_ONCE = 8
_RESUBMISSIONS = 2
_LOOK_EVERY = 2  # seconds
_PATIENCE = 20


def _caller() -> Callable[[str, bytes], tuple[str, Any]]:
    def call(name: str, task: bytes) -> tuple[str, Any]:  # local, so that it is pickled whole and not by name
        import pickle
        import threading
        import time

        from distributed import get_worker

        worker = get_worker()
        if name not in worker.plugins:  # it is late, since another worker died while it was handed out
            time.sleep(10)
        state = vars(worker.plugins[name])
        with vars(worker).setdefault("briki_lock", threading.Lock()):
            if "settled" not in state:
                names: dict = {"__name__": "arrival"}
                exec(state["source"], names)
                outcome = state["outcome"] = names["outcome"]
                state["settled"] = outcome(lambda: names["settle"](state["shipment"], worker.local_directory))
        kind, functions = state["settled"]
        return state["outcome"](lambda: functions[0](pickle.loads(task))) if kind == "result" else state["settled"]

    return call


class Dispatcher:
    """Runs tasks on a client. `watch` is called now and then with its threads, of which `starting` are to come."""

    def __init__(self, client: Client, watch: Callable[[int], None] | None = None, starting: int = 0) -> None:
        self._client, self._watch = client, watch
        self.threads, self._starting = sum(client.nthreads().values()), starting
        self._looked = self._last_served = time.monotonic()

    def _look(self) -> None:
        """Count the threads, which costs the scheduler a message as long as its list of workers."""
        if time.monotonic() - self._looked < _LOOK_EVERY:
            return
        try:
            self.threads = sum(self._client.nthreads().values())
        except OSError as error:
            raise CommClosedError(error) from error
        if self.threads:
            self._last_served = time.monotonic()
        if self._watch:
            self._watch(self.threads)
        elif time.monotonic() - self._last_served > _PATIENCE:
            self._last_served = float("inf")
            note("The cluster has no workers yet. Still waiting.")
        self._looked = time.monotonic()

    def run(
        self, shipment: Shipment, queue: deque[Any], backlog: int = 0, here: Callable[[Any], Any] | None = None
    ) -> Generator[tuple[Any, Any], None, None]:
        """Yield each task with its result. Two for each thread and `backlog` more are in flight at a time.

        With `here`, this process runs tasks too, in place of waiting.
        """
        client, name, plugin = self._client, f"briki-{secrets.token_hex(8)}", WorkerPlugin()
        vars(plugin).update(shipment=dict(shipment), source=inspect.getsource(arrival))
        running: dict[Future, tuple[Any, int]] = {}
        finished: SimpleQueue[Future] = SimpleQueue()
        call, numbers = _caller(), count()

        def submit(task: Any, attempt: int) -> None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")  # a task may carry its own input
                future = client.submit(call, name, pickle.dumps(task), key=(name, next(numbers)))
            running[future] = task, attempt
            future.add_done_callback(finished.put)

        def done() -> list[Future]:
            futures: list[Future] = []
            with suppress(Empty):
                while len(futures) < _GATHERED_AT_ONCE:
                    futures.append(finished.get(block=not (futures or (here and queue)), timeout=_LOOK_EVERY))
            return futures

        try:
            with suppress(OSError):  # a worker left just then
                client.register_plugin(plugin, name=name)
            while queue or running:
                while queue and len(running) < _TASKS_PER_THREAD * max(1, self.threads, self._starting) + backlog:
                    submit(queue.popleft(), 0)
                futures = done()
                for future, outcome in zip(futures, self._gather(futures), strict=True):
                    task, attempt = running.pop(future)
                    future.release()
                    if outcome is not None:
                        yield task, opened(*outcome)
                    elif attempt < _RESUBMISSIONS:
                        submit(task, attempt + 1)
                    else:
                        raise BrikiError(
                            "A task killed every worker that tried it, most likely for lack of memory. "
                            "Give the workers more, or use smaller tasks."
                        )
                self._look()
                if here and queue and not futures:
                    yield (task := queue.popleft()), here(task)
        except (CancelledError, CommClosedError) as error:
            raise BrikiError(
                f"The scheduler was lost ({str(error) or type(error).__name__}). "
                "Run the same command again: finished tasks are kept."
            ) from error
        finally:
            with suppress(Exception):  # the scheduler may be gone, and the first error is the one to show
                client.cancel(list(running))
                client.unregister_worker_plugin(name)

    def _gather(self, futures: list[Future]) -> list[Any]:
        """Each outcome, or None where the task's workers kept dying."""
        try:
            return self._client.gather(futures) if futures else []
        except KilledWorker:
            return [None] if len(futures) == 1 else [self._gather([future])[0] for future in futures]
