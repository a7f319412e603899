"""A stand-in for coffea-casa: a running scheduler that demands TLS, and workers that come and go.

The scheduler and the workers have no briki, torch, onnxruntime or deflate, and see neither the user's folder nor
briki's source. Everything runs on Python 3.12 with coffea 2026.7 and dask-awkward.
"""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from distributed import Security

from briki.analysis.demo import DATA as DEMO
from outcomes import assert_same
from sites import SITES, SOURCE, card_for, listens, running, wait_for

pytestmark = pytest.mark.clusters
REPOSITORY = Path(__file__).parents[2]
FACILITY, USER = SITES / "facility/bin/python", SITES / "user/bin/python"


class Facility:
    def __init__(self, folder, hidden):
        keys, self.folder, self.hidden = Security.temporary(), folder, hidden
        (folder / "ca.pem").write_text(keys.tls_ca_file)
        (folder / "key.pem").write_text(keys.tls_client_key)
        tls = {"CA_FILE": folder / "ca.pem"}
        for role in ("CLIENT", "SCHEDULER", "WORKER"):
            tls |= {f"{role}__CERT": folder / "ca.pem", f"{role}__KEY": folder / "key.pem"}
        self.environment = {f"DASK_DISTRIBUTED__COMM__TLS__{key}": str(value) for key, value in tls.items()}
        self.environment |= {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True", "PATH": os.environ["PATH"]}
        self.environment["HOME"] = str(folder)

    def start(self, program, *options):
        hide = 'for folder in "$1" "$2"; do mount -t tmpfs tmpfs "$folder"; done; shift 2; exec "$@"'
        command = [FACILITY, "-m", f"distributed.cli.dask_{program}", "--host", "127.0.0.1", *options]
        command += ["--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        isolated = ["unshare", "--mount", "sh", "-ec", hide, "sh", self.hidden, REPOSITORY, *command]
        return running(isolated, env=self.environment, cwd=self.folder, stderr=subprocess.DEVNULL)

    def worker(self):
        return self.start("worker", "--no-nanny", "--nthreads", 1, "--local-directory", ".", "tls://localhost:8786")

    @contextmanager
    def user(self, folder, *arguments, status=0):
        environment = self.environment | {"PYTHONPATH": str(SOURCE)}
        with (
            (folder / "log").open("w") as log,
            running([USER, *arguments], env=environment, cwd=folder, stdout=log, stderr=log) as process,
        ):
            yield
            process.wait(300)
        assert process.returncode == status, (folder / "log").read_text()

    def briki(self, folder, stage, *options, status=0):
        words = [stage, "card.yaml", "-o", "out", "--cluster", "coffea-casa", *options]
        return self.user(folder, "-m", "briki", *words, status=status)


@pytest.fixture(scope="module")
def facility(tmp_path_factory, served):
    assert not listens(8786), "the stand-in needs coffea-casa's port"
    (served / "facility").mkdir()
    started = Facility(served / "facility", tmp_path_factory.getbasetemp())
    with started.start("scheduler", "--protocol", "tls", "--port", 8786):
        wait_for(lambda: listens(8786), "the scheduler")
        yield started


def test_brikis_requirements_replace_nothing_of_the_image():
    def installed(environment):
        return {path.name.partition("-")[0] for path in SITES.glob(f"{environment}/lib/*/site-packages/*.dist-info")}

    assert {"coffea", "distributed"} <= installed("facility")
    assert installed("facility") & installed("user") <= {"pip"}


def test_lazy_events_with_dask_awkward(facility, tmp_path):
    """This also compiles the kernels for this Python, as a user's first look at the events would."""
    with facility.user(tmp_path, "-m", "pytest", "-p", "no:cacheprovider", REPOSITORY / "tests/test_explore.py"):
        pass
    assert "needs the dak extra\n" not in (tmp_path / "log").read_text()


def test_workers_that_are_replaced_give_the_local_result(facility, xrootd, network, local_run, tmp_path):
    card_for(tmp_path, xrootd, network)
    with ExitStack() as workers:
        workers.enter_context(facility.worker())
        for stage, store in (("select", "events"), ("score", "scores")):
            with facility.briki(tmp_path, stage, "--task-size", 100):
                wait_for(lambda store=store: len(list(tmp_path.glob(f"out/.{store}.work/*.piece"))) >= 3, "three tasks")
                workers.close()
                assert not (tmp_path / "out" / store).exists()
                workers.enter_context(facility.worker())
        assert_same(tmp_path / "out", local_run, ("events", "scores"))
        with facility.briki(tmp_path, "score", "--from-store"):
            pass
        assert_same(tmp_path / "out", local_run, ("scores",))


def test_what_workers_lack_is_said_before_the_run(facility, xrootd, served, network, tmp_path):
    (tmp_path / "data").symlink_to(served / "data")
    with facility.worker():
        card_for(tmp_path, "data", network)
        with facility.briki(tmp_path, "select", status=2):
            pass
        assert "A worker cannot read sample" in (tmp_path / "log").read_text()
        card_for(tmp_path, xrootd, network, networks={"cnn": {}})
        with facility.briki(tmp_path, "run", status=2):
            pass
        assert "cannot import onnx, onnxscript, torch" in (tmp_path / "log").read_text()
    assert not (tmp_path / "out/events").exists()


def test_the_notebook_runs(facility, xrootd, served, tmp_path):
    shutil.copytree(DEMO / "doubly-charged", served / "data/samples")
    script = REPOSITORY / "tests/run_notebook.py"
    with facility.worker(), facility.user(tmp_path, script, "coffea-casa", f"SAMPLES = '{xrootd}/samples'"):
        pass
    assert "tables plots" in (tmp_path / "log").read_text()
