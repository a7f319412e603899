"""`briki select` beside a tuned C++ loop, RDataFrame, plain coffea and inflating alone.

For one region and file of your own, beside the last two: python benchmarks/selection.py REGION FILE [COPIES]
"""

import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import plain_coffea
from deflate import zlib_decompress
from inputs import HERE, Inputs, card_for, copies
from timing import TRIES, Row, rate, selecting, yardstick

import briki
from briki.processors.reader import baskets, direct


def floor(region: str, source: Path) -> float:
    """The events a second of libdeflate alone, on the records that the selection inflates."""
    blocks = {}
    with (
        TemporaryDirectory() as name,
        patch.object(direct, "AVAILABLE", False),
        patch.object(baskets, "zlib_decompress", lambda *block: blocks.update([block]) or zlib_decompress(*block)),
    ):
        cutflow = briki.select(card_for(region, [source], Path(name, "card.yaml")), name, workers=1)
        if region == "bbll":
            _require_same_events(source, Path(name))
    times = []
    for _ in range(2 * TRIES):
        start = time.process_time()
        for block in blocks.items():
            zlib_decompress(*block)
        times.append(time.process_time() - start)
    return cutflow[region]["sample"][0]["events"] / min(times)


def _require_same_events(source: Path, output: Path) -> None:
    """Compare the di-Higgs features and images. In single precision, a particle may fall into the next pixel."""
    with warnings.catch_warnings(action="ignore"):
        ours, (theirs, _, _) = briki.load_events(output, "bbll", "sample"), plain_coffea.di_higgs(source)
    np.testing.assert_allclose(ours.features("kinematics"), theirs.features.to_numpy(), rtol=1e-2, atol=1e-3)
    assert abs(ours.images() - theirs.image.to_numpy()).sum() < 1e-3 * ours.images().sum()


def race(region: str, source: Path, count: int, others: dict[str, list[object]], few: Path | None = None) -> str:
    """briki's rate on copies of a file, over that of each other program. A large file is measured against `few`."""
    with TemporaryDirectory() as name:
        files = [source] if few else copies(source, Path(name), count, flow=region != "resolved")
        ours, run = rate(selecting(region), [few or files[0]], files)
        found = []
        for label, words in others.items():
            slow = label != "C++"  # they read whole objects, and so need the holes filled
            theirs, other = rate(yardstick(*words, region), [few or source], [source] * 3 if slow else files)
            assert other.selected * run.read == run.selected * other.read, f"{label} selects other events"
            found.append(f"{ours / theirs:.{1 if slow else 2}f} × {label}")
    over = floor(region, few or source) / ours
    return f"{', '.join(found)}; {ours / 1e3:,.0f},000 events/s, {over:.2f} × the floor's time, {run.memory:.0f} MB"


COFFEA: dict[str, list[object]] = {"plain coffea": [sys.executable, HERE / "plain_coffea.py"]}


def rows(inputs: Inputs) -> Iterator[Row]:
    loop, file = {"C++": [inputs.program("loop")]}, inputs.file
    every = loop | {"RDataFrame": [inputs.program("frame")]} | COFFEA
    yield Row("`resolved`, ttbar", "C++", "2.0", race("resolved", file("ttbar"), 300, every))
    yield Row("`same-sign`, four tops", "C++", "1.5", race("same-sign", file("four-tops"), 20, loop | COFFEA))
    yield Row("`boosted`, ttbar", "C++ with FastJet", "1.0", race("boosted", file("ttbar"), 20, loop | COFFEA))
    yield Row("`boosted`, ρ at 1 TeV", "C++ with FastJet", "1.0", race("boosted", file("rho"), 12, loop | COFFEA))
    for label, name in (("ttbar", "ttbar"), ("ttbar with two leptons", "dilepton")):
        yield Row(f"a user's search, {label}", "plain coffea", "", race("bbll", file(name), 20, COFFEA))


def odd_rows(inputs: Inputs) -> Iterator[Row]:
    loop, file = {"C++": [inputs.program("loop")]}, inputs.file
    for region, name, target in (("resolved", "ttbar", "1.5"), ("same-sign", "four-tops", "1.1")):
        large = race(region, file(f"{name}-1000000"), 1, loop, few=file(f"{name}-10000"))
        yield Row(f"`{region}`, one file of a million events", "C++", target, large)
        yield Row(f"`{region}`, 1,000 files of 1,000", "C++", target, race(region, file(f"{name}-1000"), 1000, loop))
    yield Row("`resolved`, CMS pile-up", "C++", "1.5", race("resolved", file("pile-up"), 500, loop))


if __name__ == "__main__":
    print(race(sys.argv[1], Path(sys.argv[2]).absolute(), int(sys.argv[3]) if sys.argv[3:] else 10, COFFEA))
