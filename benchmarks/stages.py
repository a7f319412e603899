"""Start-up, and how each stage's time and memory grow with its input."""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from inputs import Inputs, small_card
from timing import TRIES, Row, Run, briki_command, command, selecting

# The copies repeat their events, which briki would refuse to train on or to fit.
_STAGE = "import briki.analysis.events as e, briki.analysis.cli as c; e.MAX_REPEATED = 1; c.main()"
_LOAD = """import sys, briki
events = briki.load_events(sys.argv[1], "same-sign", "four-tops")
events.weight, events.features("kinematics"), events.images()"""
_NETWORK = {"cnn-kinematics": {"feature_layers": [64], "image_layers": [64], "head_layers": [64], "epochs": 1}}


def start_up(inputs: Inputs) -> Iterator[Row]:
    with TemporaryDirectory() as name:
        briki_command("demo", "-o", name)
        for work, target, run in (
            ("`--help`", 0.3, lambda: briki_command("--help")),
            ("`select` on one file", 2.5, lambda: selecting("resolved")([inputs.file("ttbar")])),
            ("`run` with nothing to do", 1, lambda: briki_command("run", f"{name}/demo.yaml", "-o", name)),
        ):
            yield Row(work, "", f"{target} s", f"{min(run().wall for _ in range(TRIES)):.2f} s")


def _stages(count: int) -> dict[str, Run]:
    with TemporaryDirectory() as name:
        card = small_card(Path(name), count, networks=_NETWORK)
        stages = ("select", "train", "score", "limits", "report")
        runs = {stage: command(sys.executable, "-c", _STAGE, stage, card, "-o", name)[0] for stage in stages}
        return runs | {"load_events": command(sys.executable, "-c", _LOAD, name)[0]}


def growth(_: Inputs) -> Iterator[Row]:
    _stages(1)  # numba compiles
    small, large = _stages(10), _stages(100)
    for stage, (one, ten) in ((stage, (small[stage], large[stage])) for stage in small):
        measured = f"{one.seconds:.1f} to {ten.seconds:.1f} s, {one.memory:.0f} to {ten.memory:.0f} MB"
        yield Row(f"`{stage}` on ten times the events", "itself", "10 × at most", measured)
