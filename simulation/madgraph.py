"""Hard events from MadGraph."""

import re
from collections.abc import Mapping
from pathlib import Path

from briki.errors import BrikiError, nearest
from briki.simulation.definitions import Recipe
from briki.simulation.programs import failure, run_program
from briki.simulation.tools import Tools
from briki.simulation.ufo import stage_model


def _run(script: list[str], tools: Tools, scratch: Path, log: Path) -> None:
    (scratch / "script.mg5").write_text("\n".join([*script, ""]))
    run_program("MadGraph", [tools.madgraph / "bin/mg5_aMC", "script.mg5"], scratch, log, tools.environment())


def _set_parameters(card: Path, parameters: Mapping[str, float | str]) -> None:
    """Set parameters by name. MadGraph's own `set` only warns of a name that it does not know."""
    text = card.read_text()
    free = re.findall(r"(?im)^(?!block)[^#\n]*\d[^#\n]*# *(\w+) *$", text)
    for name, value in parameters.items():
        if name.lower() not in map(str.lower, free):
            raise BrikiError(f"parameters: the model has no free parameter {name!r}. {nearest(name, free)}")
        text = re.sub(rf"(?im)^(?!block)([^#\n]* )\S+( +# *{name} *)$", rf"\g<1>{value}\2", text)
    card.write_text(text)


def _require_scalars(card: Path, decays: tuple[str, ...]) -> None:
    for name, states in re.findall(r"(?im)^block qnumbers.*# *(\S+) *\n.*\n *2 +(\d+)", card.read_text()):
        if states != "1" and any(decay.split(">")[0].strip().lower() == name.lower() for decay in decays):
            raise BrikiError(f"decays: {name} has spin, which would be lost. Write a decay chain in 'process'.")


def _check_run_card(madgraph: Path, keys: list[str]) -> None:
    """The run card shows only some of its settings, so the valid names come from MadGraph's source."""
    source = (madgraph / "madgraph/various/banner.py").read_text().split("class RunCardLO")[1]
    valid = [name.lower() for name in re.findall(r"add_param\(\s*['\"](\w+)", source.split("\nclass ")[0])]
    for key in keys:
        if key.lower() not in valid:
            raise BrikiError(f"run: MadGraph's run card has no {key!r}. {nearest(key, valid)}")


def generate(recipe: Recipe, events: int, seed: int, tools: Tools, scratch: Path, log: Path) -> Path:
    """Make `events` hard events in `scratch`, and return their Les Houches file."""
    assert recipe.energy is not None
    _check_run_card(tools.madgraph, list(recipe.run))
    process = scratch / "process"
    options = ["set auto_update 0 --no_save", "set run_mode 0 --no_save", "set nb_core 1 --no_save"]
    options += ["set automatic_html_opening False --no_save", "set notification_center False --no_save"]
    script = [
        *options,
        "set auto_convert_model True --no_save",
        f"import model {stage_model(recipe.model, tools.madgraph, scratch)}",
        *(f"{'add process' if index else 'generate'} {line}" for index, line in enumerate(recipe.process)),
        f"output {process} -nojpeg",
    ]
    _run(script, tools, scratch, log)
    if not (process / "Cards/run_card.dat").exists():
        raise failure("MadGraph could not build the process. Check 'process' and 'model'", log)

    _require_scalars(process / "Cards/param_card.dat", recipe.decays)
    _set_parameters(process / "Cards/param_card.dat", recipe.parameters)
    beam = recipe.energy / 2
    run = {"use_syst": False} | recipe.run | {"ebeam1": beam, "ebeam2": beam, "nevents": events, "iseed": seed}
    switches = ["shower=OFF", "analysis=OFF", "done"]
    settings = [f"set run_card {key} {value}" for key, value in run.items()]
    _run([*options, f"launch {process}", *switches, *settings, "done"], tools, scratch, log)

    made = process / "Events/run_01/unweighted_events.lhe.gz"
    if not made.exists():
        raise failure("MadGraph made no events", log)
    return made
