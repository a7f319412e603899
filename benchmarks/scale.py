"""`briki select` on 100 million events in 10,000 files: one worker against two, memory, and the cost of a task.

    python benchmarks/scale.py FILE FOLDER [COPIES]

FILE has 10,000 ttbar events with only the needed branches, as `recipes/skim.py` writes them. Its copies take 20 GB in
FOLDER, and are kept. Times are those of the whole command.
"""

import json
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import psutil
import uproot

import briki
from briki.condor.local import local_client


def card_of_copies(source: Path, folder: Path, count: int) -> Path:
    with uproot.ReadOnlyFile(str(source)) as file:
        content, identity = source.read_bytes(), file.uuid.bytes
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:05}.root" for number in range(count)]
    for path in (path for path in paths if not path.exists() or path.stat().st_size != len(content)):
        path.write_bytes(content[:1000].replace(identity, uuid.uuid4().bytes) + content[1000:])
    samples = {
        "ttbar": {
            "files": "*.root" if count >= len(list(folder.glob("*.root"))) else [p.name for p in paths],
            "cross_section": "1 pb",
        }
    }
    card = {"search": "ttbar-resonance", "regions": ["resolved"], "luminosity": "1 /fb", "samples": samples}
    (folder / f"{count}.yaml").write_text(json.dumps(card | {"objects": {"b_tag": "stored"}}))
    return folder / f"{count}.yaml"


def timed(card: Path, workers: int) -> float:
    """Print the time of a command, and the most memory of each process in each quarter of it."""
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
    events = json.loads((output / "cutflow.json").read_text())["resolved"]["ttbar"][0]["events"]
    stored = sum(path.stat().st_size for path in output.rglob("*.parquet"))
    print(f"{workers} workers: {events:,} events in {seconds:.1f} s, {stored / events:.0f} bytes stored for each")
    for process, sizes in memory.items():
        if max(sizes) > 100:
            name = "driver, with the scheduler" if process is driver else "worker"
            quarters = [round(part.max(initial=0)) for part in np.array_split(np.array(sizes), 4)]
            print(f"    {name}: {quarters} MB")
    return seconds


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


def main() -> None:
    source, folder, count = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 10_000
    card = card_of_copies(source, folder, count)
    timed(card_of_copies(source, folder, 60), 1)  # compiles the kernels
    one, two = timed(card, 1), timed(card, 2)
    print(f"two workers give {one / two:.2f} times one")
    start = time.perf_counter()
    briki.select(card, card.with_name("out"))
    print(f"a rerun, which only lists the files and checks and merges the pieces: {time.perf_counter() - start:.1f} s")
    print(
        f"a task costs the driver and the scheduler {1e3 * cost_of_a_task(card_of_copies(source, folder, 40)):.1f} ms"
    )


if __name__ == "__main__":
    main()
