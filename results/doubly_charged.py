"""The numbers of a study of the doubly charged scalar. Run as a script, it draws the figures of docs/results.md."""

import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from bootstrap import EFFICIENCIES, Separation, Tested, sizes
from scipy.optimize import brentq

import briki

HERE = Path(__file__).resolve().parent
REGION = "same-sign"
MASSES = (300, 400, 550, 800)
KINDS = {"discovery": (briki.discovery_significance, 5), "exclusion": (briki.exclusion_significance, 1.64)}
SHOWN = {
    "dense-kinematics": ("dense network on kinematics", "#999999"),
    "cnn-kinematics": ("paper's CNN + kinematics", "#d55e00"),
    "sides": ("briki's sides", "#0072b2"),
}


def crossing(masses: np.ndarray, ratios: np.ndarray) -> float | None:
    """The highest mass at which a limit over the cross section rises through 1, if it does."""
    excess = np.log(ratios)
    rising = np.flatnonzero((excess[:-1] < 0) & (excess[1:] >= 0))
    return float(np.interp(0, excess[rising[-1] :][:2], masses[rising[-1] :][:2])) if len(rising) else None


def reach(results: list[Any]) -> dict[str, Any]:
    """A network's limits against mass, and its reach with their errors, for the pair alone and with S±±S∓."""
    pair, mixed = (
        sorted((r for r in results if r.signal["scalars"] == kind), key=lambda r: r.signal["mass"])
        for kind in ("pair", "mixed")
    )

    def counted(key: str, limits: list[Any] = pair) -> np.ndarray:
        return np.array([getattr(r.counting, key) for r in limits], float)

    masses, theory = np.array([r.signal["mass"] for r in pair]), np.array([r.cross_section_fb for r in pair])
    keys = ("signal_before_cut", "signal_yield", "background_yield", "background_error")
    found = {"masses": masses.tolist(), "theory_fb": theory.tolist()} | {key: counted(key).tolist() for key in keys}
    for top_pairs in (r.counting for r in results if r.signal["scalars"] == "none"):
        found["top_pairs"] = [top_pairs.signal_before_cut, top_pairs.signal_yield, top_pairs.signal_error]
    more = {"": np.ones(len(masses))}
    if mixed:  # its share of the pair's yield changes slowly with mass
        at = [r.signal["mass"] for r in mixed]
        shares = counted("signal_yield", mixed) / counted("signal_yield")[np.isin(masses, at)]
        found["mixed_share"], more["_with_mixed"] = shares.tolist(), 1 + np.interp(masses, at, shares)
    for kind, (significance, z) in KINDS.items():
        value, error = counted(f"{kind}_fb"), counted(f"{kind}_error_fb")
        found[f"{kind}_fb"], found[f"{kind}_error_fb"] = value.tolist(), error.tolist()
        for suffix, factor in more.items():
            ratios = (value / theory / factor * np.exp(sign * error / value) for sign in (0, 1, -1))
            found[kind + suffix] = [crossing(masses, some) for some in ratios]
        needed = brentq(lambda s, f=significance, z=z: f(s, 5) - z, 1, 100) / counted("signal_before_cut")
        found[f"{kind}_ceiling_fb"], found[f"{kind}_ceiling"] = (needed * theory).tolist(), crossing(masses, needed)
    return found


def measure(card: Any, folder: Path, results: list[Any]) -> dict[str, Any]:
    """The first network of a study is its reference."""
    backgrounds, references = card.backgrounds(REGION), {}
    networks = {
        name: {"reach": reach([r for r in results if r.network == name])} for name in {r.network for r in results}
    }
    for output, plan in card.networks.items():
        wanted = [(s["mass"], names) for s, names in plan.signals if s["scalars"] == "pair" and s["mass"] in MASSES]
        background = Tested.of(folder, REGION, backgrounds, output) if wanted else None
        for mass, names in wanted:
            separation = Separation(Tested.of(folder, REGION, names, output), background)
            networks[plan.entry][mass] = separation.numbers(references.setdefault(mass, separation))
    groups = {name: [name] for name in card.samples} | {"background": backgrounds}
    return {"samples": sizes(folder, REGION, groups), "networks": dict(sorted(networks.items()))}


def draw_rejection(main: dict[str, Any]) -> plt.Figure:
    figure, row = plt.subplots(1, 3, figsize=(11, 3.8), layout="constrained", sharey=True)
    fewest = 10 / main["samples"]["background"]["effective"]
    for axes, mass in zip(row, ("300", "550", "800"), strict=True):
        for name, (label, colour) in SHOWN.items():
            left = np.array(main["networks"][name][mass]["roc"])
            axes.plot(EFFICIENCIES[left > fewest], 1 / left[left > fewest], color=colour, label=label)
        axes.set(yscale="log", xlabel="signal efficiency", title=f"{mass} GeV", xlim=(0.2, 1))
        axes.grid(alpha=0.3)
    row[0].set_ylabel("background rejection")
    row[0].legend(frameon=False, fontsize=9)
    return figure


def draw_reach(main: dict[str, Any]) -> plt.Figure:
    figure, row = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained", sharey=True)
    for axes, (kind, (_, z)) in zip(row, KINDS.items(), strict=True):
        for name, (label, colour) in SHOWN.items():
            limits = main["networks"][name]["reach"]
            masses, value, error = (np.array(limits[key]) for key in ("masses", f"{kind}_fb", f"{kind}_error_fb"))
            axes.plot(masses, value, color=colour, label=label)
            axes.fill_between(masses, value - error, value + error, color=colour, alpha=0.2, linewidth=0)
        axes.plot(masses, limits[f"{kind}_ceiling_fb"], ":", color="#009e73", label="ceiling: all signal kept, B = 5")
        axes.plot(masses, limits["theory_fb"], "k--", label="theory")
        axes.set(yscale="log", xlabel="scalar mass [GeV]", title=f"{kind} (Z = {z}), 3 ab⁻¹", xlim=(300, 1000))
        axes.grid(alpha=0.3)
    row[0].set_ylabel("σ(pp → S⁺⁺S⁻⁻) [fb]")
    row[1].legend(frameon=False, fontsize=9)
    return figure


if __name__ == "__main__":
    measured = json.loads((HERE / "doubly-charged/measured/main.json").read_text())
    for title, draw in (("rejection", draw_rejection), ("reach", draw_reach)):
        draw(measured).savefig(HERE.parent / f"docs/figures/doubly-charged-{title}.png", dpi=110)
