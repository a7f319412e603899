"""A CLs scan of 15 hypotheses with bands, on one core: `briki limits` beside pyhf on the workspaces it writes.

    taskset -c 0 python benchmarks/limits.py

The tests' signal stands in for every mass, since the time does not depend on the physics.
"""

import json
import time
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory

import pyhf
import uproot
import yaml

import briki

DATA = Path(__file__).parents[1] / "tests/data/same-sign"
SYSTEMATICS = {
    "luminosity": {"normalisation": "2%"},
    "four tops": {"normalisation": "20%", "samples": "four-tops"},
    "jet energy": {"jet_energy_scale": "3%"},
}


def main(folder: Path) -> None:
    card = yaml.safe_load((DATA / "demo.yaml").read_text())
    signal, source = card["samples"].pop("spp-400"), DATA / "spp-400.root"
    card["samples"]["four-tops"]["files"] = str(DATA / "four-tops.root")
    for mass in range(300, 1001, 50):
        copy = folder / f"{mass}.root"
        copy.write_bytes(source.read_bytes().replace(uproot.open(source).file.uuid.bytes, uuid.uuid4().bytes))
        card["samples"][f"spp-{mass}"] = signal | {
            "files": copy.name,
            "signal": {"mass": mass},
            "cross_section": "0.5 fb",
        }
    card |= {"networks": {"cnn": {"file": str(DATA / "cnn-kinematics.onnx")}}, "systematics": SYSTEMATICS}

    def timed(luminosity: str) -> tuple[float, list]:
        (folder / "card.yaml").write_text(json.dumps(card | {"luminosity": luminosity}))
        if not (folder / "scores").exists():
            briki.score(folder / "card.yaml", folder, workers=1)
            briki.limits(folder / "card.yaml", folder)
        start = time.process_time()
        limits = briki.limits(folder / "card.yaml", folder)
        print(f"15 limits by {limits[0].cls.calculator}: {time.process_time() - start:.1f} s")
        return time.process_time() - start, limits

    timed("300 /fb")
    ours, limits = timed("3000 /fb")
    start = time.process_time()
    for limit in limits:
        workspace = pyhf.Workspace(json.loads((folder / limit.cls.workspace).read_text()))
        model = workspace.model()
        expected = pyhf.infer.intervals.upper_limits.upper_limit(workspace.data(model), model)[1]
    theirs, median = time.process_time() - start, expected[2] * limit.cross_section_fb
    print(f"{theirs / ours:.0f} × the speed of pyhf, whose median is {median / limit.cls.limit_fb:.4f} × ours")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
