"""What every worker gets once: briki itself, small libraries that it lacks, and the function that runs tasks."""

import io
import pickle
import tarfile
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib.metadata import files
from pathlib import Path
from typing import Any

from briki.condor import arrival
from briki.errors import BrikiError

FollowUps = Callable[[Any, Any], Iterable[Any]]
Shipment = Mapping[str, bytes]

# Facilities' images often lack these, and each needs nothing that coffea does not bring.
LENDABLE = ("deflate", "fastjet", "onnxruntime")
_PACKAGE = Path(arrival.__file__).parent.parent


def _archive(members: Mapping[str, Path]) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz", compresslevel=1, dereference=True) as archive:
        for name, path in members.items():
            archive.add(path, name)
    return content.getvalue()


@cache
def code_version() -> str:
    """A hash of briki's own files."""
    return arrival.digest(_PACKAGE)


@cache
def package() -> Shipment:
    """briki, with numba's compiled kernels, which spare a worker of the same processor the compiling."""
    paths = list(arrival.package_files(_PACKAGE))
    kernels = [path for folder in {path.parent for path in paths} for path in folder.glob("__pycache__/*.nb[ic]")]
    members = {f"briki/{path.relative_to(_PACKAGE)}": path for path in paths + kernels}
    return {"briki.tar": _archive(members), "version": code_version().encode()}


def libraries(names: Iterable[str]) -> Shipment:
    """The installed files of some of the `LENDABLE` libraries."""
    installed = [file for name in names for file in files(name) or ()]
    wanted = [file for file in installed if file.parts[0] != ".." and file.suffix != ".pyc"]
    return {"libraries.tar": _archive({str(file): Path(str(file.locate())) for file in wanted})}


def no_follow_ups(task: Any, result: Any) -> Iterable[Any]:
    """For tasks that are done when they return."""
    return ()


def functions(function: Callable[[Any], Any], follow_ups: FollowUps) -> Shipment:
    """The function of a task, and the one that gives the tasks which its result calls for."""
    return {"function.pickle": pickle.dumps((function, follow_ups))}


def opened(kind: str, content: Any) -> Any:
    """The result in an `arrival.outcome`, or its error."""
    if kind in ("error", "fault"):
        raise (BrikiError if kind == "error" else RuntimeError)(content)
    return content
