"""Remake the demo's events, cards and network.

    briki simulate recipes/demo-samples.yaml -o WORK
    python recipes/make_demo.py WORK/card.yaml ENV/bin/python

ENV is a conda environment with delphes. The network trains on the training split of all the simulated events.
The demo's files hold the first few that pass a loose skim, with only the branches that the search reads.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

import briki
from briki.analysis.demo import DATA

EVENTS = {"four-tops": 1700, "spp-400": 800}
SKIM = """Jet_size >= 6 && Sum$(Jet.BTag & 1) >= 3 && (
    Sum$(Electron.Charge > 0 && Electron.PT > 20) + Sum$(Muon.Charge > 0 && Muon.PT > 20) >= 2 ||
    Sum$(Electron.Charge < 0 && Electron.PT > 20) + Sum$(Muon.Charge < 0 && Muon.PT > 20) >= 2)"""
NARROW = {"feature_layers": [128, 64], "image_layers": [64], "head_layers": [64], "dropout": 0.1}
CARD = """\
# Pairs of doubly charged scalars of 400 GeV against four top quarks, at 14 TeV.
# The files are real MadGraph, Pythia and Delphes events, but few, and with one background only.
search: doubly-charged
luminosity: 3000 /fb

samples:
  four-tops:
    files: samples/four-tops.root
    cross_section: {four-tops[cross_section]:.4g} fb
    filter_efficiency: {four-tops[filter_efficiency]:.4g}  # of the skim to same-sign leptons and three b-tags
  spp-400:
    files: samples/spp-400.root
    cross_section: {spp-400[cross_section]:.4g} fb
    filter_efficiency: {spp-400[filter_efficiency]:.4g}
    signal: {{mass: 400}}

objects:
  b_tag: stored

networks:
"""


def main(simulated: str, root_python: str) -> None:
    card, skimmed, whole = briki.load_card(simulated), {}, {}
    for name, events in EVENTS.items():
        sample = card.samples[name]
        files = [str(card.locate(file)) for file in sample.files]
        whole[name] = sample.model_dump() | {"files": files, "cross_section": f"{sample.cross_section} fb"}
        options = ["--flow", "--cut", " ".join(SKIM.split()), "--most", str(events), "--compression", "109"]
        command = [root_python, Path(__file__).with_name("skim.py"), f"{name}.root", *files, *options]
        share = float(subprocess.run(command, cwd=DATA, check=True, stdout=subprocess.PIPE, text=True).stdout)
        efficiency = sample.filter_efficiency * sample.branching_fraction * share
        skimmed[name] = {"cross_section": sample.cross_section * sample.k_factor, "filter_efficiency": efficiency}

    head = CARD.format_map(skimmed)
    (DATA / "demo.yaml").write_text(head + "  cnn-kinematics:\n    file: networks/cnn-kinematics.onnx\n")
    layers = "".join(f"    {key}: {value}\n" for key, value in NARROW.items())
    (DATA / "demo-train.yaml").write_text(head + "  retrained:  # the paper's CNN with kinematics, narrowed\n" + layers)

    with TemporaryDirectory() as folder:
        training = Path(folder, "card.yaml")
        training.write_text(
            json.dumps(yaml.safe_load(head) | {"samples": whole, "networks": {"cnn-kinematics": NARROW}})
        )
        briki.select(training, folder)
        shutil.copy(briki.train(training, folder)["cnn-kinematics"][0], DATA)


if __name__ == "__main__":
    main(*sys.argv[1:])
