"""The files that sum up an output folder: `cutflow.json`, `histograms.root` and `manifest.json`."""

import math
from importlib.metadata import version
from pathlib import Path

import hist
import uproot

from briki import __version__
from briki.analysis.card import Card
from briki.analysis.histograms import distributions, feature_histograms, score_histogram
from briki.analysis.n_minus_one import open_n_minus_one
from briki.analysis.names import safe_name
from briki.analysis.results import RESULTS_FORMAT, Cutflow
from briki.analysis.store import STORE_FORMAT, Store
from briki.atomic import replacing, write_json
from briki.processors.scoring import NETWORK_FORMAT

_LIBRARIES = ("awkward", "coffea", "numba", "numpy", "onnxruntime", "uproot")


def cutflow_of(card: Card, events: Store) -> Cutflow:
    """For each region and sample, the simulated events, yield and its error after each cut."""
    cutflow: Cutflow = {}
    for sample, record in events.index.samples.items():
        for region in card.regions_of(sample):
            cutflow.setdefault(region, {})[sample] = [
                {
                    "cut": cut,
                    "events": count,
                    "yield": record.scale * total,
                    "error": record.scale * math.sqrt(squares),
                }
                for cut, (count, total, squares) in [
                    ("all events", record.total),
                    *record.outputs[region].cutflow.items(),
                ]
            ]
    return cutflow


def _write_histograms(card: Card, path: Path, events: Store | None, scores: Store | None) -> None:
    folders: dict[tuple[str, str], dict[str, hist.Hist]] = {}
    n_minus_one = open_n_minus_one(card, path.parent)
    for sample in card.samples:
        for region in card.regions_of(sample) if events else ():
            assert events is not None
            folders[region, sample] = feature_histograms(events, region, sample)
            for store in filter(None, (events, n_minus_one)):
                folders[region, sample] |= {
                    "n-1_" * bool(d.without) + name: d.histogram
                    for name, d in distributions(store, region, sample).items()
                }
        for network, plan in card.networks.items():
            if scores and sample in scores.index.samples and network in scores.index.samples[sample].outputs:
                folders.setdefault((plan.region, sample), {})[f"score_{network}"] = score_histogram(
                    scores, network, sample
                )
    with replacing(path) as draft, uproot.recreate(draft.open("w+b"), compression=None) as file:
        for (region, sample), histograms in folders.items():
            folder = file.mkdir(
                f"{safe_name(region)}/{safe_name(sample)}",
                initial_directory_bytes=128 * (1 + len(histograms)),
            )
            folder.update({safe_name(name): filled for name, filled in histograms.items()})


def publish(card: Card, output: Path, events: Store | None, scores: Store | None = None) -> Cutflow:
    """Write the summaries of the stores that match the card, and return the cutflow."""
    read = events or scores
    assert read is not None
    cutflow = cutflow_of(card, events) if events else {}
    _write_histograms(card, output / "histograms.root", events, scores)
    if events:
        events.renormalise_on_disk()
        write_json(output / "cutflow.json", cutflow)
    samples = {
        name: card.samples[name].model_dump(mode="json") | {"files": [file.model_dump() for file in record.files]}
        for name, record in read.index.samples.items()
    }
    left_out = {
        (name, file.file): {"sample": name} | file.model_dump()
        for store in filter(None, (scores, events))
        for name, record in store.index.samples.items()
        for file in record.left_out
    }
    manifest = {
        "formats": {"results": RESULTS_FORMAT, "stores": STORE_FORMAT, "networks": NETWORK_FORMAT},
        "versions": {"briki": __version__} | {name: version(name) for name in _LIBRARIES},
        "search": card.search,
        "luminosity_per_fb": card.luminosity,
        "definitions": card.definitions(),
        "systematics": {name: s.model_dump(mode="json", exclude_none=True) for name, s in card.systematics.items()},
        "samples": samples,
        "networks": scores.index.networks if scores else {},
        "files_left_out": list(left_out.values()),
    }
    write_json(output / "manifest.json", manifest)
    return cutflow
