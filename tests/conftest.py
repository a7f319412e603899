import pytest
from hypothesis import settings

import briki
from samples import DEMO, demo_card

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """The card and output folder of a run on the demo's events with the demo's network. Leave them unchanged."""
    folder = tmp_path_factory.mktemp("demo")
    card = demo_card(folder, networks={"cnn": {"file": str(DEMO / "cnn-kinematics.onnx")}})
    briki.run(card, folder / "out", workers=1)
    return card, folder / "out"
