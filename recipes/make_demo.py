"""Remake a search's demo and its network `pretrained` from the study `main` of docs/results.md.

    python recipes/make_demo.py SEARCH WORK ENV/bin/python

ENV is a conda environment with delphes. The network is that of the first fold. The demo's files hold some of that
fold's test events that pass a loose skim, with only the branches that the search reads.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import numpy as np

import briki
from briki.analysis import searches
from briki.analysis.card import Card
from briki.analysis.demo import DATA
from briki.processors.hashing import Split, split


class Demo(NamedTuple):
    network: str
    events: dict[str, int]
    skim: list[str]
    head: str
    retrained: str


_SAME_SIGN = " || ".join(
    f"Sum$(Electron.Charge {sign} 0 && Electron.PT > 20) + Sum$(Muon.Charge {sign} 0 && Muon.PT > 20) >= 2"
    for sign in "<>"
)
DEMOS = {
    "doubly-charged": Demo(
        "sides~1",
        {"four-tops": 800, "ttv": 550, "tth": 550, "spp-400": 600},
        ["--cut", f"Sum$(Jet.PT > 23 && abs(Jet.Eta) < 2.6) >= 6 && ({_SAME_SIGN})"],
        "# Pairs of doubly charged scalars of 400 GeV against their three main backgrounds, at 14 TeV.\n"
        "search: doubly-charged\nluminosity: 3000 /fb\nobjects: {b_tag: weighted}\n",
        "{architecture: dense, feature_layers: [64, 64], learning_rate: 0.001}",
    ),
    "ttbar-resonance": Demo(
        "extended_mass-1000~1",
        {"ttbar-hard": 1400, "rho-1000-40": 700},
        [
            *("--cut", "Electron_size + Muon_size > 0 && MissingET.MET[0] > 15 && Sum$(Jet.PT) > 330"),
            *("--also", "EFlowTrack.Mass Particle.PID Particle.D1 Particle.D2 Particle.PT Particle.Eta Particle.Phi"),
        ],
        "# A 1 TeV resonance of 40% width against top pairs with a top above 250 GeV, at 13 TeV.\n"
        "search: ttbar-resonance\nregions: [boosted]\nluminosity: 36.1 /fb\n",
        "{features: extended, feature_layers: [32, 32], batch_size: 64, folds: 3}",
    ),
}


def skim(card: Card, name: str, demo: Demo, target: Path, root_python: str) -> float:
    """Write a sample's file, and return the share of the sample's weight that passes the skim."""
    files = [str(card.locate(file)) for file in card.samples[name].files]
    keys = briki.evaluate(card, briki.open(files), lambda s: s.keys).to_numpy()
    with NamedTemporaryFile("w") as among:
        np.savetxt(among.name, np.flatnonzero(split(keys, card.setup.seed, 0, 5) == Split.TEST), "%d")
        options = ["--flow", *demo.skim, "--among", among.name, "--most", demo.events[name], "--compression", 109]
        command = map(str, [root_python, Path(__file__).resolve().with_name("skim.py"), target.name, *files, *options])
        return float(subprocess.check_output(list(command), cwd=target.parent))


def main(search: str, campaign: str, root_python: str) -> None:
    study, demo, folder = Path(campaign, "main"), DEMOS[search], DATA / search
    card = briki.load_card(study / "card.yaml")
    folder.mkdir(exist_ok=True)
    text = f"{demo.head}\n# The files are real MadGraph, Pythia and Delphes events, but few, and skimmed.\nsamples:\n"
    for name in demo.events:
        sample = card.samples[name]
        share = skim(card, name, demo, folder / f"{name}.root", root_python)
        text += f"  {name}:\n    files: samples/{name}.root\n"
        text += f"    cross_section: {sample.cross_section * sample.k_factor:.6g} fb\n"
        text += f"    filter_efficiency: {sample.branching_fraction * sample.filter_efficiency * share:.3g}\n"
        if sample.signal:
            numbers = ", ".join(f"{key}: {value}" for key, value in sample.signal.items() if key != "scalars")
            text += f"    signal: {{{numbers}}}\n"
    (folder / "demo.yaml").write_text(f"{text}\nnetworks:\n  pretrained: {{}}\n")
    (folder / "demo-train.yaml").write_text(f"{text}\nnetworks:\n  retrained: {demo.retrained}\n")
    shutil.copy(study / f"networks/{demo.network}.onnx", Path(searches.__file__).with_name(f"{search}.onnx"))


if __name__ == "__main__":
    main(*sys.argv[1:])
