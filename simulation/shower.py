"""From hard or hadron-level events to a Delphes file."""

import json
import shutil
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from briki.errors import BrikiError, nearest
from briki.simulation.definitions import Recipe, built_in
from briki.simulation.lhe import Header, lines_of
from briki.simulation.programs import failure, run_program
from briki.simulation.tools import DATA, Tools

OUTPUT = "delphes.root"
# Each event frees and takes the same many blocks of memory, so let the allocator keep them.
_ALLOCATOR = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=4096:glibc.malloc.top_pad=0x4000000"}


@dataclass(frozen=True)
class Tallies:
    """Counts of hard `events` and of `entries` in the Delphes file, and sums of weights at each step.

    Of the weight `generated`, `forced` has allowed decays. Of the weight `showered`, jet matching kept
    `matched`. The file holds `written`.
    """

    events: int
    entries: int
    generated: float
    forced: float
    showered: float
    matched: float
    written: float


def _stage_detector(detector: str, seed: int, truth: str, tools: Tools, scratch: Path) -> Path:
    """Write the card to run. Delphes looks for every sourced file in the folder of that card."""
    folder = scratch / "detector"
    folder.mkdir()
    (folder / "stock").symlink_to(tools.delphes / "cards")
    (folder / "briki").symlink_to(DATA / "detectors")
    neighbours: Path | None = None
    if detector in built_in("detectors", ".tcl"):
        card = built_in("detectors", ".tcl")[detector]
    else:
        card = folder / detector
        neighbours = card.parent
        if not card.is_file():
            stock = [f"stock/{path.name}" for path in sorted(folder.glob("stock/*.tcl"))]
            raise BrikiError(f"detector: Delphes has no card {detector!r}. {nearest(detector, stock)}")
    for path in neighbours.iterdir() if neighbours else ():
        if path.name not in ("stock", "briki", ".card", ".main"):
            (folder / path.name).symlink_to(path)
    shutil.copyfile(card, folder / ".card")
    (folder / ".main").write_text(f"set Truth Delphes/{truth}\nsource .card\nset RandomSeed {seed}\n")
    return folder / ".main"


def _matching(header: Header) -> dict[str, object]:
    """Pythia's half of the MLM matching that MadGraph began."""
    scheme = header.run_card.get("ickkw", "0")
    if scheme == "0":
        return {}
    jets = max((line.split(",")[0].split(">")[-1].split().count("j") for line in header.processes), default=0)
    if scheme != "1" or not jets:
        raise BrikiError(
            f"the events are merged (ickkw = {scheme}), and briki matches only MLM samples whose extra jets "
            "are called j. Shower them yourself, and give the result as 'hepmc'."
        )
    return {
        "Beams:setProductionScalesFromLHEF": "on",
        "JetMatching:merge": "on",
        "JetMatching:scheme": 1,
        "JetMatching:setMad": "off",
        "JetMatching:coneRadius": 1,
        "JetMatching:etaJetMax": 1000,
        "JetMatching:nJetMax": jets,
        "JetMatching:nQmatch": header.run_card["maxjetflavor"],
        "JetMatching:qCut": 1.5 * float(header.run_card["xqcut"]),
    }


def pythia_settings(recipe: Recipe, header: Header, events: str, seed: int) -> list[str]:
    """The lines of Pythia's card, for the event file `events`."""
    if "parton_shower" in header.run_card and not recipe.pythia:
        raise BrikiError("the events are from aMC@NLO, and need its shower settings. Give them under 'pythia'.")
    quiet = {f"Next:number{what}": 0 for what in ("Count", "ShowLHA", "ShowInfo", "ShowProcess", "ShowEvent")}
    ours = {
        "Beams:frameType": 4,
        "Beams:LHEF": events,
        "Random:setSeed": "on",
        "Random:seed": seed,
        "Briki:unweighted": bool(recipe.process),
        "Briki:placeholders": bool(recipe.decays or recipe.spin_correlations),
        "Briki:force": recipe.force,
        "Briki:boosted": recipe.boosted or 0,
        "Briki:filter": recipe.filter is not None,
        **{f"Briki:{key}": value for key, value in recipe.filter or ()},
    }
    layers = (quiet, {"Init:showChangedParticleData": "off"}, _matching(header), recipe.pythia, ours)
    return [f"{key} = {value}" for layer in layers for key, value in layer.items()]


def shower(recipe: Recipe, header: Header, events: Path, seed: int, tools: Tools, scratch: Path, log: Path) -> Tallies:
    """Take a Les Houches file in `scratch` through Pythia and Delphes, to `scratch / OUTPUT`."""
    assert recipe.detector is not None
    card = _stage_detector(recipe.detector, seed, "resonances", tools, scratch)
    (scratch / "pythia.cmnd").write_text("\n".join([*pythia_settings(recipe, header, events.name, seed), ""]))
    command = [tools.shower, Path("pythia.cmnd"), card, Path(OUTPUT), Path("tallies.json")]
    run_program("Pythia with Delphes", command, scratch, log, _ALLOCATOR | tools.environment())
    return Tallies(**json.loads((scratch / "tallies.json").read_text()))


def detect(recipe: Recipe, seed: int, tools: Tools, scratch: Path, log: Path) -> Tallies:
    """Take a whole HepMC 2 or 3 file through Delphes, to `scratch / OUTPUT`."""
    import uproot

    assert recipe.detector is not None and recipe.hepmc is not None
    source = Path(recipe.hepmc)
    start = "".join(islice(lines_of(source), 10))
    readers = {"HepMC::IO_GenEvent": "DelphesHepMC2", "HepMC::Asciiv3": "DelphesHepMC3"}
    reader = next((program for mark, program in readers.items() if mark in start), None)
    if reader is None:
        raise BrikiError(f"{source}: is not in the text format of HepMC 2 or 3. Check the path.")
    events = 0
    with (scratch / "events.hepmc").open("w", encoding="latin-1") as plain:
        for line in lines_of(source):
            events += line.startswith("E ")
            plain.write(line)
    card = _stage_detector(recipe.detector, seed, "allParticles", tools, scratch)
    program = next(tools.delphes.glob(f"bin/{reader}"), tools.delphes / reader)
    run_program("Delphes", [program, card, OUTPUT, "events.hepmc"], scratch, log, tools.environment())
    with uproot.open({scratch / OUTPUT: "Delphes"}) as tree:
        if tree.num_entries != events:
            raise failure(f"Delphes read {tree.num_entries} of the {events} events in {source}", log)
    return Tallies(events, events, *[float(events)] * 5)
