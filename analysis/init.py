"""The start of an analysis: a commented card, its schema for editors, and a short search to edit."""

import json
import keyword
import os
import re
import shlex
import textwrap
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from urllib.parse import quote

from briki.analysis.discovery import Found, find_samples
from briki.analysis.names import locate
from briki.analysis.schema import schema_for
from briki.analysis.searches import BUILT_IN
from briki.atomic import replacing
from briki.errors import BrikiError, nearest
from briki.processors.loading import SearchCode
from briki.processors.search import Search

NEW_SEARCH = "my_search.py:MySearch"

_SEARCH = '''\
"""A search to start from. Replace its cuts and features with your own."""

from functools import cached_property

import awkward as ak

from briki import processors as p


class NAME(p.Search):
    """`leptons`, `photons`, `taus`, `jets`, `fat_jets` and `met` are as the card's `objects` define them.

    Each is ordered by falling pT. `collection("Tower")` is any other Delphes collection.
    """

    class Cuts(p.Settings):
        """The card's `cuts`, and their defaults."""

        met: p.GeV = 30
        ht: p.GeV = 200

    @cached_property
    def ht(self):
        return ak.sum(self.jets.pt, axis=1)

    def kinematics(self):
        jets = p.leading_momenta(self.jets, 2)  # features see only the events that passed, so these exist
        return [
            p.Feature("ht", self.ht, (0, 2500), "GeV"),
            p.Feature("met", self.met.pt, (0, 500), "GeV"),
            p.Feature("jets", ak.num(self.jets), (0, 25)),
            p.Feature("leptons", ak.num(self.leptons), (0, 25)),
            p.Feature("m_jj", (jets[:, 0] + jets[:, 1]).mass, (0, 2000), "GeV"),
            *p.momentum_features("j1", jets[:, 0], "pt eta", 1000),
        ]

    regions = {
        "selected": p.Region(
            cuts={  # in order: each sees the events that passed those before it
                "two jets": lambda s: ak.num(s.jets) >= 2,
                # "a b jet": lambda s: s.b_tags(tagged=1),
                "missing pT": lambda s: s.met.pt > s.cuts.met,
                "HT": lambda s: s.ht > s.cuts.ht,
            },
            features={"kinematics": kinematics},
            histograms={  # this one is an N−1 distribution, which --n-minus-one fills
                "missing pT": p.Histogram(lambda s: s.met.pt, 25, (0, 500), "GeV", without="missing pT", marks="met"),
            },
        )
    }
    networks = {"dense": {"features": "kinematics", "feature_layers": [64, 64]}}
'''

_HEAD = """\
# yaml-language-server: $schema={schema}
# Fill in every empty value, and give each signal sample its `signal`. Then run
# `briki check {card}` and `briki run {card} -o results`.

search: {search}
luminosity:  # fill in, with a unit: 139 /fb or 3 ab^-1

# A sample's yield is cross_section × k_factor × branching_fraction × filter_efficiency × luminosity.
# The three factors are 1 unless given. Paths are relative to this card.
# A sample without `signal` is a background. Samples with equal `signal` add up to one hypothesis.
samples:
"""

_EXAMPLES = """\
  background:
    files:  # fill in: a path, a glob such as samples/ttbar/*.root, a URL, or a list of these
    cross_section:  # fill in, with a unit: 11.7 fb or 1.17e-2 pb
  signal:
    files:  # fill in
    cross_section:  # fill in
    signal: {mass: 400}  # its parameters
"""


@dataclass(frozen=True)
class Started:
    """The card, every file that was `written`, the names of the `samples` that were found, and `notes` to read."""

    card: Path
    written: list[Path]
    samples: list[str]
    notes: list[str]


def _scalar(text: str) -> str:
    """Text as YAML, in quotes only if it needs them."""
    plain = re.fullmatch(r"[\w/.]([\w/.+*~ -]|:(?! ))*(?<![ :])", text) and text.lower() != "null"
    return text if plain else json.dumps(text, ensure_ascii=not text.isprintable())


def _comment(text: str, indent: int = 4) -> list[str]:
    printable, margin = "".join(c if c.isprintable() else " " for c in text), " " * indent + "# "
    return textwrap.wrap(printable, 118, initial_indent=margin, subsequent_indent=margin)


def _entry(key: str, value: str, remark: str) -> list[str]:
    line = f"    {key}: {value}".rstrip()
    return [f"{line}  # {remark}"] if len(line + remark) < 114 else [*_comment(remark), line]


def _relative(path: str, folder: Path) -> str:
    """A path as the card should have it: relative if it is near, so that both can move together."""
    relative = os.path.relpath(path, folder)
    near = not relative.startswith(("../../", "~")) and not (relative.startswith("..") and folder != folder.resolve())
    return relative if near and not set(str(folder)) & set("*?[") else path


def _sample_lines(sample: Found, folder: Path) -> Iterator[str]:
    yield f"  {_scalar(sample.name)}:"
    for remark in sample.remarks:
        yield from _comment(remark)
    files, rate = [_scalar(_relative(path, folder)) for path in sample.files], sample.rate
    if len(files) == 1:
        yield f"    files: {files[0]}"
    else:
        yield "    files:" + "  # fill in: MadGraph's folder has no Delphes file of this run" * (not files)
        yield from (f"      - {file}" for file in files)
    yield from _entry("cross_section", f"{rate.picobarns:.6g} pb" if rate.picobarns else "", rate.source)
    if rate.decays:
        fraction = rate.branching_fraction
        yield from _entry("branching_fraction", f"{fraction:.6g}" if fraction else "", rate.decays)
    parameters = ", ".join(f"{key}: {value:g}" for key, value in sample.parameters.items())
    yield f"    # signal: {{{parameters or f'model: {_scalar(sample.name)}'}}}"


def _flow(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(inner)}" for key, inner in value.items()) + "}"
    return f"{value:g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False).strip('"')


def _optional_lines(search: type[Search], new: bool) -> Iterator[str]:
    """The other blocks, as comments that show the search's defaults."""
    objects = {key: field.default for key, field in search.Objects.model_fields.items()}
    yield from ("", "# The rest may be left out. These are the search's defaults.")
    yield f"# regions: [{', '.join(map(_scalar, search.regions))}]"
    yield "# objects:"
    yield from (f"#   {key}: {_flow(dict(objects[key]))}" for key in ("leptons", "jets"))
    yield f"#   isolation: {objects['isolation'].method}  # stored, or {{cone: 0.3, threshold: 0.7}} to recompute it"
    yield f"#   b_tag: {objects['b_tag'].method}  # stored, a bit, weighted, or {{b: 0.8, c: 0.2, other: 0.01}}"
    defaults = {key: field.default for key, field in search.Cuts.model_fields.items()}
    if cuts := {key: value for key, value in defaults.items() if isinstance(value, int | float)}:
        yield from ("# cuts:", *(f"#   {key}: {_flow(value)}" for key, value in cuts.items()))
    yield ""
    if new:
        yield "networks: none  # cut and count. Remove this to train the search's network, with briki[train]"
    elif search.networks:
        yield from _comment(f"networks: {{{next(iter(search.networks))}: {{}}}}", 0)
        yield from _comment(f"Training needs briki[train]. The search has {', '.join(search.networks)}.", 0)
        yield "# 'networks: none' only cuts and counts."
    baseline = ", baseline: ht}  # `baseline` also fits a feature's shape" if new else "}"
    yield "# limits: {background_error: 10%" + baseline
    yield from ("# systematics:", "#   luminosity: {normalisation: 2%}", "#   jet energy: {jet_energy_scale: 3%}")


def _search_code(card: Path, search: str) -> tuple[SearchCode, bool]:
    """The search that the card will name, and whether its file has yet to be written."""
    if search in BUILT_IN:
        return SearchCode(*BUILT_IN[search]), False
    file, _, name = search.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier() or keyword.iskeyword(name):
        raise BrikiError(
            f"search: {search!r} is not known. {nearest(search, BUILT_IN)} Name a new one as {NEW_SEARCH}."
        )
    path = locate(card.parent, file)
    if not os.path.lexists(path):
        return SearchCode(str(path), name, _SEARCH.replace("NAME", name)), True
    try:
        with tokenize.open(path) as stream:
            return SearchCode(str(path), name, stream.read()), False
    except (OSError, SyntaxError, UnicodeError) as error:
        raise BrikiError(f"{path}: cannot be read ({error}). Save it as UTF-8, or name another search.") from None


def init(
    folders: str | Path | Sequence[str | Path] = (), output: str | Path = "card.yaml", *, search: str = NEW_SEARCH
) -> Started:
    """Write the card `output`, or card.yaml in that folder, and its JSON schema. Nothing is ever overwritten.

    The card lists the samples in `folders` of Delphes files or of MadGraph's output, with MadGraph's cross sections.
    `search` is a built-in one or FILE.py:CLASS, relative to the card. If that file is absent, a short one is written.
    """
    card = Path(output).expanduser()
    if card.is_dir() or not card.suffix:
        card /= "card.yaml"
    if os.path.lexists(card):
        raise BrikiError(f"{card}: exists, and will not be overwritten. Name another card with -o, or move this one.")
    search += f":{NEW_SEARCH.rpartition(':')[2]}" * search.endswith(".py")
    code, new = _search_code(card, search)
    loaded = code.load()
    samples, notes = find_samples([*map(Path, [folders] if isinstance(folders, str | Path) else folders)])

    schema = json.dumps(schema_for(loaded, own=search not in BUILT_IN), indent=1, ensure_ascii=False) + "\n"
    names = (card.with_name(f"{card.stem}{f'-{number}' * (number > 1)}.schema.json") for number in count(1))
    beside = next(p for p in names if not os.path.lexists(p) or (p.is_file() and p.read_bytes() == schema.encode()))
    folder = Path(os.path.abspath(card.parent))  # noqa: PTH100
    listed = "".join(f"{line}\n" for sample in samples for line in _sample_lines(sample, folder))
    text = _HEAD.format(schema=quote(beside.name), card=shlex.quote(card.name), search=_scalar(search))
    optional = _optional_lines(loaded, code.source == _SEARCH.replace("NAME", code.name))
    text += (listed or _EXAMPLES) + "".join(f"{line}\n" for line in optional)

    files = {Path(code.origin): code.source or ""} if new else {}
    files |= {card: text} if beside.exists() else {beside: schema, card: text}
    for path, content in files.items():
        with replacing(path) as draft:
            draft.write_text(content, "utf-8")
    if not new and search not in BUILT_IN:
        notes.append(f"The card uses the search that is already in {code.origin}.")
    return Started(card, list(files), [sample.name for sample in samples], notes)
