"""A worker's side of a shipment: unpack briki, then run tasks. It travels as text, so it imports nothing of briki.

As a script it is a plain batch job: `python arrival.py TASKS RESULTS`, beside the shipment's files.
"""

import hashlib
import io
import pickle
import socket
import sys
import sysconfig
import tarfile
import tempfile
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_LEFT_BEHIND = ("__pycache__", "demo_data")
_SHIPPED = "shipped-by-briki-"


def package_files(root: Path) -> Iterator[Path]:
    """The files of a package that workers need, through symlinks."""
    for path in sorted(root.iterdir()):
        if path.name not in _LEFT_BEHIND:
            yield from package_files(path) if path.is_dir() else [path]


def digest(root: Path) -> str:
    """A hash of a package's files."""
    content = hashlib.sha256()
    for path in package_files(root):
        content.update(path.relative_to(root).as_posix().encode() + b"\0" + path.read_bytes())
    return content.hexdigest()[:32]


def platform() -> str:
    """What must agree for one Python's compiled libraries to work in another."""
    return f"Python {sys.version_info.major}.{sys.version_info.minor} on {sysconfig.get_platform()}"


def _unpacked(archive: bytes, scratch: str) -> str:
    folder = Path(scratch).absolute() / f"{_SHIPPED}{hashlib.sha256(archive).hexdigest()[:16]}"
    if not folder.exists():
        draft = tempfile.mkdtemp(dir=scratch)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extraction_filter = lambda member, _: member  # code from the driver, which is about to run
            files.extractall(draft)
        Path(draft).rename(folder)
    return str(folder)


def _version_at_hand() -> str | None:
    if hasattr(sys.modules.get("briki"), "shipped_as"):
        return sys.modules["briki"].shipped_as
    found = find_spec("briki")
    return digest(Path(found.origin).parent) if found and found.origin else None


def settle(shipment: Mapping[str, bytes], scratch: str) -> tuple[Callable[[Any], Any], Callable[..., Iterable[Any]]]:
    """Make the driver's briki the one that is imported here. Return its function of a task, and that of follow-ups."""
    if "briki.tar" in shipment:
        version = shipment["version"].decode()
        if _version_at_hand() != version:
            for name in [name for name in sys.modules if name.partition(".")[0] == "briki"]:
                del sys.modules[name]
            sys.path.insert(0, _unpacked(shipment["briki.tar"], scratch))
            invalidate_caches()
        vars(import_module("briki"))["shipped_as"] = version
    if "libraries.tar" in shipment:
        sys.path.append(_unpacked(shipment["libraries.tar"], scratch))  # last, so that the worker's own come first
        invalidate_caches()
    return pickle.loads(shipment["function.pickle"])


def prove(modules: Iterable[str], question: bytes) -> dict[str, Any]:
    """The modules that cannot be imported here, with the reasons; or if all can, the pickled question's answer.

    Those `borrowed` from an earlier shipment would be missing on a worker that joins later.
    """
    missing, borrowed = {}, []
    for name in modules:
        try:
            borrowed += [name] * (_SHIPPED in str(import_module(name).__file__))
        except ImportError as error:
            missing[name] = str(error)
    answer = None if missing else pickle.loads(question)()
    found = {"missing": missing, "borrowed": borrowed, "answer": answer}
    return found | {"host": socket.gethostname(), "platform": platform()}


def outcome(function: Callable[[], Any]) -> tuple[str, Any]:
    """("result", its result), ("error", a message for the user) or ("fault", a traceback). None needs a pickle."""
    host = socket.gethostname()
    try:
        return "result", function()
    except ImportError as error:
        return "error", f"The worker on {host} lacks a library: {error}. Install it in the workers' Python."
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return "error", f"{where}{error.strerror or error}, on {host}. Check the permissions and the free space there."
    except Exception as error:
        if any(kind.__name__ == "BrikiError" for kind in type(error).__mro__):
            return "error", str(error)
        return "fault", f"A task failed on {host}:\n{traceback.format_exc()}"


def _job(tasks: Path, results: Path) -> None:
    """Write each result with its task's number, and last ("end")."""
    from msgpack import packb

    def work() -> None:
        shipment = {path.name: path.read_bytes() for path in Path("shipment").iterdir()}
        function, follow_ups = settle(shipment, ".")
        for number, first in enumerate(pickle.loads(tasks.read_bytes())):
            queue = deque([first])
            while queue:
                task = queue.popleft()
                result = function(task)
                stream.write(packb([number, "result", result]))
                queue.extendleft(reversed(list(follow_ups(task, result))))

    with results.open("wb") as stream:
        kind, content = outcome(work)
        stream.write(packb([None, "end" if kind == "result" else kind, content]))


if __name__ == "__main__":
    _job(*map(Path, sys.argv[1:]))
