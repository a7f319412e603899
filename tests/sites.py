"""Starting the servers of the cluster tests, all on this machine, and the search that they run."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import briki
from samples import demo_samples, write_card

SITES = Path(os.environ.get("BRIKI_TEST_SITES", "not installed"))
SOURCE = Path(briki.__file__).parents[1]

# The user's own file, which reaches the workers only through briki.
SEARCH = """
from briki.analysis.searches.doubly_charged import DoublyCharged

class Mine(DoublyCharged):
    pass
"""


def wait_for(condition, what, seconds=40):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def descendants(pid, *details):
    """The `details` of each process below one, by name. A process that ends meanwhile is left out."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found.append({name: getattr(process, name)() for name in details} | {"process": process})
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, **options):
    """A process, which is killed with its children on exit."""
    with subprocess.Popen(list(map(str, command)), process_group=0, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def card_for(folder, served, network, **changes):
    """The demo's samples under the folder or URL `served`, with the user's own search and copy of a network."""
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(SEARCH)
    shutil.copy(network, folder / "net.onnx")
    samples = {name: sample | {"files": f"{served}/{name}/*.root"} for name, sample in demo_samples().items()}
    content = {"search": "mine.py:Mine", "luminosity": "3000 /fb", "objects": {"b_tag": "stored"}, "samples": samples}
    return write_card(folder, **content | {"networks": {"cnn": {"file": "net.onnx"}}} | changes)
