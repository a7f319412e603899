import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import briki
from samples import demo_samples
from sites import card_for, free_port, listens, running, wait_for


@pytest.fixture(scope="session")
def network(demo_run):
    return briki.load_card(demo_run[0]).networks["cnn"].settings.file[0]


@pytest.fixture(scope="session")
def served():
    """A folder that the servers' own users can read and write, with a folder for each of the demo's samples."""
    with tempfile.TemporaryDirectory(prefix="briki-served-") as name:
        folder = Path(name)
        for sample, settings in demo_samples().items():
            (folder / "data" / sample).mkdir(parents=True)
            shutil.copy(settings["files"], folder / "data" / sample)
        subprocess.run(["chown", "-R", "nobody", folder], check=True)
        folder.chmod(0o755)
        yield folder


@pytest.fixture(scope="session")
def xrootd(served):
    """The URL of `served`'s data on a real XRootD server."""
    port = free_port()
    settings = [f"xrd.port {port}", "xrd.allow host localhost", "all.export /data", f"oss.localroot {served}"]
    (served / "xrootd.cfg").write_text("\n".join([*settings, f"all.adminpath {served}", f"all.pidpath {served}", ""]))
    command = ["xrootd", "-R", "nobody", "-I", "v4", "-c", served / "xrootd.cfg"]
    with running(command, cwd=served, stderr=subprocess.DEVNULL):
        wait_for(lambda: listens(port), "xrootd")
        yield f"root://127.0.0.1:{port}//data"


@pytest.fixture(scope="session")
def local_run(tmp_path_factory, served, network):
    """The output of selecting and scoring the served files from the disk, in this process."""
    folder = tmp_path_factory.mktemp("local")
    card = card_for(folder, served / "data", network)
    briki.select(card, folder, workers=1)
    briki.score(card, folder, workers=1)
    return folder
