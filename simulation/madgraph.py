"""Hard events from MadGraph, with their spin-correlated decays from MadSpin."""

import re
from pathlib import Path

from briki.errors import BrikiError, nearest
from briki.simulation.definitions import Recipe
from briki.simulation.lhe import Header, read_header
from briki.simulation.programs import failure, run_program
from briki.simulation.tools import Tools
from briki.simulation.ufo import stage_model

# The electron stands for any flavour: `shower` renames the products of these W bosons.
_W_DECAYS = {"w+": "w+ > e+ ve", "w-": "w- > e- ve~"}
_TOP_DECAYS = {"t": f"t > w+ b, {_W_DECAYS['w+']}", "t~": f"t~ > w- b~, {_W_DECAYS['w-']}"}
_CASCADES = _W_DECAYS | {name: f"({chain})" for name, chain in _TOP_DECAYS.items()}


def _cascade(decay: str) -> str:
    """A decay, continued through its tops and W bosons.

    >>> _cascade("s+ > t b~")
    's+ > t b~, (t > w+ b, w+ > e+ ve)'
    """
    products = dict.fromkeys(decay.split(">")[1].lower().split())
    return ", ".join([decay, *(_CASCADES[name] for name in products if name in _CASCADES)])


def madspin_card(recipe: Recipe, seed: int) -> list[str]:
    """The lines of the MadSpin card; none where Pythia does all the decays."""
    if recipe.decays:
        # A scalar carries no spin from production to decay, so its decay may be generated apart.
        lines = ["set spinmode none", *(f"decay {_cascade(decay)}" for decay in recipe.decays)]
    elif recipe.spin_correlations:
        lines = [f"decay {chain}" for chain in (*_TOP_DECAYS.values(), *_W_DECAYS.values())]
    else:
        return []
    return [f"set seed {seed}", *lines, "launch"]


def _run(script: list[str], tools: Tools, scratch: Path, log: Path) -> None:
    (scratch / "script.mg5").write_text("\n".join([*script, ""]))
    run_program("MadGraph", [tools.madgraph / "bin/mg5_aMC", "script.mg5"], scratch, log, tools.environment())


def _set_parameters(card: Path, parameters: dict[str, float]) -> None:
    """Set parameters by name. MadGraph's own `set` only warns of a name that it does not know."""
    text = card.read_text()
    free = re.findall(r"(?m)^[^#\n]*\d[^#\n]*# *(\w+) *$", text)
    for name, value in parameters.items():
        if name.lower() not in map(str.lower, free):
            raise BrikiError(f"parameters: the model has no free parameter {name!r}. {nearest(name, free)}")
        text = re.sub(rf"(?im)^([^#\n]*\s)\S+( +# *{name} *)$", rf"\g<1>{value:.9e}\2", text)
    card.write_text(text)


def _check_run_card(madgraph: Path, keys: list[str]) -> None:
    """The run card shows only some of its settings, so the valid names come from MadGraph's source."""
    source = (madgraph / "madgraph/various/banner.py").read_text().split("class RunCardLO")[1]
    valid = [name.lower() for name in re.findall(r"add_param\(\s*['\"](\w+)", source.split("\nclass ")[0])]
    for key in keys:
        if key.lower() not in valid:
            raise BrikiError(f"run: MadGraph's run card has no {key!r}. {nearest(key, valid)}")


def generate(recipe: Recipe, events: int, seed: int, tools: Tools, scratch: Path, log: Path) -> tuple[Path, Header]:
    """Make `events` hard events. Return their file, and the header from before MadSpin's decays."""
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

    _set_parameters(process / "Cards/param_card.dat", recipe.parameters)
    if decays := madspin_card(recipe, seed):
        (process / "Cards/madspin_card.dat").write_text("\n".join([*decays, ""]))
    beam = recipe.energy / 2
    run = {"use_syst": False} | recipe.run | {"ebeam1": beam, "ebeam2": beam, "nevents": events, "iseed": seed}
    switches = ["shower=OFF", f"madspin={'ON' if decays else 'OFF'}", "analysis=OFF", "done"]
    settings = [f"set run_card {key} {value}" for key, value in run.items()]
    _run([*options, f"launch {process}", *switches, *settings, "done"], tools, scratch, log)

    files = []
    for program, folder in [("MadGraph", "run_01"), ("MadSpin", "run_01_decayed_1")][: 2 if decays else 1]:
        made = sorted(process.glob(f"Events/{folder}/unweighted_events.lhe*"))  # MadSpin may unzip its input
        if not made:
            raise failure(f"{program} made no events", log)
        files.append(made[0])
    return files[-1], read_header(files[0])
