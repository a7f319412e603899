"""Timing whole commands on one core."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from inputs import card_for

TRIES = 3


class Row(NamedTuple):
    """A line of the table."""

    work: str
    beside: str
    target: str
    measured: str


class Run(NamedTuple):
    """A command's processor and wall-clock seconds, its peak memory in MB, and the events it read and selected."""

    seconds: float
    wall: float
    memory: float
    read: int = 0
    selected: int = 0


# A process inherits the peak memory of its parent, so a small one stands between.
_MEASURE = """import os, sys, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss / 1e3)
sys.exit(status != 0)"""


def command(*words: object) -> tuple[Run, str]:
    """Run a command on one core, and return its output too."""
    done = subprocess.run([sys.executable, "-c", _MEASURE, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{words[:4]} failed: {done.stderr[-2000:]}")
    output, _, measured = done.stdout.rstrip().rpartition("\n")
    return Run(*map(float, measured.split())), output


def briki_command(*words: object) -> Run:
    return command(sys.executable, "-m", "briki", *words)[0]


def yardstick(*words: object) -> Callable[[Sequence[Any]], Run]:
    """A program that takes files, and prints last how many events it read and selected."""

    def run(files: Sequence[Any]) -> Run:
        timed, output = command(*words, *files)
        read, selected = map(int, output.split()[-2:])
        return timed._replace(read=read, selected=selected)

    return run


def selecting(region: str) -> Callable[[Sequence[Any]], Run]:
    """`briki select` into a new folder, so that nothing is reused."""

    def run(files: Sequence[Any]) -> Run:
        with TemporaryDirectory() as name:
            card = card_for(region, list(files), Path(name, "card.yaml"))
            timed = briki_command("select", card, "-o", name, "--workers", 1)
            rows = json.loads(Path(name, "cutflow.json").read_text())[region]["sample"]
        return timed._replace(read=rows[0]["events"], selected=rows[-1]["events"])

    return run


def rate(
    run: Callable[[Sequence[Any]], Run],
    few: Sequence[Any],
    many: Sequence[Any],
    clock: str = "seconds",
    tries: int = TRIES,
) -> tuple[float, Run]:
    """The extra events over the extra time from `few` files to `many`, which leaves out start-up; and the long run."""
    small, large = (min((run(files) for _ in range(tries)), key=lambda r: getattr(r, clock)) for files in (few, many))
    return (large.read - small.read) / (getattr(large, clock) - getattr(small, clock)), large
