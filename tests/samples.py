"""The real Delphes files that the tests read, and cards and altered copies made from them."""

import json
import os
import uuid
from pathlib import Path
from textwrap import dedent, indent

import numpy as np
import pytest
import uproot
import yaml

import briki
from briki.analysis.cli import main
from briki.processors.reader.schema import rows_of

DATA = Path(__file__).parent / "data"
DEMO = DATA / "same-sign"  # a small analysis that stays as it is when the package's demo is remade
TTBAR = DATA / "ttbar.root"
FOUR_TOPS, SIGNAL = DEMO / "four-tops.root", DEMO / "spp-400.root"

# More files to check the reader and the selections on, separated by colons.
EXTRA = [Path(path) for path in os.environ.get("BRIKI_TEST_FILES", "").split(":") if path]


def having(paths, *branches):
    return [p for p in paths if set(branches) <= set(uproot.open(p)["Delphes"].keys(full_paths=False))]


def write_card(folder, name="card.yaml", **content):
    path = Path(folder) / name
    path.write_text(json.dumps(content, default=str, indent=1, ensure_ascii=False), "utf-8")
    return path


def one_sample_card(folder, files, search="ttbar-resonance", regions=None, **changes):
    """1000 expected events in a sample called `sample`, with stored tags."""
    regions = regions or {"ttbar-resonance": ["resolved"]}.get(search)
    content = {"search": search, "regions": regions, "luminosity": "1 /fb", "objects": {"b_tag": "stored"}}
    return write_card(folder, **content | {"samples": {"sample": {"files": files, "cross_section": "1 pb"}}} | changes)


def demo_samples():
    samples = yaml.safe_load((DEMO / "demo.yaml").read_text())["samples"]
    return {name: sample | {"files": DEMO / Path(sample["files"]).name} for name, sample in samples.items()}


def demo_card(folder, **changes):
    content = {"search": "doubly-charged", "luminosity": "3000 /fb", "objects": {"b_tag": "stored"}}
    return write_card(folder, **content | {"samples": demo_samples()} | changes)


def copy_of(source, target):
    """The same events in a file with a UUID of its own."""
    with uproot.open(source) as file:
        identity = file.file.uuid.bytes
    target.write_bytes(source.read_bytes().replace(identity, uuid.uuid5(uuid.NAMESPACE_URL, target.name).bytes))
    return target


def altered(target, changes):
    """A copy of the uncompressed ttbar file, in which each branch's values went through a function."""
    data = bytearray(copy_of(TTBAR, target).read_bytes())
    for name, change in changes.items():
        branch = uproot.open(TTBAR)["Delphes"][name]
        dtype = branch.interpretation.content.from_dtype
        baskets = [branch.basket(i) for i in range(branch.num_baskets)]
        values = change(np.concatenate([basket.data.view(dtype) for basket in baskets])).astype(dtype).tobytes()
        for basket, seek in zip(baskets, branch.member("fBasketSeek"), strict=False):
            start = int(seek) + basket.member("fKeylen")
            data[start : start + basket.border], values = values[: basket.border], values[basket.border :]
    target.write_bytes(data)
    return target


def refusal(capsys, *arguments):
    """The message of a command that must end with status 2."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr("sys.argv", ["briki", *map(str, arguments)])
        main()
    assert stop.value.code == 2
    return capsys.readouterr().err


def search_of(folder, path, **changes):
    setup = briki.load_card(one_sample_card(folder, path, **changes)).setup
    return setup.search(rows_of(briki.read_events(path)), setup)


def own_card(folder, path, body, **changes):
    """A card for one sample, whose search is a class with this body. It may use `ak`, `np` and `p`."""
    imports = (
        "from functools import cached_property\nimport awkward as ak, numpy as np\nfrom briki import processors as p\n"
    )
    (Path(folder) / "mine.py").write_text(f"{imports}class Mine(p.Search):\n{indent(dedent(body).strip(), '    ')}\n")
    return one_sample_card(folder, path, "mine.py:Mine", **changes)
