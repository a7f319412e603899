"""The benchmarks' files and yardstick programs, each made in the work folder when it is first asked for."""

import json
import os
import re
import subprocess
import sys
import uuid
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import uproot
import yaml

import briki
from briki.atomic import replacing
from briki.simulation.tools import Tools, prepare_tools

HERE = Path(__file__).absolute().parent
SMALL = HERE.parent / "tests/data/same-sign"  # 2,500 events of four tops and a signal, most of which pass
SEARCHES = {"same-sign": "doubly-charged", "resolved": "ttbar-resonance", "boosted": "ttbar-resonance"}
SEARCHES["bbll"] = f"{HERE.parent}/examples/di-higgs/di_higgs.py:DiHiggs"

_CAMPAIGN = HERE.parent / "results/doubly-charged/samples.yaml"
_TTBAR = ["Beams:eCM = 13000", "Top:gg2ttbar = on", "Top:qqbar2ttbar = on"]
_SIMULATED = {
    "four-tops": {"process": "p p > t t~ t t~", "energy": "14 TeV", "detector": "doubly-charged", "events": 10_000},
    "dilepton": {"process": "p p > t t~, t > b l+ vl, t~ > b~ l- vl~", "events": 8000}
    | {"energy": "13 TeV", "detector": "stock/delphes_card_CMS.tcl"},
    "rho": {"model": "rho", "process": "p p > rho > t t~", "parameters": {"MRHO": 1000, "WRHO": 400}, "events": 2500}
    | {"energy": "13 TeV", "detector": "ttbar-resonance", "force": "semileptonic"},
}
_BULKY = r"(Particle|Track|Tower|Gen\w*|FatJet|EFlow\w*|Vertex)\..*|.*\.(Constituents|Particles?)"
_FLOW = r"EFlow\w*\.(PT|ET|Eta|Phi|Mass|PID|D0|DZ|ErrorD0|ErrorDZ|Charge)"


def card_for(region: str, files: list[Path] | list[str], card: Path) -> Path:
    """One sample, with the definitions that the yardsticks have."""
    samples = {"sample": {"files": list(map(str, files)), "cross_section": "1 pb"}}
    objects = {"b_tag": "stored", "top_tag": "substructure"}
    content = {"search": SEARCHES[region], "regions": [region], "luminosity": "1 /fb", "objects": objects}
    card.write_text(json.dumps(content | {"samples": samples}))
    return card


def _kept_bytes(source: Path, flow: bool) -> Iterator[tuple[int, bytes]]:
    with uproot.open(source) as file, source.open("rb") as stream:
        holes = sorted(
            (int(place), int(place) + int(length))
            for branch in file["Delphes"].itervalues()
            if re.fullmatch(_BULKY, branch.name) and not (flow and re.fullmatch(_FLOW, branch.name))
            for place, length in zip(branch.member("fBasketSeek"), branch.member("fBasketBytes"), strict=True)
            if length
        )
        starts, stops = [0, *(stop for _, stop in holes)], [*(start for start, _ in holes), source.stat().st_size]
        yield from ((a, os.pread(stream.fileno(), b - a, a)) for a, b in zip(starts, stops, strict=True) if a < b)


def copies(source: Path, folder: Path, count: int, flow: bool = False) -> list[Path]:
    """Copies with UUIDs of their own, and holes in place of the bulky branches. `flow` keeps the flow's momenta."""
    (_, head), *rest = _kept_bytes(source, flow)
    identity, paths = uproot.ReadOnlyFile(str(source)).uuid.bytes, [folder / f"{n:05}.root" for n in range(count)]
    for path in paths:
        with path.open("wb") as copy:
            for place, data in [(0, head.replace(identity, uuid.uuid4().bytes)), *rest]:
                os.pwrite(copy.fileno(), data, place)
    return paths


class Inputs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        folder.mkdir(parents=True, exist_ok=True)

    @cached_property
    def tools(self) -> Tools:
        return prepare_tools(None, None, None)

    def in_root(self, *command: object, folder: Path | str | None = None) -> None:
        """Run a command in the environment that has ROOT and Delphes."""
        # Delphes reads past the end of a vector, which under pile-up crashes on a tight heap.
        environment = self.tools.environment() | {"MALLOC_TOP_PAD_": str(2**26)}
        words = ["micromamba", "run", "-p", self.tools.delphes, *command]
        done = subprocess.run(list(map(str, words)), cwd=folder, env=environment, capture_output=True, check=False)
        if done.returncode:
            sys.exit(f"{command[0]} failed: {done.stderr[-2000:].decode(errors='replace')}")

    def _stock(self, target: Path, card: str, events: int, settings: list[str]) -> None:
        with TemporaryDirectory() as name:
            for stock in (self.tools.delphes / "cards").iterdir():
                Path(name, stock.name).symlink_to(stock)
            Path(name, "MinBias.pileup").symlink_to(self.folder / "MinBias.pileup")
            Path(name, "seeded.tcl").write_text(f"source {card}\nset RandomSeed 1\n")
            lines = [f"Main:numberOfEvents = {events}", "Random:setSeed = on", "Random:seed = 1", *settings, ""]
            Path(name, "pythia.cmnd").write_text("\n".join(lines))
            self.in_root("DelphesPythia8", "seeded.tcl", "pythia.cmnd", target, folder=name)

    def _make(self, name: str, target: Path) -> None:
        skim = ["python", HERE.parent / "recipes/skim.py", target, "--cluster", 330]
        if name == "ttbar":
            self._stock(target, "delphes_card_CMS.tcl", 10_000, _TTBAR)
        elif name == "minimum-bias":
            self._stock(target, "converter_card.tcl", 500, ["Beams:eCM = 13000", "SoftQCD:nonDiffractive = on"])
        elif name == "pile-up":
            (self.folder / "MinBias.pileup").unlink(missing_ok=True)
            self.in_root("root2pileup", self.folder / "MinBias.pileup", self.file("minimum-bias"))
            self._stock(target, "delphes_card_CMS_PileUp.tcl", 1000, _TTBAR)
        elif name in _SIMULATED:
            with TemporaryDirectory(dir=self.folder) as work:
                definitions = {"search": "doubly-charged", "luminosity": "1 /fb", "samples": {name: _SIMULATED[name]}}
                Path(work, "samples.yaml").write_text(json.dumps(definitions))
                briki.simulate(Path(work, "samples.yaml"), work, workers=1)
                next(Path(work).rglob("*.root")).rename(target)
        else:
            source, _, events = name.rpartition("-")
            if int(events) <= 10_000:
                self.in_root(*skim, "--events", events, *["--flow"] * (source != "ttbar"), "--", self.file(source))
            else:
                self.in_root("hadd", "-fk", target, *[self.file(f"{source}-10000")] * (int(events) // 10_000))

    def file(self, name: str) -> Path:
        """A real Delphes file. NAME-EVENTS has that many events of NAME, with only the needed branches."""
        if not (target := self.folder / f"{name}.root").exists():
            with replacing(target) as draft:
                self._make(name, made := draft.with_suffix(".root"))
                made.rename(draft)
        return target

    def campaign(self) -> dict:
        """A card for two samples of docs/results.md, four tops and a signal, of which 11,000 events pass."""
        folder, definitions = self.folder / "same-sign", yaml.safe_load(_CAMPAIGN.read_text())
        definitions["samples"] = {name: definitions["samples"][name] for name in ("four-tops", "spp-400")}
        folder.mkdir(exist_ok=True)
        (folder / "samples.yaml").write_text(json.dumps(definitions))
        card = yaml.safe_load(briki.simulate(folder / "samples.yaml", folder).read_text())
        for sample in card["samples"].values():
            sample["files"] = [str(folder / file) for file in sample["files"]]
        return card

    def program(self, name: str) -> Path:
        """A compiled yardstick."""
        target, source, jets = self.folder / name, HERE / f"{name}.cpp", self.folder / "fastjet"
        if not (jets / "lib/libfastjetcontribfragile.so").exists():
            packages = ["--override-channels", "-c", "conda-forge", "fastjet-cxx-devel", "fastjet-contrib-devel"]
            subprocess.run(["micromamba", "create", "-qy", "-p", jets, *packages], check=True)
        if not target.exists() or target.stat().st_mtime < source.stat().st_mtime:
            build = 'g++ -O2 "$1" -o "$2" $(root-config --cflags --libs) -lROOTDataFrame -I"$3/include" -L"$3/lib"'
            build += ' -Wl,-rpath,"$3/lib" -lfastjetcontribfragile -lfastjettools -lfastjet'
            self.in_root("sh", "-c", build, "sh", source, target, jets)
        return target


def small_card(folder: Path, count: int = 1, **changes: object) -> Path:
    """The card of the small analysis on `count` copies of each of its files, in `folder`."""
    card = yaml.safe_load((SMALL / "demo.yaml").read_text())
    for name, sample in card["samples"].items():
        (folder / name).mkdir(parents=True)
        copies(SMALL / Path(sample["files"]).name, folder / name, count, flow=True)
        sample["files"] = f"{name}/*.root"
    (folder / "card.yaml").write_text(json.dumps(card | changes))
    return folder / "card.yaml"
