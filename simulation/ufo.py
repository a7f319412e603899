"""UFO models, laid out where MadGraph can import them."""

import re
import shutil
from pathlib import Path

from briki.errors import BrikiError, nearest
from briki.simulation.definitions import built_in

_CACHES = shutil.ignore_patterns("*.pkl", "__pycache__")


def _extend_standard_model(extension: Path, folder: Path) -> None:
    # MadGraph forgets only the standard module names between imports, so a new module would run once.
    with (folder / "vertices.py").open("a") as vertices:
        vertices.write("\n" + extension.read_text())
    parameters = extension.with_suffix(".dat").read_text()
    for card in folder.glob("restrict_*.dat"):
        card.write_text(re.sub(r"(?im)^block mass.*\n", parameters, card.read_text()))


def stage_model(model: str, madgraph: Path, scratch: Path) -> str:
    """Copy a model into `scratch`, where MadGraph may convert and cache it, and return what to import.

    `model` is a UFO folder, a restriction card in one, or the name of one of briki's or MadGraph's
    models with an optional `-restriction`.
    """
    folder = scratch / "briki_model"
    if Path(model).is_absolute():
        source = Path(model)
        shutil.copytree(source.parent if source.is_file() else source, folder, ignore=_CACHES)
        if source.is_file():
            shutil.copyfile(source, folder / "restrict_default.dat")
        return str(folder)

    ours = built_in("models", ".ufo")
    theirs = sorted(path.parent.name for path in madgraph.glob("models/*/particles.py"))
    name, restriction = (model, "") if model in (*ours, *theirs) else model.rpartition("-")[::2]
    if name not in (*ours, *theirs):
        raise BrikiError(f"model: {model!r} is no UFO folder or known model. {nearest(model, [*ours, *theirs])}")
    shutil.copytree(madgraph / "models" / ("sm" if name in ours else name), folder, ignore=_CACHES)
    if name in ours:
        _extend_standard_model(ours[name], folder)
    restrictions = ["full", *(path.stem.removeprefix("restrict_") for path in folder.glob("restrict_*.dat"))]
    if restriction and restriction not in restrictions:
        raise BrikiError(f"model: {name} has no restriction {restriction!r}. {nearest(restriction, restrictions)}")
    return f"{folder}-{restriction}" if restriction else str(folder)
