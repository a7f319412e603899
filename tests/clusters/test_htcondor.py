"""A real HTCondor pool, whose jobs have no briki and cannot see the user's folder."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from outcomes import assert_same
from sites import SITES, SOURCE, card_for, descendants, running, wait_for

pytestmark = pytest.mark.clusters
BOTH = ("events", "scores")
HOME = "/home/physicist"


class SubmitNode:
    """Runs commands as an ordinary user, in a new folder of the user's home."""

    def __init__(self, master, home):
        self.master, self.home = master, home

    def command(self, *words, folder="."):
        variables = ["PATH=/usr/bin", f"HOME={HOME}", f"PYTHONPATH={HOME}/src", "LANG=C.UTF-8"]
        enter = ["nsenter", f"--target={self.master}", "--mount", "--pid", "--root", "--wd"]
        user = ["setpriv", "--reuid=physicist", "--regid=physicist", "--clear-groups"]
        return [*enter, *user, "env", "-i", f"--chdir={HOME}/{folder}", *variables, *map(str, words)]

    def run(self, *words, folder="."):
        return subprocess.run(self.command(*words, folder=folder), capture_output=True, text=True, timeout=300)

    def briki_command(self, folder, stage, *options):
        subprocess.run(["chown", "-R", f"--reference={self.home}", folder], check=True)
        words = [sys.executable, "-m", "briki", stage, "card.yaml", "-o", "out $(put), here", *options]
        return self.command(*words, folder=folder.name)

    def briki(self, folder, stage, *options, status=0):
        done = subprocess.run(self.briki_command(folder, stage, *options), capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def jobs(self):
        return self.run("condor_q", "-constraint", "JobStatus != 3", "-af", "JobStatus").stdout.split()


@pytest.fixture(scope="module")
def node(tmp_path_factory, local_run):
    home = tmp_path_factory.mktemp("home")
    shutil.copytree(SOURCE, home / "src")  # after the local run, so with compiled kernels
    command = ["unshare", "--mount", "--pid", "--fork", "--kill-child", Path(__file__).with_name("pool")]
    with running([*command, SITES / "pool", home, sys.prefix, sys.base_prefix]) as pool:
        started = SubmitNode(wait_for(psutil.Process(pool.pid).children, "the pool")[0].pid, home)
        wait_for(lambda: "Unclaimed" in started.run("condor_status", "-af", "State").stdout, "a slot")
        yield started


@pytest.fixture
def folder(node, xrootd, network, request):
    card = card_for(node.home / str(abs(hash(request.node.name))), xrootd, network)
    yield card.parent
    assert node.jobs() == []


def output_of(folder):
    return folder / "out $(put), here"


def settings(folder, **content):
    (folder / "site.yaml").write_text(json.dumps(content))
    return "--cluster", "site.yaml"


@pytest.mark.parametrize("cluster", ["htcondor", "htcondor-jobs"])
def test_both_ways_give_the_local_result(cluster, node, folder, local_run):
    for stage in ("select", "score"):
        node.briki(folder, stage, "--cluster", cluster, "--workers", 2, "--task-size", 500)
    assert_same(output_of(folder), local_run, BOTH)


def test_a_written_submit_file_and_a_merge_give_the_local_result(node, folder, local_run):
    options = ("select", "--cluster", "htcondor-submit-file", "--workers", 2)
    assert "condor_submit jobs.sub" in node.briki(folder, *options)
    jobs = (output_of(folder) / "jobs-events").relative_to(node.home)
    assert node.run("condor_submit", "jobs.sub", "hold=true", folder=jobs).returncode == 0
    assert "submitted on hold" in node.briki(folder, *options, status=2)
    node.run("condor_release", "-all")
    assert node.run("condor_wait", "jobs.log", folder=jobs).returncode == 0
    wait_for(lambda: not node.jobs(), "the jobs to leave")
    assert "Yields" in node.briki(folder, *options)
    assert_same(output_of(folder), local_run)


@pytest.mark.parametrize("kind", ["htcondor", "htcondor-jobs"])
def test_held_jobs_are_reported_with_htcondors_reason(kind, node, folder):
    cluster = settings(folder, type=kind, job_extra_directives={"hold": "true"})
    assert "submitted on hold at user's request" in node.briki(folder, "select", *cluster, status=2)


@pytest.mark.parametrize("kind", ["htcondor", "htcondor-jobs"])
def test_a_python_that_the_nodes_lack_is_reported(kind, node, folder):
    message = node.briki(folder, "select", *settings(folder, type=kind, python="/no/python"), status=2)
    assert "/no/python: not found" in message


def driver_of(process):
    return next(child["process"] for child in descendants(process.pid, "cmdline") if "briki" in child["cmdline"])


def test_idle_jobs_are_explained_and_an_interrupt_removes_them(node, folder):
    with ExitStack() as stack:
        waiting = {}
        for kind, ending in (("htcondor", signal.SIGINT), ("htcondor-jobs", signal.SIGTERM)):
            place = shutil.copytree(folder, folder.with_name(kind))
            command = node.briki_command(place, "select", *settings(place, type=kind, memory="900 GB"))
            waiting[ending] = stack.enter_context(running(command, stderr=subprocess.PIPE, text=True))
        for ending, process in waiting.items():
            assert any("HTCondor says" in line for line in process.stderr)
            jobs = len(node.jobs())
            driver_of(process).send_signal(ending)
            rest = process.stderr.read()
            assert len(node.jobs()) == jobs - 1
            assert "Requirements" in rest
            assert "Traceback" not in rest


def test_only_tls_is_open_and_no_key_is_in_the_queue_or_left_behind(node, folder):
    command = node.briki_command(folder, "select", "--cluster", "htcondor", "--workers", 1, "--task-size", 5)
    with running(command, stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: list(output_of(folder).glob(".events.work/*.piece")), "a finished task")
        workers = [p for p in descendants(node.master, "username", "net_connections") if p["username"] == "nobody"]
        connections = driver_of(process).net_connections() + [c for p in workers for c in p["net_connections"]]
        ports = {c.laddr for c in connections if c.status == psutil.CONN_LISTEN and c.laddr.ip != "127.0.0.1"}
        assert ports
        for ip, port in ports:
            attempt = ["openssl", "s_client", "-connect", f"{'127.0.0.1' if ip in ('0.0.0.0', '::') else ip}:{port}"]
            answer = subprocess.run([*attempt, "-msg"], capture_output=True, text=True, input="", timeout=30).stdout
            assert "CertificateRequest" in answer
        advertised = node.run("condor_q", "-long").stdout
        assert "tls://" in advertised
        assert "PRIVATE KEY" not in advertised
        driver_of(process).terminate()
        process.wait(60)
    assert not list(node.home.rglob("briki.key"))
