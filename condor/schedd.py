"""One run's jobs in HTCondor's queue, through its command-line tools."""

import json
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from briki.errors import BrikiError
from briki.progress import note

TAG = "BrikiRun"
_IDLE, _REMOVED, _HELD = 1, 3, 5
_PATIENCE = 30  # seconds before idle jobs are explained


def condor(command: Sequence[str], folder: Path | None = None) -> str:
    """The output of one of HTCondor's tools."""
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    except FileNotFoundError:
        raise BrikiError(f"{command[0]}: is not on the PATH. Run briki on one of the pool's submit nodes.") from None
    if done.returncode:
        raise BrikiError(f"{command[0]} failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def last_words(log: Path) -> str:
    """The end of a job's error output."""
    lines = log.read_text(errors="replace").strip().splitlines()[-12:] if log.exists() else []
    return "".join(f"\n    {line[:300]}" for line in lines)


class Queue:
    """The jobs whose attribute `TAG` is `tag`."""

    def __init__(self, tag: str) -> None:
        self.directive = {f"MY.{TAG}": f'"{tag}"'}
        self._mine = ["-constraint", f'{TAG} == "{tag}" && JobStatus != {_REMOVED}']
        self._told: set[str] = set()
        self._last_busy = time.monotonic()

    def jobs(self) -> list[dict[str, Any]]:
        """Each job's numbers, status and reason for being held."""
        wanted = ["-json", "-attributes", "ClusterId,ProcId,JobStatus,HoldReason"]
        return json.loads(condor(["condor_q", *self._mine, *wanted]).strip() or "[]")

    def remove(self) -> None:
        """Remove them all."""
        with suppress(BrikiError):  # there are none
            condor(["condor_rm", *self._mine])

    def _tell(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            note(message)

    def explain(self, jobs: list[dict[str, Any]]) -> None:
        """Give HTCondor's reason for jobs that are held, or that have all been idle for long. Stop if all are held."""
        held = [job for job in jobs if job["JobStatus"] == _HELD]
        if held and len(held) == len(jobs):
            raise BrikiError(
                f"HTCondor holds every job that is left: {held[0].get('HoldReason')}\nMend that and rerun."
            )
        if held:
            self._tell(f"HTCondor holds job {held[0]['ClusterId']}.{held[0]['ProcId']}: {held[0].get('HoldReason')}")
        idle = [job for job in jobs if job["JobStatus"] == _IDLE]
        if not idle or len(idle) + len(held) < len(jobs):
            self._last_busy = time.monotonic()
        elif time.monotonic() - self._last_busy > _PATIENCE:
            self._last_busy = float("inf")
            with suppress(BrikiError):
                analysis = condor(["condor_q", "-better-analyze", f"{idle[0]['ClusterId']}.{idle[0]['ProcId']}"])
                self._tell(f"No job has started yet. HTCondor says:\n{analysis.strip()}\nStill waiting.")
