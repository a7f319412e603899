"""The report on where it all came from: the card, the files, the seeds and the versions."""

import json
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from briki.analysis.card import Card
from briki.analysis.report.page import Section
from briki.analysis.store import Store
from briki.analysis.tables import TextTable, number
from briki.urls import public

_FILES_SHOWN = 20


def _without_secrets(text: str) -> str:
    """A report gets passed around, and a URL may hold a password or a token.

    >>> _without_secrets("files: [https://me:secret@host/a.root?authz=secret, b.root]")
    'files: [https://host/a.root?a25024dd, b.root]'
    """
    return re.sub(r"""\b[a-z][a-z0-9]{1,9}://[^\s"']*[^\s"',\]}]""", lambda url: public(url[0]), text)


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[list[str]]:
    """A row for each block of plain values."""
    for key, value in settings.items():
        if isinstance(value, dict) and any(isinstance(inner, dict) for inner in value.values()):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value not in ({}, []):
            yield [f"{prefix}{key}", json.dumps(value, ensure_ascii=False).replace('"', "").strip("{}[]")]


def read_manifest(output: Path) -> dict[str, Any]:
    """What the stages recorded. A folder from which it was removed has nothing to say."""
    try:
        return dict(json.loads((output / "manifest.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def files_left_out(store: Store) -> list[list[str]]:
    """The sample, name and reason of each file that was skipped."""
    return [
        [sample, file.file, file.reason] for sample, record in store.index.samples.items() for file in record.left_out
    ]


def _seeds(card: Card, records: Mapping[str, Sequence[Mapping[str, Any]]]) -> TextTable:
    rows = [["tag draws, and the split into training, validation and test events", str(card.setup.seed)]]
    for name, trainings in records.items():
        if seeds := [str(record["recipe"]["seed"]) for record in trainings if record.get("recipe")]:
            rows += [[f"training of {name}", ", ".join(seeds)]]
            if (split := trainings[0]["split_seed"]) != card.setup.seed:
                rows += [[f"split for {name}", str(split)]]
    return TextTable(["used for", "seed"], rows)


def provenance_section(
    card: Card, output: Path, store: Store, records: Mapping[str, Sequence[Mapping[str, Any]]]
) -> Section:
    """All that it takes to make these results again."""
    section = Section("Provenance", "provenance")
    if skipped := files_left_out(store):
        table = TextTable(["sample", "file", "reason"], skipped, labels=3)
        section.table("files left out", "Files left out", table, _FILES_SHOWN)

    written = Section(f"The card, {card.path.name}", folded=True)
    written.listing("card.yaml", _without_secrets(card.text))
    section.section(written)
    if card.setup.code.source is not None:
        code = Section(f"The search, {card.search}", folded=True)
        code.listing("search.py", card.setup.code.source)
        section.section(code)

    settings = Section("Settings in effect, with their defaults", folded=True)
    limits = card.limits.model_dump(mode="json", exclude={"published"}, exclude_none=True)
    effective = {"objects": card.setup.objects.in_effect(), "cuts": card.setup.cut_settings, "limits": limits}
    settings.table("settings", "Settings", TextTable(["key", "value"], list(_flattened(effective)), labels=2))
    section.section(settings)

    rows = [
        [sample, file.name, file.uuid, number(file.entries, ","), number(file.bytes or None, ",")]
        for sample, record in store.index.samples.items()
        for file in record.files
    ]
    files = Section(f"The files that were read ({len(rows):,})", folded=True)
    files.table("files", "Files", TextTable(["sample", "file", "UUID", "events", "bytes"], rows, 3), _FILES_SHOWN)
    section.section(files)

    section.table("seeds", "Seeds", _seeds(card, records))
    versions = {**read_manifest(output).get("versions", {}), "briki": store.index.briki}
    versions |= {"Python": platform.python_version()} | {name: version(name) for name in ("scipy", "matplotlib")}
    section.table("versions", "Versions", TextTable(list(versions), [list(versions.values())], len(versions)))
    return section
