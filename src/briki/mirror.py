"""An output folder behind a URL. Commands work in a local mirror of it, and upload what changed when they end."""

import hashlib
import inspect
import json
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from briki.atomic import cache_folder, owning, replacing, write_json
from briki.errors import BrikiError
from briki.urls import filesystem, is_url, public, stamp

Options = ParamSpec("Options")
Result = TypeVar("Result")

LEASE = 300  # seconds after which a run that has fallen silent no longer owns the folder
_LOCK, _STATE = ".lock", ".mirror.json"
# Whatever else lies behind the URL is the user's, and is neither downloaded nor removed.
_OURS = ("events", "scores", "n-1", "networks", "workspaces", "report")
_OUR_FILES = ("cutflow.json", "histograms.root", "limits.json", "manifest.json", "report.html", "card.yaml")
_INDEXES = ("index.json", "manifest.json")


def _hidden(name: str) -> bool:
    return name.startswith((".", "jobs-")) or "/." in name


class Mirror:
    """The state holds, for each file, its stamps there and here when they were last alike."""

    def __init__(self, url: str, folders: tuple[str, ...]) -> None:
        self._name, self._folders = public(url).rstrip("/"), folders
        self._system, root = filesystem(url)
        self._root = root.rstrip("/")
        self.folder = cache_folder() / "outputs" / hashlib.sha256(self._name.encode()).hexdigest()[:16]
        self._state: dict[str, list[str]] = {}

    def _there(self) -> dict[str, str]:
        found: dict[str, dict] = {}
        for info in self._system.ls(self._root, detail=True) if self._system.exists(self._root) else ():
            name = info["name"].rstrip("/").rpartition("/")[2]
            if name in self._folders:
                found |= self._system.find(info["name"], detail=True)
            elif name in _OUR_FILES or name in self._state:
                found[info["name"]] = info
        names = {path.removeprefix(self._root).lstrip("/"): info for path, info in found.items()}
        return {name: f"{i['size']} {stamp(i)}" for name, i in names.items() if not _hidden(name)}

    def _here(self) -> dict[str, str]:
        names = {str(path.relative_to(self.folder)): path for path in self.folder.rglob("*")}
        found = {name: path.stat() for name, path in names.items() if not _hidden(name) and path.is_file()}
        return {name: f"{status.st_size} {status.st_mtime_ns}" for name, status in found.items()}

    def _ours(self, name: str) -> bool:
        return "/" not in name or name.partition("/")[0] in self._folders

    def pull(self) -> None:
        """Become like the URL, if another run has changed that. Otherwise keep what has not been uploaded yet."""
        with suppress(OSError, ValueError):
            self._state = json.loads((self.folder / _STATE).read_bytes())
        there, here = self._there(), self._here()
        if there == {name: stamps[0] for name, stamps in self._state.items() if self._ours(name)} and (
            here.keys() >= there.keys() or (self.folder / ".unsent").exists()
        ):
            return
        for name in filter(self._ours, here.keys() - there.keys()):
            (self.folder / name).unlink()
        for name in there:
            if self._state.get(name) != [there[name], here.get(name)]:
                with replacing(self.folder / name) as draft:
                    self._system.get_file(f"{self._root}/{name}", str(draft))
        for folder in sorted((path for path in self.folder.rglob("*") if path.is_dir()), reverse=True):
            with suppress(OSError):
                folder.rmdir()
        self._remember(there)

    def _remember(self, there: dict[str, str]) -> None:
        here = self._here()
        others = {name: stamps for name, stamps in self._state.items() if not self._ours(name)}
        self._state = others | {name: [there[name], here[name]] for name in there if name in here}
        write_json(self.folder / _STATE, self._state)

    def _upload(self, name: str, content: Path | bytes) -> None:
        parent, _, file = f"{self._root}/{name}".rpartition("/")
        self._system.makedirs(parent, exist_ok=True)
        with self._system.open(draft := f"{parent}/.{file}.draft", "wb") as target:
            if isinstance(content, bytes):
                target.write(content)
            else:
                with content.open("rb") as source:
                    while block := source.read(2**24):
                        target.write(block)
        self._system.mv(draft, f"{parent}/{file}")

    def push(self) -> None:
        """Upload what changed, indexes last, and then remove what no index names any more."""
        here = self._here()
        changed = [name for name in here if self._state.get(name, ["", ""])[1] != here[name]]
        for name in sorted(changed, key=lambda name: name.endswith(_INDEXES)):
            self._upload(name, self.folder / name)
        for name in filter(self._ours, self._state.keys() - here.keys()):
            self._system.rm_file(f"{self._root}/{name}")
        self._state |= {name: ["", here[name]] for name in changed}
        self._remember(self._there())

    @contextmanager
    def leased(self) -> Iterator[Callable[[], None]]:
        """Keep runs on other machines out. Yields the function that checks that none has got in."""
        token = self.folder / ".token"
        if not token.exists():
            token.write_text(secrets.token_hex(16))
        owner, path, done, busy = token.read_text(), f"{self._root}/{_LOCK}", threading.Event(), threading.Lock()

        def holder() -> tuple[str, float]:
            if not self._system.exists(path):
                return "", 0
            with self._system.open(path, "rb") as stream:
                name, _, since = stream.read().decode().partition(" ")
            return name, float(since or 0)

        def renew(first: bool = False) -> None:
            with busy:
                name, since = holder()
                if name != owner and not (first and time.time() - since >= LEASE):
                    raise BrikiError(
                        f"{self._name}: another briki run is writing here. Wait for it, or choose another folder. "
                        f"A run that was killed gives way after {LEASE // 60} minutes."
                    )
                self._upload(_LOCK, f"{owner} {time.time()}".encode())

        def keep_alive() -> None:
            while not done.wait(LEASE / 5):
                with suppress(Exception):  # the check before uploading reports it
                    renew()

        renew(first=True)
        threading.Thread(target=keep_alive, daemon=True).start()
        try:
            yield renew
        finally:
            done.set()
            with busy, suppress(Exception):  # the lease then runs out
                if holder()[0] == owner:
                    self._system.rm_file(path)

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Report a failure of the transport."""
        try:
            yield
        except BrikiError:
            raise
        except Exception as error:  # each has exceptions of its own
            cause = str(error).strip() or type(error).__name__
            raise BrikiError(
                f"{self._name}: cannot be read or written ({cause}). Check the URL, your rights and the free space, "
                f"and run again. Finished work is kept in {self.folder}."
            ) from error


@contextmanager
def mirrored(url: str, folders: tuple[str, ...]) -> Iterator[Path]:
    """A local folder that is like `url`, and is uploaded afterwards. Stages that ended well are, even if one fails."""
    mirror = Mirror(url, folders)
    with owning(mirror.folder), ExitStack() as stack:
        with mirror.reaching():
            check = stack.enter_context(mirror.leased())
            mirror.pull()
        unsent = mirror.folder / ".unsent"
        unsent.touch()

        def push() -> None:
            with mirror.reaching():
                check()
                mirror.push()
            unsent.unlink()

        try:
            yield mirror.folder
        except BrikiError:
            push()
            raise
        push()


def readable(output: str | Path) -> Path:
    """An output folder, or the mirror of a URL brought up to date."""
    if not is_url(output):
        return Path(output).expanduser()
    mirror = Mirror(str(output), _OURS)
    with owning(mirror.folder), mirror.reaching():
        mirror.pull()
    return mirror.folder


def accepting_urls(command: Callable[Options, Result]) -> Callable[Options, Result]:
    """Let a command's `output` be a URL. Paths in its result are those of the mirror."""

    @wraps(command)
    def wrapped(*arguments: Options.args, **options: Options.kwargs) -> Result:
        call = inspect.signature(command).bind(*arguments, **options)
        if not is_url(url := call.arguments["output"]):
            return command(*arguments, **options)
        with mirrored(url, (*_OURS, "samples") if command.__name__ == "simulate" else _OURS) as folder:
            call.arguments["output"] = folder
            return command(*call.args, **call.kwargs)

    return wrapped
