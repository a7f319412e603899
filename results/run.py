"""Run some or all of a search's studies on its campaign, and write their numbers to results/SEARCH/measured/.

    briki simulate results/SEARCH/samples.yaml -o WORK
    python results/run.py SEARCH WORK [STUDY...]

Each study is the campaign's card with the settings in studies.yaml. It runs and resumes in WORK/STUDY or its `folder`.
"""

import json
import shutil
import sys
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

import briki

HERE = Path(__file__).resolve().parent


def write_card(search: str, campaign: Path, name: str, study: dict[str, Any]) -> Path:
    """The campaign's card with a study's settings, and without the samples that match its patterns `without`."""
    card, settings = yaml.safe_load((campaign / "card.yaml").read_text()), dict(study)
    folder = campaign / settings.pop("folder", name)
    unwanted, changed = settings.pop("without", []), settings.pop("samples", {})
    samples = {
        key: sample | {"files": [f"../{file}" for file in sample["files"]]} | changed.get(key, {})
        for key, sample in card["samples"].items()
        if not any(fnmatch(key, pattern) for pattern in unwanted)
    }
    folder.mkdir(exist_ok=True)
    for code in (HERE / search).glob("*.py"):
        shutil.copy(code, folder)
    (folder / "card.yaml").write_text(yaml.safe_dump(card | settings | {"samples": samples}, sort_keys=False))
    return folder / "card.yaml"


def main(search: str, campaign: str, *names: str) -> None:
    studies = yaml.safe_load((HERE / search / "studies.yaml").read_text())
    for name in names or studies:
        card = write_card(search, Path(campaign), name, studies[name])
        briki.select(card, card.parent)
        if briki.load_card(card).networks:
            briki.train(card, card.parent)
            briki.score(card, card.parent, from_store=True)
        results = briki.limits(card, card.parent)
        measured = import_module(search.replace("-", "_")).measure(briki.load_card(card), card.parent, results)
        rounded = json.loads(json.dumps(measured), parse_float=lambda text: float(f"{float(text):.4g}"))
        (HERE / search / "measured").mkdir(exist_ok=True)
        (HERE / search / f"measured/{name}.json").write_text(json.dumps(rounded) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
