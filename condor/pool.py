"""The workers that a command uses. A cluster starts when it is first needed, and serves every stage after that."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from briki.condor import arrival, shipment
from briki.condor.choice import DEFAULT_WORKERS, JOBS, SUBMIT_FILE, Cluster, choose
from briki.condor.local import local_client
from briki.condor.shipment import FollowUps, no_follow_ups
from briki.errors import BrikiError

if TYPE_CHECKING:
    from distributed import Client

    from briki.condor.dispatch import Dispatcher
    from briki.condor.jobs import Jobs

Task = TypeVar("Task")

_BACKLOG = 200  # tasks that wait at the scheduler, from which an adaptive cluster sees that it should grow


class Pool:
    """This machine's cores, the user's `client`, or a named `cluster` of at most `workers`.

    A function and its tasks must pickle, and its results must be plain data: what msgpack holds.
    """

    def __init__(self, output: Path, workers: int | None, client: Client | None, cluster: Cluster | None) -> None:
        if workers is not None and workers < 1:
            raise BrikiError(f"workers: {workers} is too few. Ask for at least 1.")
        if client is not None and cluster is not None:
            raise BrikiError("cluster: a client is given too. Pass only one of them.")
        self.workers, self._client, self._output = workers, client, output
        self._choice = None if cluster is None else choose(cluster, workers)
        self._stack = ExitStack()
        self._libraries: shipment.Shipment = {}
        self._lent: set[str] = set()
        self._proved: set[str] = set()
        self._jobs: Jobs | None = None
        if self._choice and self._choice.kind in (JOBS, SUBMIT_FILE):
            from briki.condor import jobs

            self._jobs = jobs.Jobs(self._choice)

    @classmethod
    @contextmanager
    def of(
        cls, output: Path, workers: int | None, client: Client | None, cluster: Cluster | Pool | None
    ) -> Iterator[Pool]:
        """A pool that ends with the block, unless `cluster` is already one. Plain jobs are kept in `output`."""
        if isinstance(cluster, Pool):
            yield cluster
        else:
            pool = cls(output, workers, client, cluster)
            with pool._stack:
                yield pool

    @property
    def remote(self) -> bool:
        """Whether tasks run elsewhere than in processes of briki's own on this machine."""
        return self._client is not None or self._choice is not None

    @property
    def by_hand(self) -> bool:
        """Whether `run` only writes jobs, whose results are the `leftovers` of a later command."""
        return self._jobs is not None and self._jobs.by_hand

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        from briki.condor.dispatch import Dispatcher

        if self._client is not None:
            return Dispatcher(self._client)
        from briki.condor.clusters import connected

        assert self._choice is not None
        client, watch = self._stack.enter_context(connected(self._choice))
        return Dispatcher(client, watch)

    @property
    def threads(self) -> int:
        """How many tasks a remote pool runs at once, now or when it has grown."""
        if self._jobs:
            return self._jobs.threads
        grows = self._choice and not self._choice.is_address
        asked = self._choice.workers if self._choice else self.workers
        return max(self._dispatcher.threads, asked or (DEFAULT_WORKERS if grows else 2))

    def prove(self, modules: Iterable[str], question: Callable[[], Any] = bool, remedy: str = "") -> Any:
        """Have one worker import `modules` and answer `question`. Small libraries that it lacks are lent to all."""
        modules = sorted(set(modules) - self._proved)
        if not self.remote or self.by_hand or (question is bool and not modules):
            return question()
        with closing(self.run("proof", partial(arrival.prove, modules), deque([pickle.dumps(question)]))) as results:
            ((_, proof),) = results
        missing = proof["missing"]
        if not missing:
            self._lend(proof["borrowed"])
            self._proved.update(modules)
            return proof["answer"]
        if not (set(missing) <= set(shipment.LENDABLE) - self._lent and proof["platform"] == arrival.platform()):
            named = [name for name in missing if name not in shipment.LENDABLE] or list(missing)
            raise BrikiError(
                f"The worker on {proof['host']} ({proof['platform']}) cannot import {', '.join(named)}: "
                f"{missing[named[0]]}. Install that in the workers' Python{remedy}."
            )
        self._lend([*missing, *proof["borrowed"]])
        return self.prove(modules, question, remedy)

    def _lend(self, libraries: Iterable[str]) -> None:
        if new := set(libraries) - self._lent:
            self._lent |= new
            self._libraries = shipment.libraries(sorted(self._lent))

    def _folder(self, name: str) -> Path:
        return self._output / f"jobs-{name}"

    def leftovers(self, name: str) -> Iterator[Any]:
        """The results of plain jobs that an earlier `run` of this name did not wait for."""
        return self._jobs.leftovers(self._folder(name)) if self._jobs else iter(())

    def run(
        self,
        name: str,
        function: Callable[[Task], Any],
        queue: deque[Task],
        processes: int = 1,
        follow_ups: FollowUps = no_follow_ups,
        bulky: bool = False,
        brief: bool = False,
    ) -> Generator[tuple[Task, Any], None, None]:
        """Yield each task with its result as it finishes. The caller may add to `queue` meanwhile.

        `follow_ups` gives the tasks that a task and its result call for. A local pool uses `processes`. This one is
        among them if it is the only one, or if tasks are `brief`, so that it can hand out others between its own.
        `bulky` tasks carry their input, so few may wait. Close the iterator to stop.
        """
        if not queue:
            return
        with ExitStack() as stack:
            results: Generator[tuple[Task, Any], None, None]
            if self.remote:
                sent = {**shipment.package(), **self._libraries, **shipment.functions(function, follow_ups)}
                if self._jobs:
                    yield from self._jobs.run(self._folder(name), sent, queue)  # jobs do their own follow-ups
                    return
                results = self._dispatcher.run(sent, queue, 0 if bulky else _BACKLOG)
            elif processes > 1:
                from briki.condor.dispatch import Dispatcher

                dispatcher = Dispatcher(
                    stack.enter_context(local_client(processes - brief)), starting=processes - brief
                )
                results = dispatcher.run(
                    shipment.functions(function, follow_ups), queue, here=function if brief else None
                )
            else:
                results = _here(function, queue)
            for task, result in stack.enter_context(closing(results)):
                queue.extend(follow_ups(task, result))
                yield task, result


def _here(function: Callable[[Task], Any], queue: deque[Task]) -> Generator[tuple[Task, Any], None, None]:
    while queue:
        task = queue.popleft()
        yield task, function(task)
