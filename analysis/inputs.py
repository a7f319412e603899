"""Finding a sample's files, with what shows whether each has changed."""

import hashlib
import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from briki.analysis.card import Card
from briki.analysis.names import locate, matches
from briki.errors import BrikiError, MissingInputError
from briki.processors import tasks
from briki.processors.reader.remote import concurrently
from briki.processors.tasks import Input
from briki.urls import filesystem, is_url, public, stamp

_FILES_TRIED = 20


def _local(folder: Path, where: str, pattern: str, lenient: bool) -> list[Input]:
    if (path := locate(folder, pattern)).is_dir():
        raise BrikiError(f"{where}: {path} is a folder. Name its files, as in '{Path(pattern) / '*.root'}'.")
    is_glob, names = bool(set(pattern) & set("*?[")), matches(folder, pattern)
    if not names and (is_glob or not lenient):
        origin = "the working folder" if where == "files" else "the card"
        cause = "matches no file" if is_glob else "does not exist"
        raise MissingInputError(f"{where}: {path} {cause}. Check the path, which is relative to {origin}.")
    found, base = [], str(folder)
    for name in names or [os.path.relpath(path, folder) if pattern.startswith("~/") else pattern]:
        file = os.path.join(base, name)  # noqa: PTH118, since a Path for each of many files is slow
        try:
            status = os.stat(file)  # noqa: PTH116
            found.append(Input(file, name, status.st_size, str(status.st_mtime_ns)))
        except OSError as error:
            if not lenient:
                raise MissingInputError(
                    f"{where}: {file} cannot be opened ({error.strerror}). Mend or remove it."
                ) from None
            found.append(Input(file, name))
    return found


def _described(url: str, info: dict[str, Any]) -> Input:
    if not (changed := stamp(info)):  # a ROOT file starts with its UUID and its end
        system, path = filesystem(url)
        changed = hashlib.sha256(system.cat_file(path, 0, 512)).hexdigest()[:16]
    return Input(url, public(url), info["size"] or 0, changed)


def _ask_server(url: str) -> list[Input]:
    system, path = filesystem(url)
    address, mark, query = url.partition("?")
    if "*" not in address:
        return [_described(url, system.info(path))]
    matches = sorted(system.glob(path.partition("?")[0], detail=True).items())
    urls = {system.unstrip_protocol(name) + mark + query: info for name, info in matches}
    return [_described(url, info if info.get("size") else system.info(url)) for url, info in urls.items()]


def _remote(where: str, lenient: bool, url: str) -> list[Input]:
    is_glob = "*" in url.partition("?")[0]
    for failures in range(tasks.RETRIES + 1):
        try:
            if found := _ask_server(url):
                return found
            raise MissingInputError(f"{where}: {public(url)} matches no file. Check the URL.")
        except BrikiError:
            raise
        except Exception as error:  # each transport has exceptions of its own
            cause = str(error.__cause__ or error).strip().replace(url, public(url)) or type(error).__name__
            if "no such file" in cause.lower() or cause.startswith("404"):
                break
            time.sleep(tasks.FIRST_DELAY * 2**failures * (failures < tasks.RETRIES))
    if lenient and not is_glob:
        return [Input(url, public(url))]
    raise MissingInputError(f"{where}: {public(url)} cannot be opened ({cause}). Check the URL and the server.")


def files_matching(
    patterns: Sequence[str], folder: Path, where: str, lenient: bool = False, urls: bool = True
) -> list[Input]:
    """The files of paths relative to `folder`, globs and URLs: in order, and by name within a glob.

    With `lenient`, a named file that is not there is listed too. Without `urls`, no server is asked.
    """
    wanted = [pattern for pattern in patterns if urls and is_url(pattern)]
    answers = dict(zip(wanted, concurrently(partial(_remote, where, lenient), wanted), strict=True))
    return [
        file
        for pattern in patterns
        for file in (answers.get(pattern, []) if is_url(pattern) else _local(folder, where, pattern, lenient))
    ]


def find_files(card: Card, sample: str, *, lenient: bool = False, urls: bool = True) -> list[Input]:
    """The `files_matching` a sample's patterns."""
    where = f"{card.path}: samples.{sample}.files"
    return files_matching(card.samples[sample].files, card.locate("."), where, lenient, urls)


def first_readable(card: Card, sample: str) -> Input:
    """The first of a sample's first files that opens. If none does, opening the one returned says why."""
    files = [file for file in find_files(card, sample, lenient=True) if file.stamp][:_FILES_TRIED] or find_files(
        card, sample
    )
    return next((file for file in files if not isinstance(tasks.open_input(file), BrikiError)), files[0])
