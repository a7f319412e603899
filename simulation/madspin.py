"""Spin-correlated decays of hard events, by MadSpin."""

import random
import re
from pathlib import Path

from briki.errors import BrikiError
from briki.simulation import lhe
from briki.simulation.definitions import Recipe
from briki.simulation.programs import failure, run_program
from briki.simulation.tools import MADSPIN_FIX, Tools

# The electron stands for any flavour: `shower` renames the products of these W bosons.
_W_DECAYS = {"w+": "w+ > e+ ve", "w-": "w- > e- ve~"}
_TOP_DECAYS = {"t": f"t > w+ b, {_W_DECAYS['w+']}", "t~": f"t~ > w- b~, {_W_DECAYS['w-']}"}
_CASCADES = _W_DECAYS | {name: f"({chain})" for name, chain in _TOP_DECAYS.items()}
_ONE_CORE = "run_mode = 0\nnb_core = 1\nauto_update = 0\nautomatic_html_opening = False\n"


def _cascade(decay: str) -> str:
    """A decay, continued through its tops and W bosons.

    >>> _cascade("s+ > t b~")
    's+ > t b~, (t > w+ b, w+ > e+ ve)'
    """
    products = dict.fromkeys(decay.split(">")[1].lower().split())
    return ", ".join([decay, *(_CASCADES[name] for name in products if name in _CASCADES)])


def _commands(recipe: Recipe) -> list[str]:
    if recipe.decays:
        # A scalar carries no spin from production to decay, so its decay may be generated apart.
        return ["set spinmode none", *(f"decay {_cascade(decay)}" for decay in recipe.decays)]
    return [f"decay {chain}" for chain in (*_TOP_DECAYS.values(), *_W_DECAYS.values())]


def _decayed(recipe: Recipe, part: Path, seed: int, tools: Tools, log: Path) -> Path:
    card = part.with_suffix(".madspin")
    card.write_text("\n".join([f"set seed {seed}", f"import {part}", *_commands(recipe), "launch", ""]))
    (part.parent / "mg5_configuration.txt").write_text(_ONE_CORE)
    environment = tools.environment() | {"MADGRAPH_BASE": str(part.parent)}
    run_program("MadSpin", [tools.madgraph / "MadSpin/madspin", card], part.parent, log, environment)
    made = part.with_name(f"{part.stem}_decayed.lhe.gz")
    if not made.exists():
        raise failure("MadSpin made no events. Check 'decays'", log)
    if recipe.parameters and re.search(r"parameter mdl_\w+ not found", log.read_text(errors="replace")):
        file, old, new = MADSPIN_FIX
        raise BrikiError(
            f"MadSpin ignored 'parameters'. Replace {old} by {new} in {tools.madgraph / file}, "
            "or let briki install MadGraph."
        )
    return made


def decay(recipe: Recipe, source: Path, seed: int, tools: Tools, scratch: Path, log: Path) -> Path:
    """Return a file in `scratch` with the events of `source` decayed. Its header is that of `source`."""
    header, events = lhe.read_events(source)
    # MadSpin wants the same particles to decay in every event, which S++ S- with S-- S+ does not have.
    groups: dict[tuple[int, ...], list[str]] = {}
    for event in events:
        groups.setdefault(lhe.new_particles(event) if recipe.decays else (), []).append(event)
    decayed = []
    for index, group in enumerate(groups.values()):
        part = scratch / f"decay{index}" / "part.lhe"
        part.parent.mkdir()
        lhe.write_events(part, header, group)
        decayed += lhe.read_events(_decayed(recipe, part, seed + 1000 * index, tools, log))[1]
    random.Random(seed).shuffle(decayed)
    lhe.write_events(scratch / "decayed.lhe", header, decayed)
    return scratch / "decayed.lhe"
