"""`briki select` on 100 million events in 10,000 files: one worker against two, memory, and the cost of a task.

The files and the results take 18 GB of $TMPDIR. Times are of the whole command.
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from inputs import Inputs, card_for, copies
from timing import Row

import briki
from briki.condor.local import local_client


def timed(card: Path, workers: int) -> tuple[float, str]:
    """The time of a command, and the most memory of each process in each quarter of it."""
    shutil.rmtree(output := card.with_name("out"), ignore_errors=True)
    command = [sys.executable, "-m", "briki", "select", card, "-o", output, "--workers", str(workers)]
    memory: dict[psutil.Process, list[float]] = {}
    start = time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
        while True:
            try:
                for process in (driver, *driver.children()) if time.perf_counter() < start + 10 else memory:
                    memory.setdefault(process, []).append(process.memory_info().rss / 1e6)
                status = driver.wait(1)
                break
            except psutil.TimeoutExpired:
                continue
            except psutil.NoSuchProcess:  # a worker has ended, so the command is about to
                status = driver.wait()
                break
    seconds = time.perf_counter() - start
    assert status == 0
    large = [np.array_split(np.array(sizes), 4) for sizes in memory.values() if max(sizes) > 100]
    return seconds, " and ".join(", ".join(f"{part.max(initial=0):.0f}" for part in parts) for parts in large) + " MB"


def cost_of_a_task(card: Path) -> float:
    """The CPU seconds of this process, which holds the driver and the scheduler, for one more task and its piece."""
    costs = []
    with local_client(1) as client:
        for size in (10_000, 10_000, 1_000):
            shutil.rmtree(output := card.with_name("out"), ignore_errors=True)
            start = time.process_time()
            briki.select(card, output, client=client, task_size=size)
            costs.append((time.process_time() - start, len(list(output.glob("events/_pieces/*.piece")))))
    (_, (few, small), (many, large)) = costs
    return (many - few) / (large - small)


def rows(inputs: Inputs) -> Iterator[Row]:
    with TemporaryDirectory() as name:
        files = copies(inputs.file("ttbar-10000"), Path(name), 10_000)
        card, few = card_for("resolved", ["*.root"], Path(name, "card.yaml")), Path(name, "few.yaml")
        timed(card_for("resolved", files[:40], few), 1)  # numba compiles
        (one, alone), (two, each) = timed(card, 1), timed(card, 2)
        yield Row("100 million events, one worker", "", "", f"{one:.0f} s; by quarter {alone}")
        yield Row("the same, two workers", "one", "", f"{one / two:.2f} ×; by quarter {each}")
        start = time.perf_counter()
        briki.select(card, card.with_name("out"))
        yield Row("the same again, merging the finished pieces", "", "", f"{time.perf_counter() - start:.1f} s")
        yield Row("a task, for the driver and scheduler", "", "", f"{1e3 * cost_of_a_task(few):.1f} ms")
