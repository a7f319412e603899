"""Reads damaged copies of the tests' files, within limits on memory and time, and prints a count of what happened.

    python tests/fuzz.py CASES [FIRST_SEED]

Each seed damages one file in one way. A crash, a hang or a huge allocation ends the program at that seed.
"""

import faulthandler
import json
import os
import resource
import signal
import sys
import warnings
import zlib
from collections import Counter
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import psutil
import uproot

import briki
from briki.processors.reader.schema import rows_of
from briki.processors.selection import SelectProcessor
from samples import DATA, one_sample_card

FILES = ["zlib", "lz4", "lzma", "zstd", "ttbar", "hadd", "autosave", "every-branch"]
BRANCHES = ["Jet.PT", "Jet.BTag", "Jet.Tau[5]", "MissingET.MET", "Muon.Charge", "Event.Number"]
MORE_BRANCHES = ["Jet.TrimmedP4[5]", "Jet.Constituents", "EFlowTrack.Particle", "EFlowPhoton.Particles"]
EXTREMES = [0, 1, 2**15, 2**24 - 1, 2**30 - 1, 2**30, 2**31 - 1, 2**31, 2**32 - 1]
SPARE_BYTES, CPU_SECONDS = 300_000_000, 10


class Record(NamedTuple):
    """Where a record's key and payload start, where it ends, and whether the payload has a checksum."""

    key: int
    payload: int
    end: int
    sealed: bool


class Original(NamedTuple):
    data: bytes
    branches: list[str]
    directories: list[tuple[int, int]]
    records: list[Record]
    values: list[bytes]


def read(path, branches):
    rows, values = rows_of(briki.read_events(path)), []
    for branch in branches:
        name, leaf = branch.partition("[")[0].split(".")
        if name in rows.layout and leaf in rows.layout[name].leaves:
            values += [rows.values(name, leaf).tobytes(), rows.offsets(name).tobytes()]
        elif name in rows.layout and leaf in rows.layout[name].references:
            values += [part.tobytes() for part in rows.references(name, leaf)]
    return values


@cache
def original(name):
    path = DATA / f"{name}.root"
    data, file, branches = path.read_bytes(), uproot.open(path), BRANCHES + MORE_BRANCHES * (name == "every-branch")
    places = [file.key("Delphes").fSeekKey]
    places += [int(seek) for branch in branches for seek in file["Delphes"][branch].member("fBasketSeek") if seek]
    records = []
    for at in places:
        size, plain, key = (int.from_bytes(data[at + i : at + j]) for i, j in ((0, 4), (6, 10), (14, 16)))
        sealed = size - key != plain and data[at + key : at + key + 2] in (b"ZL", b"L4", b"XZ")
        records.append(Record(at, at + key, at + size, sealed))
    directories = [(0, 400), (file.fSeekKeys, file.fSeekKeys + file.fNbytesKeys)]
    return Original(data, branches, directories, records, read(path, branches))


def spoil(data, start, stop, random):
    """Damage some bytes from `start` to `stop`, most often near either end, where the counts and offsets are."""
    reach = min(stop - start, random.choice([16, 400, 10**9]))
    at = int(random.choice([start + random.integers(reach), stop - 1 - random.integers(reach)]))
    size = int(random.choice([2, 30, 600]))
    source = int(random.integers(len(data)))
    patch = [
        bytes([data[at] ^ 1 << random.integers(8)]),
        int(random.choice(EXTREMES)).to_bytes(4),
        random.bytes(size),
        bytes(size),
        bytes(data[source : source + size]),
    ][random.integers(5)][: stop - at]
    data[at : at + len(patch)] = patch


def damaged(file, random):
    """A damaged copy, the kind of damage, and whether any difference in what is read must be noticed."""
    data, kind = (
        bytearray(file.data),
        random.choice(
            ["cut off", "directory", "key", "header", "basket", "resealed"], p=[0.04, 0.16, 0.15, 0.2, 0.2, 0.25]
        ),
    )
    of_header = kind == "header" or (kind != "basket" and random.random() < 0.6)
    record = file.records[0 if of_header else random.integers(1, len(file.records))]
    if kind == "cut off":
        return data[: random.integers(len(data))], kind, True
    if kind == "directory":  # no checksum says which cycle of the tree is the last
        spoil(data, *file.directories[random.integers(2)], random)
        return data, kind, False
    if kind == "key":
        spoil(data, record.key, record.payload, random)
    elif (
        kind == "resealed" and data[record.payload : record.payload + 2] == b"ZL"
    ):  # as if spoilt before it was written
        plain = bytearray(zlib.decompress(data[record.payload + 9 : record.end]))
        for _ in range(random.choice([1, 5])):
            spoil(plain, 0, len(plain), random)
        packed = zlib.compress(plain)[: record.end - record.payload - 9]
        data[record.payload + 9 : record.payload + 9 + len(packed)] = packed
        return data, kind, False
    else:
        kind = "header" if of_header else "basket"
        for _ in range(random.choice([1, 5])):
            spoil(data, record.payload, record.end, random)
    return data, f"{kind} with a checksum" if record.sealed and kind != "key" else kind, record.sealed


def outcome(seed, path, processor):
    name = FILES[seed % len(FILES)]
    file = original(name)
    data, kind, guarded = damaged(file, np.random.default_rng(seed))
    path.write_bytes(data)
    try:
        same = read(path, file.branches) == file.values
        if not same:
            assert not guarded, "the damage went unnoticed"
            processor.process(briki.read_events(path))
    except briki.BrikiError as error:
        assert path.name in str(error)
        return f"{kind}: refused"
    return f"{kind}: {'harmless' if same else 'changed'}"


def main(cases, first=0):
    warnings.simplefilter("ignore")
    faulthandler.enable()
    with TemporaryDirectory() as folder:
        processor = SelectProcessor(briki.load_card(one_sample_card(folder, "any")).setup, ["resolved"])
        for name in FILES:  # everything is imported and compiled before the limits are set
            original(name)
        processor.process(briki.read_events(DATA / "ttbar.root"))
        if sys.platform == "linux":
            limit = psutil.Process().memory_info().vms + SPARE_BYTES
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        counts = Counter()
        for seed in range(first, first + cases):
            os.write(2, f"\rseed {seed} ".encode())
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # its signal kills the process
            counts[outcome(seed, Path(folder, "damaged.root"), processor)] += 1
    sys.stdout.write(json.dumps(dict(sorted(counts.items())), indent=1) + "\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
