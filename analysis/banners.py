"""Cross sections from what MadGraph leaves in the folder of a run.

Checked against MadGraph 3.5. `Event.CrossSection` is never used: Delphes often fills it with nonsense.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from briki.analysis.decay_chains import chain_branching
from briki.simulation.account import Account

_NUMBER = r"[-+]?\d+\.?\d*(?:[eE][-+]?\d+)?"
_VARIES_BETWEEN_REPEATS = {"nevents", "iseed", "run_tag", "python_seed", "gseed", "req_acc", "nevt_job"}
_PYTHIA_FORCES = r"(?im)^\s*\d+:(?:\d+:)?(?:onMode\s*=?\s*(?:off|0)|on(?:Pos|Neg)?If\w+|offIf\w+|oneChannel)"
_LARGEST = 20_000_000  # bytes


@dataclass(frozen=True)
class Rate:
    """A cross section in pb and the branching fraction of forced decays, each None if it is not known."""

    picobarns: float | None
    source: str
    branching_fraction: float | None = 1
    decays: str = ""


def _text(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8", errors="replace") as stream:
        return stream.read(_LARGEST)


def _last_positive(pattern: str, text: str) -> float | None:
    found = re.findall(rf"(?im){pattern}\s*({_NUMBER})", text)
    return float(found[-1]) if found and float(found[-1]) > 0 else None


def banners_in(folder: Path) -> list["Banner"]:
    """The banner of each tag of a run, the newest last."""
    paths = [path for path in folder.glob("*_banner.txt") if path.is_file()]
    return [Banner(_text(path), path) for path in sorted(paths, key=lambda path: (path.stat().st_mtime_ns, path))]


@dataclass(frozen=True)
class Banner(Account):
    """The file RUN_TAG_banner.txt, which holds a run's cards and its result."""

    path: Path

    @property
    def tag(self) -> str:
        """The prefix of the files that the shower and Delphes write."""
        stem, run = self.path.name.removesuffix("_banner.txt"), f"{self.path.parent.name}_"
        return stem.removeprefix(run) if stem.startswith(run) else self.run_card.get("run_tag", stem)

    @property
    def madspin_decays(self) -> list[str]:
        """The decays that MadSpin was asked for."""
        return [line.removeprefix("decay ") for line in self.commands("madspin", "decay")]

    @cached_property
    def parameters(self) -> dict[str, float]:
        """The model's free parameters, by name."""
        lines = re.findall(rf"(?im)^(?:DECAY)?[ \d]* ({_NUMBER}) *# *(\w+) *$", self.block("slha"))
        return {name.lower(): float(value) for value, name in lines}

    @property
    def events(self) -> float:
        """How many events were asked for."""
        return _last_positive("^", self.run_card.get("nevents", "")) or 1

    def identity(self) -> tuple[object, ...]:
        """What runs must share to be one sample: all but their seeds and sizes."""
        settings = sorted(item for item in self.run_card.items() if item[0] not in _VARIES_BETWEEN_REPEATS)
        definitions = self.commands("MG5ProcCard", "import|define") + self.commands("madspin", "define|decay")
        shower = self.commands("MGPythiaCard", r"(?:\d+|JetMatching|Merging|PartonLevel|HadronLevel):\S+")
        blocks = self.block("slha"), self.block("MGDelphesCard")
        return (*self.processes, *definitions, *settings, *shower, *blocks)

    def _setting(self, key: str) -> float:
        return _last_positive("^", self.run_card.get(key, "")) or 0

    def _integrated(self) -> float | None:
        """The result at leading order, or else that of an NLO run, which only its summary has."""
        return _last_positive(r"^#\s*Integrated weight \(pb\)\s*:", self.block("MGGenerationInfo")) or _last_positive(
            r"^\s*Total cross.section:", _text(self.path.with_name("summary.txt"))
        )

    def _after_matching(self) -> float | None:
        """With `use_syst`, the default, the banner says -1, and for CKKW-L nothing. A table by merging scale has it."""
        key = "JetMatching:qCut" if self._setting("ickkw") == 1 else "Merging:TMS"
        scale = _last_positive(rf"^\s*{key}\s*=", self.block("MGPythiaCard"))
        table = _text(self.path.with_name(f"{self.tag}_merged_xsecs.txt"))
        for place, value in re.findall(rf"(?m)^({_NUMBER}) +({_NUMBER})", table):
            if scale and float(place) == float(f"{scale:.4g}") and float(value) > 0:
                return float(value)
        return _last_positive(r"Matched Integrated weight \(pb\)\s*:", self.block("MGGenerationInfo"))

    def before_madspin(self) -> Path:
        """The folder of the run that this one decays, or its own."""
        folder = self.path.parent
        return folder.with_name(re.sub(r"(?<=.)_decayed_\d+$", "", folder.name)) if self.block("madspin") else folder

    def _madspin(self) -> tuple[float | None, float | None]:
        """The cross sections after and before MadSpin. Only <init> is scaled in all of its modes."""
        rows = [row.split() for row in self.block("init").strip().splitlines()[1:]]
        after = sum(float(row[0]) for row in rows if len(row) == 4 and re.fullmatch(_NUMBER, row[0]))
        parents = banners_in(self.before_madspin()) if self.before_madspin() != self.path.parent else []
        before = parents[0]._integrated() if parents else None
        if not before and (own := self._integrated()) and own > 1.001 * after:
            before = own
        return after if after > 0 else None, before

    def rate(self) -> Rate:
        """The cross section after any matching and before forced decays, as far as MadGraph's results tell them."""
        total, fraction, inside = self._integrated(), 1.0, []
        if self.block("madspin"):
            total, before = self._madspin()
            if total and before and total < 1.001 * before:
                fraction = min(1, total / before)
            else:
                inside.append("MadSpin's decays")
        if chains := [process for process in self.processes if "," in process]:
            definitions, slha = self.commands("MG5ProcCard", "define"), self.block("slha")
            found = [chain_branching(process, definitions, slha) for process in self.processes]
            if (first := found[0]) and all(other and abs(other / first - 1) < 1e-6 for other in found):
                fraction *= first
            else:
                inside.append(f"the decays in {chains[0].partition(',')[2].strip()}")

        source = "MadGraph's"
        if any(map(self._setting, ("ickkw", "ktdurham", "ptlund"))):
            unmatched, total = total, self._after_matching()
            source = "MadGraph's, after matching"
            if total is None:
                was = f" Before it, it was {unmatched / fraction:.5g} pb." if unmatched else ""
                source = f"fill in the value after matching, from the shower's log: MadGraph recorded none.{was}"
        elif total is None:
            source = "fill in: MadGraph recorded no result for this run"
        decays = "of the decays forced in MadGraph"
        if inside and total:
            decays = (
                f"The cross section includes {' and '.join(inside)}, whose branching fraction MadGraph did not record. "
                "Yields are right as it is, and a limit is on σ × BR. To have it on σ, divide the cross section by "
                "that fraction and multiply this by it."
            )
        picobarns = total and total / fraction
        if re.search(_PYTHIA_FORCES, self.block("MGPythiaCard")):
            rest = f", times {fraction:.5g} for those forced in MadGraph" * (fraction < 1)
            return Rate(picobarns, source, None, f"fill in: that of the decays forced in the Pythia card{rest}")
        return Rate(picobarns, source, fraction, decays if inside or fraction < 1 else "")
