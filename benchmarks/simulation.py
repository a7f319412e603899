"""Measure the figures of docs/simulation.md. Takes about an hour of one core, and resumes.

python benchmarks/simulation.py DIR [cross-sections | efficiencies | closure | speed]...
"""

import json
import sys
import tempfile
from pathlib import Path

import awkward as ak
import numpy as np
import uproot
import yaml
from scipy.stats import chi2

import briki
from briki.document import Document
from briki.simulation import lhe, madgraph
from briki.simulation.batches import finished
from briki.simulation.definitions import built_in, read_definitions
from briki.simulation.tools import prepare_tools

# The papers' efficiencies, and the hard events to simulate for each.
SAME_SIGN = {
    "spp-400": (9.87e-3, 15000),
    "mixed-400": (4.81e-3, 2000),
    "four-tops": (1.63e-2, 12500),
    "ttv": (1.70e-4, 20000),
    "tth": (3.75e-4, 20000),
    "ttvv": (1.74e-3, 3000),
}
RESOLVED = {
    "ttbar": (0.280, 20000),
    "rho-1000-10": (0.363, 6000),
    "rho-1000-20": (0.358, 1000),
    "rho-1000-30": (0.353, 1000),
    "rho-1000-40": (0.349, 6000),
}
UNMATCHED_RHO = "p p > rho > t t~"  # as in the calculation that it is compared with
UNFILTERED = {"spp-400": 6000, "four-tops": 6000}
VARIABLES = ("st", "met", "l2_pt", "b3_pt", "j3_pt", "m_b1b2", "dR_l1l2")


def campaign(folder: Path, paper: str, events: dict[str, int], **changes: object) -> Path:
    """Simulate some samples of a built-in campaign, with `changes` to its defaults."""
    content = Document(built_in("campaigns", ".yaml")[paper]).content
    content["samples"] = {name: content["samples"][name] | {"events": count} for name, count in events.items()}
    for name in (name for name in events if name.startswith("rho")):
        content["samples"][name]["process"] = UNMATCHED_RHO
    content["defaults"] |= changes
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "definitions.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return briki.simulate(folder / "definitions.yaml", folder, workers=1)


def filtered(root: Path) -> Path:
    return campaign(root / "filtered", "doubly-charged", {name: count for name, (_, count) in SAME_SIGN.items()})


def selected(card: Path, region: str, sample: str, b_tag: str = "weighted") -> tuple[np.ndarray, object]:
    """Each selected event's share of the sample's whole cross section, and the events."""
    content = Document(card).content | {"objects": {"b_tag": b_tag}, "regions": [region]}
    copy = card.with_name(f"{b_tag}.yaml")
    copy.write_text(yaml.safe_dump(content))
    briki.select(copy, card.parent / b_tag, workers=1)
    events, loaded = briki.load_events(card.parent / b_tag, region, sample), briki.load_card(copy)
    entry = loaded.samples[sample]
    return events.weight / (entry.cross_section * entry.k_factor * loaded.luminosity), events


def effective(weights: np.ndarray) -> float:
    return weights.sum() ** 2 / (weights**2).sum()


def stated(weights: np.ndarray) -> str:
    return f"{weights.sum():.3g} ± {effective(weights) ** -0.5:.1%}"


def cross_sections(root: Path) -> None:
    """Each signal's cross section in fb, with its K-factor, from 500 events."""
    results = root / "cross-sections.json"
    known = json.loads(results.read_text()) if results.exists() else {}
    for path in built_in("campaigns", ".yaml").values():
        signals = {name: sample for name, sample in read_definitions(path).samples.items() if sample.signal}
        signals |= {
            f"{name} at 13 TeV": signals[name].model_copy(update={"energy": 13000})
            for name in signals.keys() & {"spp-300", "spp-1000"}
        }
        for name, sample in signals.items():
            if name.startswith("rho"):
                sample = sample.model_copy(update={"process": (UNMATCHED_RHO,)})
            if name not in known:
                with tempfile.TemporaryDirectory() as scratch:
                    tools = prepare_tools(None, None, None)
                    events = madgraph.generate(sample.recipe(), 500, 1, tools, Path(scratch), Path(scratch, "log"))
                    known[name] = lhe.read_header(events).cross_section * sample.k_factor
                results.write_text(json.dumps(known))
            print(f"{name:20} {known[name]:.4g} fb", flush=True)


def prompt_leptons(card: Path, events: object, charge: int) -> np.ndarray:
    """How many leptons of a charge, taus included, the hard process of each selected event made."""
    counts = np.zeros(len(events), int)
    for index, file in enumerate(events.files):
        kind = -charge * uproot.open({card.parent / file: "Delphes"})["Particle.PID"].array()
        here = events.file == index
        counts[here] = ak.sum((kind == 11) | (kind == 13) | (kind == 15), axis=1)[events.entry[here]]
    return counts


def efficiencies(root: Path) -> None:
    """Preselection efficiencies. The second paper's are relative to semileptonic decays."""
    card = filtered(root)
    resolved = campaign(root / "resolved", "ttbar-resonance", {name: count for name, (_, count) in RESOLVED.items()})
    for path, region, table in ((card, "same-sign", SAME_SIGN), (resolved, "resolved", RESOLVED)):
        for name, (paper, _) in table.items():
            weights = selected(path, region, name)[0] / briki.load_card(path).samples[name].branching_fraction
            print(f"{name:12} {stated(weights):18} paper {paper:<9.3g} ratio {weights.sum() / paper:.2f}")
    for name in SAME_SIGN:
        weights, events = selected(card, "same-sign", name)
        positive, negative = (prompt_leptons(card, events, sign) for sign in (1, -1))
        pair = np.maximum(positive, negative) >= 2
        origins = {"just the pair": pair & (positive + negative == 2), "a lost third": positive + negative > 2}
        shares = [f"{label} {weights[mask].sum() / weights.sum():.1%}" for label, mask in origins.items()]
        print(f"{name:12}", *shares, f"from a hadron {weights[~pair].sum() / weights.sum():.1%}", sep=", ")


def agreement(a: tuple, b: tuple) -> str:
    """The pull of two yields, and the p-value of each variable's distribution in five bins of equal yield.

    Events that both have are subtracted one by one, so the errors are those of the differences.
    """
    (first, ours), (second, theirs) = a, b
    _, event = np.unique(np.concatenate([ours.key, theirs.key]), return_inverse=True)
    signed = np.concatenate([first, -second])

    def differences(bins: np.ndarray) -> np.ndarray:
        table = np.zeros((event.max() + 1, bins.max() + 1))
        np.add.at(table, (event, bins), signed)
        return table

    total = differences(np.zeros(len(signed), int))
    values = {}
    for name in VARIABLES:
        column = ours.feature_names("kinematics").index(name)
        x, y = (events.features("kinematics")[:, column] for events in (ours, theirs))
        edges = np.quantile(x, [0.2, 0.4, 0.6, 0.8], weights=first, method="inverted_cdf")
        table = differences(np.digitize(np.concatenate([x, y]), edges))
        sums = table.sum(axis=0)
        values[name] = chi2.sf(sums @ np.linalg.solve(table.T @ table, sums), len(sums))
    pull = total.sum() / np.sqrt((total**2).sum())
    return f"{stated(first)} against {stated(second)}, pull {pull:+.1f}; p: " + " ".join(
        f"{name} {value:.2f}" for name, value in values.items()
    )


def closure(root: Path) -> None:
    """Weighted against drawn tags, and filtered against independent unfiltered samples."""
    card = filtered(root)
    inclusive = campaign(root / "inclusive", "doubly-charged", UNFILTERED, filter=None, seed=2)
    forced = campaign(root / "forced", "doubly-charged", {"ttv": 15000}, filter=None, force="same-sign", seed=3)
    for name in SAME_SIGN:
        for tags in ("stored", "rates"):
            pair = (selected(card, "same-sign", name, method) for method in ("weighted", tags))
            print(f"{name}, weighted and {tags}: {agreement(*pair)}")
    for other, name in [*((inclusive, name) for name in UNFILTERED), (forced, "ttv")]:
        pair = (selected(path, "same-sign", name) for path in (card, other))
        print(f"{name}, filtered and {other.parent.name}: {agreement(*pair)}")


def speed(root: Path) -> None:
    """Effective selected ttV events for each core-hour, MadGraph included, in batches of equal size."""
    weights, _ = selected(filtered(root), "same-sign", "ttv")
    campaign(root / "inclusive-ttv", "doubly-charged", {"ttv": 20000}, filter=None, seed=4)
    hours = {}
    for kind in ("filtered", "inclusive-ttv"):
        records = finished(root / kind / "samples/ttv").values()
        hours[kind] = sum(record.seconds for record in records) / 3600
        print(f"{kind}: {sum(record.events for record in records)} hard events in {hours[kind] * 3600:.0f} s")
    # Too few inclusive events pass to count them, so their number comes from the efficiency.
    ours, inclusive = effective(weights) / hours["filtered"], 20000 * weights.sum() / hours["inclusive-ttv"]
    print(f"{ours:.0f} against {inclusive:.1f} for each core-hour: {ours / inclusive:.0f} times as many")


if __name__ == "__main__":
    parts = {"cross-sections": cross_sections, "efficiencies": efficiencies, "closure": closure, "speed": speed}
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
