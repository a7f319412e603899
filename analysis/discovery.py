"""The samples in folders of Delphes files or of MadGraph's output."""

import glob
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from briki.analysis.banners import Banner, Rate, banners_in
from briki.errors import BrikiError
from briki.processors.reader.file import DelphesFile

_NO_EVENTS_IN = re.compile(
    r"SubProcesses|Source|HTML|MCatNLO|decay_\w+_\d+|(decay|full|production)_me"
)  # in MadGraph's output
_MOST_SAMPLES_IN_A_FOLDER = 30
_FILES_TRIED = 5
_UNKNOWN = Rate(None, "fill in, with a unit: 11.7 fb or 1.17e-2 pb")


@dataclass(frozen=True)
class Found:
    """A sample: its files as absolute paths or globs, what is known of it, and the parameters that set it apart."""

    name: str
    files: list[str]
    rate: Rate = _UNKNOWN
    remarks: list[str] = field(default_factory=list)
    parameters: dict[str, float] = field(default_factory=dict)


def _folders(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, links followed, with its files."""
    seen = set()
    for folder, below, names in os.walk(top, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            below.clear()
            continue
        seen.add(real)
        skipped = set(filter(_NO_EVENTS_IN.fullmatch, below)) if "Events" in below else ()
        below[:] = sorted(name for name in below if not name.startswith(".") and name not in skipped)
        yield Path(folder), sorted(name for name in names if not name.startswith("."))


def _fault(paths: Sequence[Path]) -> str | None:
    """Why these are not Delphes files, unless one of the first few is."""
    faults = []
    for path in paths[:_FILES_TRIED]:
        try:
            DelphesFile(str(path))
        except BrikiError as error:
            faults.append(str(error).split(". ")[0])
        else:
            return None
    return faults[0]


def _counts_jobs(before: str, numbers: set[str]) -> bool:
    """Whether numbers in names count jobs, and are not a parameter such as a mass.

    >>> _counts_jobs("tt_", {"1", "3"}), _counts_jobs("zp_", {"400", "500"}), _counts_jobs("zp_m", {"1", "2"})
    (True, False, False)
    """
    if len(numbers) < 2 or re.search(r"(?i)(?<![a-z])(m|m[a-z]|mass|width|ht|pt)[-_=]?$", before):
        return False
    values = sorted(map(int, numbers))
    step = math.gcd(*(value - values[0] for value in values))
    named = re.search(r"(?i)(job|run|seed|part|batch|chunk)[-_]?$", before)
    return bool(named) or step == 1 or values[0] == 0 or values[-1] < 20


def _by_names(names: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Files whose paths differ only in a count of jobs, with a glob for each group."""
    shapes: dict[tuple[str, ...], list[list[str]]] = {}
    for name in names:
        pieces = re.split(r"(\d+)", name)
        shapes.setdefault(tuple(pieces[::2]), []).append(pieces)
    groups: dict[str, list[str]] = {}
    for alike in shapes.values():
        places = range(1, len(alike[0]), 2)
        counting = {i for i in places if _counts_jobs(alike[0][i - 1], {pieces[i] for pieces in alike})}
        for pieces in alike:
            pattern = "".join("*" if i in counting else glob.escape(piece) for i, piece in enumerate(pieces))
            groups.setdefault(pattern, []).append("".join(pieces))
    yield from groups.items()


def _plain_samples(top: Path, names: list[str]) -> Iterator[tuple[Found, list[Path]]]:
    by_folder: dict[str, dict[str, list[str]]] = {}
    for pattern, members in _by_names(names):
        by_folder.setdefault(pattern.rpartition("/")[0], {})[pattern] = members
    for folder, groups in by_folder.items():
        if folder and len(groups) > _MOST_SAMPLES_IN_A_FOLDER:  # names with no order in them, such as hashes
            groups = {f"{folder}/*.root": [name for members in groups.values() for name in members]}
        for pattern, members in groups.items():
            words = folder if folder and len(groups) == 1 else pattern.removesuffix(".root")
            words = re.sub(r"(?i)[-_.]?((job|run|seed|part|batch|chunk)[-_]?)?\*", "", words)
            name = re.sub(r"/+", "-", re.sub(r"\[(.)]", r"\1", words)).strip("-_. ") or top.name
            files, remarks = [str(top / member) for member in members], []
            if len(members) > 1:
                remarks = [f"{len(members):,} files, grouped by their names. They must be one process."]
                for exact in (pattern, pattern.replace("*", "[0-9]*")):
                    if sum(fnmatchcase(name, exact) for name in names) == len(members):
                        files = [f"{glob.escape(str(top))}/{exact}"]
                        break
            yield Found(name, files, remarks=remarks), [top / member for member in members]


def _run_files(folder: Path, names: list[str], notes: list[str]) -> tuple[Banner, list[Path]]:
    """A run's newest tag with Delphes files, and those. Its other tags hold the same hard events."""
    banners, paths = banners_in(folder), [folder / name for name in names if name.endswith(".root")]
    faults = {
        path: _fault([path]) for path in paths if not path.name.endswith(("weighted_events.root", "_pgs_events.root"))
    }
    notes += [f"Left out {fault}." for fault in faults.values() if fault]
    paths = [path for path, fault in faults.items() if not fault]
    for banner in reversed(banners):
        if (own := folder / f"{banner.tag}_delphes_events.root") in paths:
            notes += [f"Left out {path}: it has the same hard events as {own.name}." for path in paths if path != own]
            return banner, [own]
    return banners[-1], paths


def _mean_rate(banners: Sequence[Banner]) -> Rate:
    """The mean over runs of one process, weighted by their sizes."""
    rates = [(banner.events, banner.rate()) for banner in banners]
    known = [(events, rate) for events, rate in rates if rate.picobarns]
    if not known:
        return rates[0][1]
    first, total = known[0][1], sum(events for events, _ in known)
    picobarns = sum(events * (rate.picobarns or 0) for events, rate in known) / total
    fraction = first.branching_fraction and sum(n * (rate.branching_fraction or 0) for n, rate in known) / total
    source = first.source + f", the mean of {len(known)} runs" * (len(known) > 1)
    return Rate(picobarns, source, fraction, first.decays)


def _madgraph_samples(name: str, runs: list[tuple[Banner, list[Path]]], notes: list[str]) -> Iterator[Found]:
    """The samples of one output folder. If none of its runs has Delphes files, the user has them elsewhere."""
    decayed = {banner.before_madspin() for banner, _ in runs if banner.before_madspin() != banner.path.parent}
    runs = [(banner, files) for banner, files in runs if files or banner.path.parent not in decayed]
    if any(files for _, files in runs):
        notes += [f"Left out {banner.path.parent}: it has no Delphes file." for banner, files in runs if not files]
        runs = [(banner, files) for banner, files in runs if files]
    groups: dict[object, list[tuple[Banner, list[Path]]]] = {}
    for banner, files in runs:
        groups.setdefault(banner.identity(), []).append((banner, files))
    every = [group[0][0].parameters for group in groups.values()]
    varying = [key for key in every[0] if len({f"{found[key]:.5g}" for found in every if key in found}) > 1]
    varying = [key for key in varying if not key.startswith("w")] or varying  # widths follow the rest
    points = Counter(tuple(map(parameters.get, varying)) for parameters in every)
    for group in groups.values():
        banners = [banner for banner, _ in group]
        first, seeds = banners[0], [seed for b in banners if (seed := b.run_card.get("iseed", "0")) != "0"]
        parameters = {key: first.parameters[key] for key in varying[:3] if key in first.parameters}
        words = [f"{key}-{value:g}" for key, value in parameters.items()]
        if len(varying) > 3 or points[tuple(map(first.parameters.get, varying))] > 1:
            words = [first.path.parent.name]
        remarks = [
            f"{'; '.join(first.processes)}"
            + f"; MadSpin: {'; '.join(first.madspin_decays)}" * bool(first.madspin_decays)
        ]
        if len(set(seeds)) < len(seeds):
            remarks.append("Some of these runs have the same seed, and so the same events. Keep one of each.")
        if any(banner.path.parent in decayed for banner in banners):
            remarks.append("MadSpin decayed these same events for another sample. Keep one of the two.")
        paths = [str(path) for _, files in group for path in files]
        yield Found("-".join([name, *words]), paths, _mean_rate(banners), remarks, parameters)


def _samples_under(top: Path, notes: list[str]) -> Iterator[Found]:
    if top.is_file():
        top, folders = top.parent, [(top.parent, [top.name, *(b.path.name for b in banners_in(top.parent))])]
    elif top.is_dir():
        folders = list(_folders(top))
    else:
        raise BrikiError(
            f"{top}: does not exist. Name a local folder of Delphes files, or MadGraph's output. "
            "URLs are written into the card by hand."
        )
    outputs: dict[Path, list[tuple[Banner, list[Path]]]] = {}
    plain = []
    for folder, names in folders:
        if any(name.endswith("_banner.txt") for name in names) and banners_in(folder):
            output = folder.parent.parent if folder.parent.name == "Events" else folder
            outputs.setdefault(output, []).append(_run_files(folder, names, notes))
        else:
            prefix = f"{folder.relative_to(top)}/".removeprefix("./")
            plain += [prefix + name for name in names if name.endswith(".root")]
    for output, runs in outputs.items():
        yield from _madgraph_samples(output.name, runs, notes)
    for found, paths in _plain_samples(top, plain):
        if fault := _fault(paths):
            notes.append(f"Left out {fault}.")
        else:
            yield found


def find_samples(folders: Sequence[Path]) -> tuple[list[Found], list[str]]:
    """The samples under some folders, with names that differ, and a note on each thing that was left out."""
    notes: list[str] = []
    samples: dict[str, Found] = {}
    for top in dict.fromkeys(Path(os.path.abspath(folder.expanduser())) for folder in folders):  # noqa: PTH100
        found = list(_samples_under(top, notes))
        if not found:
            raise BrikiError(
                " ".join([f"{top}: holds no Delphes file and no MadGraph run.", *notes[:3], "Check the path."])
            )
        for sample in found:
            name = stem = "".join(filter(str.isprintable, sample.name))[-45:] or "sample"
            while name.casefold() in samples:
                name = f"{stem}-{int(name.removeprefix(stem).lstrip('-') or 1) + 1}"
            samples[name.casefold()] = replace(sample, name=name)
    return list(samples.values()), notes
