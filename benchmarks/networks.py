"""The networks that are timed, with their events."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from inputs import Inputs

import briki
from briki.analysis.examples import TrainingSet
from briki.analysis.searches.ttbar_resonance import TtbarResonance
from briki.analysis.select import open_events
from briki.models.architectures.base import Dropout
from briki.models.architectures.layered import Convolutional
from briki.models.job import Splits
from briki.models.recipe import Recipe

NETWORKS = {
    "dense-kinematics": {},
    "dense-4x200": TtbarResonance.networks["all"] | {"features": "kinematics", "one_per": []},
    "cnn": {},
    "cnn-kinematics": {},
    "capsnet": {},
    "mpnn": {},
    "set": {},
}


@contextmanager
def usual_layers() -> Iterator[None]:
    """Run briki's modules as one would write them first: with torch's dropout, and each event's image apart."""
    with (
        patch.object(Dropout, "forward", torch.nn.Dropout.forward),
        patch.object(Convolutional, "pooled_in_pairs", Convolutional.pooled),
    ):
        yield


def each_network(inputs: Inputs) -> Iterator[tuple[str, Recipe, Splits]]:
    """Each network's name, recipe and events. Torch gets one thread."""
    torch.set_num_threads(1)
    with TemporaryDirectory() as name:
        Path(name, "card.yaml").write_text(json.dumps(inputs.campaign() | {"networks": NETWORKS}))
        card = briki.load_card(Path(name, "card.yaml"))
        briki.select(card, name, workers=1)
        for network, plan in card.networks.items():
            yield network, plan.recipes[0], TrainingSet(card, open_events(card, Path(name)), plan).splits()
