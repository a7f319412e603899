"""The numbers of a study of the ttbar resonance. Run as a script, it draws the figures of docs/results.md."""

import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import onnxruntime
from bootstrap import Separation, Tested, sizes, with_error

HERE = Path(__file__).resolve().parent
READINGS = ("per_bin", "normalisation", "per_bin_exact")


def limits_in_fb(card: Any, limit: Any, signal: Tested, background: Tested) -> dict[str, np.ndarray]:
    """The binned limit for each bootstrap, in briki's bins. `per_bin_exact` leaves out the simulation's errors."""
    cuts, error = np.array([np.inf, *limit.binned.edges[0][-2:0:-1], -np.inf]), card.limits.background_error
    factor = card.limits.background_factors[limit.region]
    s, s_noise = (np.diff(signal.above(cuts, power)) / limit.cross_section_fb**power for power in (1, 2))
    b, noise = (np.diff(background.above(cuts, power)) * factor**power for power in (1, 2))
    ss, sb, bb = (np.sum(x * y / (b + noise), axis=1) for x, y in ((s, s), (s, b), (b, b)))
    chi2 = {
        "per_bin": np.sum(s**2 / (b + noise + (error * b) ** 2), axis=1),
        "normalisation": ss - (error * sb) ** 2 / (1 + error**2 * bb),
        "per_bin_exact": np.sum((s**2 - s_noise - (s / b) ** 2 * noise) / (b + (error * b) ** 2), axis=1),
    }
    found = {reading: np.sqrt(3.84 / value) for reading, value in chi2.items()}
    np.testing.assert_allclose(found["per_bin"][0], limit.binned.per_bin_fb, rtol=1e-3)
    return found


def accuracy(folder: Path, stem: str) -> list[float]:
    """The mean over the folds of the test accuracy with the weights of training, and its error."""
    sessions = (onnxruntime.InferenceSession(path) for path in folder.glob(f"networks/{stem}~*.onnx"))
    values = [json.loads(s.get_modelmeta().custom_metadata_map["briki"])["test_accuracy"] for s in sessions]
    return [np.mean(values), np.std(values, ddof=1) / len(values) ** 0.5]


def measure(card: Any, folder: Path, results: list[Any]) -> dict[str, Any]:
    """By hypothesis, network and region. In quantile bins there are also paired ratios to the study's first network."""
    found: dict[str, Any] = {}
    by_network = {(r.network, r.region, *r.signal.values()): r for r in results}
    for (network, region, mass, width), limit in by_network.items():
        methods = {name: getattr(limit, name) for name in ("binned", "unbinned")}
        numbers = {name: [fit.limit_fb, fit.limit_error_fb] for name, fit in methods.items() if fit}
        numbers["normalised_fb"] = limit.binned.normalisation_fb
        found.setdefault(f"{mass} {width}", {}).setdefault(network, {})[region] = numbers
    references: dict[Any, Any] = {}
    for output, plan in card.networks.items() if card.limits.binning == "quantiles" else ():
        background = Tested.of(folder, plan.region, card.backgrounds(plan.region), output)
        for hypothesis, samples in plan.signals:
            signal, (mass, width) = Tested.of(folder, plan.region, samples, output), hypothesis.values()
            limit = by_network[plan.entry, plan.region, mass, width]
            drawn, separation = limits_in_fb(card, limit, signal, background), Separation(signal, background)
            first_drawn, first = references.setdefault((plan.region, mass, width), (drawn, separation))
            found[f"{mass} {width}"][plan.entry][plan.region] |= {
                "accuracy": accuracy(folder, plan.stem),
                "auc": with_error(separation.auc),
                "auc_gain": with_error(separation.auc - first.auc),
                "bins": len(limit.binned.edges[0]) - 1,
                **{reading: with_error(drawn[reading]) for reading in READINGS},
                **{f"{reading}_ratio": with_error(drawn[reading] / first_drawn[reading]) for reading in READINGS},
            }
    samples = {region: sizes(folder, region, {s: [s] for s in card.samples_in(region)}) for region in card.regions}
    return {"samples": samples, "limits": found}


def measured(study: str) -> dict[str, Any]:
    return json.loads((HERE / f"ttbar-resonance/measured/{study}.json").read_text())["limits"]


def draw() -> plt.Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained", sharey=True)
    widths, main, causes = (10, 20, 30, 40), measured("main"), measured("causes")["1000 0.4"]
    for study, name, label, colour in (
        (measured("mass-alone"), "m_tt alone", "mass of the top pair", "#999999"),
        (main, "low-level", "paper's network", "#d55e00"),
        (main, "extended", "briki's extended", "#0072b2"),
    ):
        points = np.array([study[f"1000 {width / 100}"][name]["boosted"]["binned"] for width in widths]) / 1000
        left.errorbar(widths, *points.T, fmt="o-", color=colour, label=label, capsize=3)
        if study is main:
            thinned = np.array([causes[f"{name}-{share}"]["boosted"]["binned"] for share in (25, 50)]) / 1000
            right.errorbar((25, 50, 100), *np.vstack([thinned, points[-1]]).T, fmt="o-", color=colour, capsize=3)
    left.set(xlabel="width over mass [%]", ylabel="expected limit on σ [pb]", title="1 TeV, boosted", xticks=widths)
    right.set(xlabel="share of the training events [%]", title="40% width", xscale="log", ylim=(0, None))
    right.set_xticks((25, 50, 100), ("25", "50", "100"))
    right.minorticks_off()
    left.legend(frameon=False)
    for axes in (left, right):
        axes.grid(alpha=0.3)
    return figure


if __name__ == "__main__":
    draw().savefig(HERE.parent / "docs/figures/ttbar-resonance.png", dpi=110)
