"""Outputs that appear whole or not at all, in a folder that one run owns at a time."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from briki.errors import BrikiError

_owned: ContextVar[frozenset[Path]] = ContextVar("owned", default=frozenset())


def cache_folder() -> Path:
    """The user's folder for what briki can make again."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "briki"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a free path beside `target`. The file or folder made there replaces `target` on success."""
    draft, old = (target.with_name(f".{target.name}.{state}") for state in ("draft", "old"))
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove(draft)
    try:
        yield draft
        if draft.is_dir() and target.exists():
            _remove(old)
            target.rename(old)
        draft.replace(target)
        _remove(old)
    finally:
        _remove(draft)


def write_json(target: Path, content: Any) -> None:
    """Write strict JSON atomically."""
    with replacing(target) as draft:
        draft.write_text(json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False), "utf-8")


@contextmanager
def owning(folder: Path, wait: bool = False) -> Iterator[None]:
    """Create `folder` and keep other runs out of it. Calls may nest, and the lock ends with the process."""
    folder.mkdir(parents=True, exist_ok=True)
    if folder.resolve() in _owned.get():
        yield
        return
    with (folder / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise BrikiError(
                f"{folder}: another briki run is writing here. Wait for it, or choose another folder."
            ) from None
        for old in folder.glob(".*.old"):  # a run was killed between the two steps of `replacing` a folder
            if not (target := folder / old.stem[1:]).exists():
                old.rename(target)
        token = _owned.set(_owned.get() | {folder.resolve()})
        try:
            yield
        finally:
            _owned.reset(token)
