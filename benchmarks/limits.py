"""A CLs scan of 15 hypotheses with bands: `briki.limits` beside pyhf on the workspaces that it writes.

One signal stands in for every mass, since the time does not depend on the physics.
"""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pyhf
from inputs import SMALL, Inputs, copies, small_card
from timing import Row

import briki

SYSTEMATICS = {
    "luminosity": {"normalisation": "2%"},
    "four tops": {"normalisation": "20%", "samples": "four-tops"},
    "jet energy": {"jet_energy_scale": "3%"},
}


def rows(_: Inputs) -> Iterator[Row]:
    with TemporaryDirectory() as name:
        folder, networks = Path(name), {"cnn": {"file": str(SMALL / "cnn-kinematics.onnx")}}
        path = small_card(folder, networks=networks, systematics=SYSTEMATICS)
        card = json.loads(path.read_text())
        signal = card["samples"].pop("spp-400") | {"cross_section": "0.5 fb"}
        for mass, file in zip(range(300, 1001, 50), copies(SMALL / "spp-400.root", folder, 15, True), strict=True):
            card["samples"][f"spp-{mass}"] = signal | {"files": file.name, "signal": {"mass": mass}}
        path.write_text(json.dumps(card))
        briki.score(path, folder, workers=1)
        briki.limits(path, folder)

        start = time.process_time()
        limits = briki.limits(path, folder)
        ours, start = time.process_time() - start, time.process_time()
        assert {limit.cls.calculator for limit in limits} == {"asymptotic"}
        for limit in limits:
            workspace = pyhf.Workspace(json.loads((folder / limit.cls.workspace).read_text()))
            model = workspace.model()
            expected = pyhf.infer.intervals.upper_limits.upper_limit(workspace.data(model), model)[1]
        theirs, ratio = time.process_time() - start, expected[2] * limit.cross_section_fb / limit.cls.limit_fb
    measured = f"{theirs / ours:.0f} ×, in {ours:.1f} s; pyhf's median is {ratio:.3f} of ours"
    yield Row("an asymptotic CLs scan of 15 masses, with three systematics", "pyhf", "10", measured)
