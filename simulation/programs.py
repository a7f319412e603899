"""Running another program, so that its failure explains itself."""

import subprocess
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

from briki.errors import BrikiError

LOG_LINES = 25
# Kills the program's process group once our end of the pipe closes, even if this process was killed.
_TETHER = 'exec 3<&0; (read _ <&3; kill -KILL 0) & exec "$@" </dev/null 3<&-'


def failure(what: str, log: Path) -> BrikiError:
    """An error that says what went wrong and shows the end of `log`."""
    with log.open(errors="replace") as stream:
        tail = deque((f"    {line.rstrip()[:200]}" for line in stream if line.strip()), LOG_LINES)
    return BrikiError("\n".join([f"{what}. The end of {log}:", *tail]))


def run_program(
    name: str, command: Sequence[str | Path], folder: Path, log: Path, environment: Mapping[str, str]
) -> None:
    """Run `command` in `folder`, adding its output to `log`. It and its children end with the caller."""
    with (
        log.open("a") as stream,
        subprocess.Popen(
            ["/bin/sh", "-c", _TETHER, "briki", *command],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=stream,
            stderr=stream,
            process_group=0,
        ) as process,
    ):
        status = process.wait()
    if status:
        raise failure(f"{name} stopped with status {status}", log)
