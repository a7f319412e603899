"""Selection on one core: briki beside plain coffea and beside inflating alone; then memory against files.

    taskset -c 0 python benchmarks/selection.py REGION FILE

A rate is marginal: the extra events over the extra CPU time between a run on one copy of FILE and a run on several,
best of three. So it leaves out start-up, which is printed apart.
"""

import json
import os
import shutil
import subprocess
import sys
import time
import uuid
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import plain_coffea
import uproot

import briki
from briki.processors.reader import file as reader

COPIES = 10
SEARCHES = {"same-sign": "doubly-charged", "resolved": "ttbar-resonance", "boosted": "ttbar-resonance"}
SEARCHES["bbll"] = f"{Path(__file__).absolute().parents[1]}/examples/di-higgs/di_higgs.py:DiHiggs"


def card_for(region: str, files: list[Path]) -> Path:
    samples = {"sample": {"files": list(map(str, files)), "cross_section": "1 pb"}}
    objects = {"b_tag": "stored", "top_tag": "substructure"}
    content = {"search": SEARCHES[region], "regions": [region], "luminosity": "1 /fb", "objects": objects}
    card = files[-1].with_suffix(".yaml")
    card.write_text(json.dumps(content | {"samples": samples}))
    return card


def selected_by_briki(region: str, files: list[Path]) -> int:
    shutil.rmtree(files[0].with_name("out"), ignore_errors=True)  # or its results would be reused
    cutflow = briki.select(card_for(region, files), files[0].with_name("out"), workers=1)
    return int(cutflow[region]["sample"][-1]["events"])


def require_same_events(source: Path, output: Path) -> None:
    """Compare the di-Higgs features and images. In single precision, a particle may fall into the next pixel."""
    ours, (theirs, _, _) = briki.load_events(output, "bbll", "sample"), plain_coffea.di_higgs(source)
    np.testing.assert_allclose(ours.features("kinematics"), theirs.features.to_numpy(), rtol=1e-2, atol=1e-3)
    assert abs(ours.images() - theirs.image.to_numpy()).sum() < 1e-3 * ours.images().sum()


def records_read(region: str, source: Path) -> list[bytes]:
    """The compressed records that the selection inflates."""
    records, inflate = set(), reader.inflate
    reader.inflate = lambda record, limit: (records.add(record), inflate(record, limit))[1]
    reader.direct.AVAILABLE = False
    selected_by_briki(region, [source])
    reader.inflate, reader.direct.AVAILABLE = inflate, True
    return list(records)


def copies_of(source: Path, records: list[bytes], folder: Path, count: int) -> list[Path]:
    """Sparse files with UUIDs of their own, which hold the original's header and these records."""
    with uproot.ReadOnlyFile(str(source)) as file, source.open("rb") as stream:
        identity, keys = file.uuid.bytes, file.root_directory.fSeekKeys
        head = stream.read(1000)
        places = {keys: os.pread(stream.fileno(), 10_000, keys)}
        tags = file.root_directory["Delphes"]["Jet.BTag"]  # each batch looks at the first few, wherever it starts
        for place, length in zip(tags.member("fBasketSeek"), tags.member("fBasketBytes"), strict=True):
            places[int(place)] = os.pread(stream.fileno(), length, place)
    for record in records:  # a key holds its own place, in 8 bytes if its version is over 1000
        places[int.from_bytes(record[18 : 26 if int.from_bytes(record[4:6]) > 1000 else 22])] = record
    paths = [folder / f"{number}.root" for number in range(count)]
    for path in paths:
        with path.open("wb") as copy:
            copy.truncate(source.stat().st_size)
            for place, data in (places | {0: head.replace(identity, uuid.uuid4().bytes)}).items():
                os.pwrite(copy.fileno(), data, place)
    return paths


def best_seconds(job: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def command_line(region: str, files: list[Path]) -> tuple[float, float]:
    """The seconds and the peak memory in MB of `briki select`."""
    command = [Path(sys.executable).with_name("briki"), "select", card_for(region, files), "--workers", "1"]
    shutil.rmtree(files[0].with_name("out"), ignore_errors=True)
    report = files[0].with_name("time")
    timed = ["/usr/bin/time", "-f", "%e %M", "-o", report, *command, "-o", files[0].with_name("out")]
    subprocess.run(timed, check=True, capture_output=True)
    seconds, kilobytes = map(float, report.read_text().split())
    return seconds, kilobytes / 1000


def main(region: str, name: str, copies: str = str(COPIES)) -> None:
    warnings.simplefilter("ignore")
    source, count = Path(name).absolute(), int(copies)
    events = uproot.open(source)["Delphes"].num_entries
    with TemporaryDirectory() as folder:
        (original := Path(folder, "original.root")).symlink_to(source)
        records = records_read(region, original)
        files = copies_of(source, records, Path(folder), 10 * count)
        one, many = (best_seconds(partial(selected_by_briki, region, some)) for some in (files[:1], files[:count]))
        ours = (many - one) / (count - 1)
        floor = best_seconds(lambda: sum(len(reader.inflate(record, 2**30)) for record in records))
        plain = getattr(plain_coffea, region.replace("-", "_"))
        assert plain(source) == selected_by_briki(region, files[:1]), "the two select different events"
        if region == "bbll":
            require_same_events(source, files[0].with_name("out"))
        theirs = best_seconds(partial(plain, source))
        print(f"{region}, {source.name}: {events / ours / 1e3:.0f} k events/s")
        print(f"  {theirs / ours:.1f} × the rate of plain coffea, in {ours / floor:.2f} × the time of inflating alone")
        for some in (files[:1], files[:count], files):
            print("  briki select on {} files: {:.1f} s, {:.0f} MB".format(len(some), *command_line(region, some)))


if __name__ == "__main__":
    main(*sys.argv[1:])
