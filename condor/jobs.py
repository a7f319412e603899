"""Tasks as plain HTCondor jobs, for nodes that cannot call back. HTCondor carries the files both ways."""

import hashlib
import inspect
import pickle
import shlex
import shutil
import sys
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgpack
from dask.utils import parse_bytes
from pydantic import Field, ValidationError, field_validator

from briki.atomic import replacing
from briki.condor import arrival
from briki.condor.choice import DEFAULT_WORKERS, SUBMIT_FILE, Choice
from briki.condor.schedd import Queue, condor, last_words
from briki.condor.shipment import Shipment, opened
from briki.errors import BrikiError, LeftToJobsError
from briki.settings import Settings

SUBMIT = "jobs.sub"
_LONGEST_POLL = 30  # seconds


class JobSettings(Settings):
    """These keys mean what they do to dask-jobqueue, so one file serves both ways."""

    python: str = shlex.quote(sys.executable)
    cores: int = 1
    memory: str = "2 GB"
    disk: str = "2 GB"
    job_script_prologue: tuple[str, ...] = ()
    job_extra_directives: dict[str, Any] = Field(default_factory=dict)

    @field_validator("memory", "disk")
    @classmethod
    def _is_a_size(cls, size: str) -> str:
        parse_bytes(size)
        return size


def _script(settings: JobSettings) -> str:
    command = f'exec {settings.python} arrival.py "$1.tasks" "$1.results"'
    return "\n".join(["#!/bin/sh", ': > "$1.results"', *settings.job_script_prologue, command, ""])


def submit_file(settings: JobSettings, queue: Queue, jobs: int) -> str:
    """Every path in it is relative to its folder, so nothing in that folder's name can be taken for a macro."""
    directives = {
        "batch_name": "briki",
        "executable": "job.sh",
        "arguments": "$(ProcId)",
        "should_transfer_files": "YES",
        "transfer_output_files": "$(ProcId).results",
        "output": "$(ProcId).out",
        "error": "$(ProcId).err",
        "log": "jobs.log",
        "request_cpus": settings.cores,
        "request_memory": parse_bytes(settings.memory) // 2**20,
        "request_disk": parse_bytes(settings.disk) // 2**10,
        "max_retries": 3,
        "retry_until": 127,  # the shell found no Python
    }
    sent = ["arrival.py", "shipment", "$(ProcId).tasks", settings.job_extra_directives.get("transfer_input_files")]
    directives |= (
        settings.job_extra_directives | queue.directive | {"transfer_input_files": ",".join(filter(None, sent))}
    )
    return "".join(f"{key} = {value}\n" for key, value in directives.items()) + f"queue {jobs}\n"


def _records(path: Path) -> Iterator[list[Any]]:
    """The whole records of a job's results, which may be cut off."""
    if path.exists():
        with path.open("rb") as stream:
            yield from msgpack.Unpacker(stream, max_buffer_size=0, strict_map_key=False)


class Jobs:
    """Jobs that are written to a folder and, unless that is left to the user, submitted and awaited."""

    def __init__(self, choice: Choice) -> None:
        try:
            self._settings = JobSettings.model_validate(choice.options)
        except ValidationError as failure:
            problem = failure.errors()[0]
            cause = problem.get("ctx", {}).get("error", problem["msg"])
            key = getattr(cause, "key", None) or problem["loc"][0]
            raise BrikiError(f"cluster: {key}: {cause}") from None
        self.threads = choice.workers or DEFAULT_WORKERS
        self.by_hand = choice.kind == SUBMIT_FILE

    @staticmethod
    def _queue(folder: Path) -> Queue:
        return Queue(hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16])

    def leftovers(self, folder: Path) -> Iterator[Any]:
        """The results of jobs that no run waited for. Their folder is then removed."""
        if not (folder / SUBMIT).exists():
            return
        queue = self._queue(folder)
        if self.by_hand and (folder / "jobs.log").exists() and (jobs := queue.jobs()):
            queue.explain(jobs)
            raise LeftToJobsError(f"{len(jobs)} jobs are still in the queue. Run this again when they are done.")
        queue.remove()
        failures = []
        for path in sorted(folder.glob("*.results")):
            for _, kind, content in _records(path):
                if kind == "result":
                    yield content
                elif kind != "end":
                    failures.append((kind, content))
            if not path.stat().st_size:
                failures.append(("error", _ended_early(path)))
        shutil.rmtree(folder)
        if failures and self.by_hand:
            opened(*failures[0])

    def _write(self, folder: Path, shipment: Shipment, bundles: Sequence[Sequence[Any]]) -> None:
        with replacing(folder) as draft:
            draft.mkdir(mode=0o700)  # tasks hold their URLs' tokens
            (draft / "shipment").mkdir()
            for name, content in shipment.items():
                (draft / "shipment" / name).write_bytes(content)
            for number, tasks in enumerate(bundles):
                (draft / f"{number}.tasks").write_bytes(pickle.dumps(tasks))
            (draft / "arrival.py").write_text(inspect.getsource(arrival), "utf-8")
            (draft / "job.sh").write_text(_script(self._settings), "utf-8")
            (draft / "job.sh").chmod(0o755)
            (draft / SUBMIT).write_text(submit_file(self._settings, self._queue(folder), len(bundles)), "utf-8")

    def run(self, folder: Path, shipment: Shipment, tasks: deque[Any]) -> Generator[tuple[Any, Any], None, None]:
        """Yield each task with its result, and again with that of each of its follow-ups."""
        queue = self._queue(folder)
        while tasks:
            waiting = [tasks.popleft() for _ in iter(tasks.__len__, 0)]
            count = min(self.threads, len(waiting))
            bundles = {job: waiting[job::count] for job in range(count)}
            queue.remove()
            self._write(folder, shipment, list(bundles.values()))
            if self.by_hand:
                raise LeftToJobsError(
                    f"Wrote {count} jobs. Submit them with\n"
                    f"    cd {shlex.quote(str(folder))} && condor_submit {SUBMIT}\n"
                    "When they are done, run this command again to merge their results."
                )
            try:
                condor(["condor_submit", SUBMIT], folder)
                for job in _as_finished(queue, set(bundles)):
                    yield from _results(folder / f"{job}.results", bundles[job])
            finally:
                queue.remove()
            shutil.rmtree(folder)


def _ended_early(results: Path) -> str:
    return (
        f"Job {results.stem} in {results.parent} ended early. Check that the nodes have the 'python' of the "
        f"cluster's settings, and enough memory and disk.{last_words(results.with_suffix('.err'))}"
    )


def _results(path: Path, tasks: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    for number, kind, content in _records(path):
        if kind == "end":
            path.unlink()
            return
        result = opened(kind, content)
        yield tasks[number], result
    raise BrikiError(_ended_early(path))


def _as_finished(queue: Queue, waiting: set[int]) -> Iterator[int]:
    started, failures = time.monotonic(), 0
    while waiting:
        time.sleep(min(_LONGEST_POLL, 0.5 + (time.monotonic() - started) / 20))
        try:
            jobs, failures = queue.jobs(), 0
        except BrikiError:  # a busy schedd
            if (failures := failures + 1) > 10:
                raise
            continue
        for job in sorted(waiting - {job["ProcId"] for job in jobs}):
            waiting.remove(job)
            yield job
        queue.explain(jobs)
