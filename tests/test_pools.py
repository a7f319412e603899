"""Clusters and URLs as far as they need nothing installed. Real pools and servers are in tests/clusters."""

import json
import os
import subprocess
import sys
import threading
from collections import deque
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, pairwise

import fsspec
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import briki
from briki import mirror
from briki.analysis.backlog import Backlog, group_spans
from briki.condor import Pool
from briki.condor.local import local_client
from briki.processors import tasks
from briki.processors.tasks import END, Input, Span, Task
from outcomes import assert_same
from samples import DATA, TTBAR, copy_of, demo_card, one_sample_card, refusal
from sites import descendants


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def client():
    with local_client(1) as started:
        started.wait_for_workers(1)
        yield started


def test_an_address_trains_an_ensemble_and_keeps_no_plugin(client, tmp_path):
    networks = {"small": {"architecture": "dense", "feature_layers": [8], "epochs": 1, "repeats": 2}}
    card = demo_card(tmp_path, networks=networks)
    briki.select(card, tmp_path, cluster=client.scheduler.address.removeprefix("tcp://"))
    assert [len(paths) for paths in briki.train(card, tmp_path, cluster=client.scheduler.address).values()] == [2]
    assert not [name for name in client.cluster.scheduler.worker_plugins if "briki" in name]


def test_local_workers_and_their_dashboard_listen_on_loopback_only(client):
    below = [c for process in descendants(os.getpid(), "net_connections") for c in process["net_connections"]]
    listening = [c.laddr.ip for c in psutil.Process().net_connections() + below if c.status == psutil.CONN_LISTEN]
    assert len(listening) >= 4
    assert set(listening) == {"127.0.0.1"}


def test_any_class_starts_with_the_settings_of_a_file(tmp_path):
    settings = "type: distributed.LocalCluster\nworkers: 1\nprocesses: false\nn_workers: 1\nname: mine\n"
    (tmp_path / "site.yaml").write_text(settings)
    card = one_sample_card(tmp_path, TTBAR)
    assert briki.select(card, tmp_path / "a", cluster=tmp_path / "site.yaml") == briki.select(card, tmp_path / "b")


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ("htcondr", "Did you mean 'htcondor'"),
        ("nowhere.Cluster", "cannot be imported"),
        ("workers: 3", "no key 'type'"),
        ("type: htcondor\nworkers: many", "line 2: workers"),
        ("type: htcondor-jobs\nmemroy: 2 GB", "Did you mean 'memory'"),
        ("type: dask_jobqueue.SLURMCluster", "did not start.*cores and memory"),
        ("htcondor", "condor_version: is not on the PATH"),
    ],
)
def test_a_mistaken_cluster_is_explained(cluster, message, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    if ": " in cluster:
        (tmp_path / "site.yaml").write_text(cluster)
        cluster = str(tmp_path / "site.yaml")
    with pytest.raises(briki.BrikiError, match=message):
        briki.select(one_sample_card(tmp_path, TTBAR), tmp_path, cluster=cluster)


def test_a_task_that_kills_every_worker_is_given_up(tmp_path, monkeypatch):
    import dask

    monkeypatch.setattr("briki.condor.dispatch._RESUBMISSIONS", 1)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        Pool.of(tmp_path, 2, None, None) as pool,
        closing(pool.run("test", os._exit, deque([1]), 2)) as results,
        pytest.raises(briki.BrikiError, match="killed every worker"),
    ):
        next(results)


def test_written_jobs_run_anywhere_and_merge(tmp_path, capsys, monkeypatch):
    files = [copy_of(TTBAR, tmp_path / name) for name in ("a.root", "b.root")]
    card, output = one_sample_card(tmp_path, files), tmp_path / "odd $(name), here"
    with pytest.raises(briki.errors.LeftToJobsError, match="Wrote 1 jobs"):
        briki.select(card, output, cluster="htcondor-submit-file", workers=1, task_size=1000)
    assert "name" not in (output / "jobs-events/jobs.sub").read_text().replace("batch_name", "")
    (output / ".events.work/.token").unlink()  # as if the job could not see the folder
    subprocess.run(["./job.sh", "0"], cwd=output / "jobs-events", check=True)
    assert not list(output.glob(".events.work/*.piece"))
    with monkeypatch.context() as patch:
        patch.setattr(tasks, "DelphesFile", None)
        briki.select(card, output, cluster="htcondor-submit-file")
    briki.select(card, tmp_path / "local")
    assert_same(output, tmp_path / "local")
    assert not (output / "jobs-events").exists()


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=300), st.integers(200, 9000), st.integers(1, 100))
def test_tasks_cover_every_entry_once_whatever_the_guess(sizes, size, threads):
    spans = [Span(Input(str(number), str(number), guess)) for number, guess in enumerate(sizes)]
    backlog = Backlog((Task("s", group, size) for group in group_spans(spans, 1.0, size)), lambda: threads)
    left = list(chain.from_iterable(backlog.popleft().spans for _ in iter(backlog.__len__, 0)))
    assert [span.file for span in left if span.start == 0] == [span.file for span in spans]
    assert all(b.start == (a.stop if a.file == b.file else 0) for a, b in pairwise(left))
    assert sum(span.stop == END for span in left) == len(sizes)


def test_tasks_grow_with_the_cluster():
    tasks_ = [Task("s", [Span(Input("a", "a"), start, start + 1)], 1) for start in range(200_000)]
    assert [len(Backlog(tasks_, lambda n=n: n).popleft().spans) for n in (1, 2, 160, 1000)] == [1, 3, 11, 63]


class Flaky(BaseHTTPRequestHandler):
    """Serves single ranges only, and fails the requests whose numbers are in `server.failing`."""

    def do_HEAD(self):
        data = TTBAR.read_bytes()
        self.send_response(200 if self.path.startswith("/ttbar.root") else 404)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", self.server.version)
        self.end_headers()

    def do_GET(self):
        self.server.requests += 1
        wanted = self.headers.get("Range", ",").removeprefix("bytes=")
        if "," in wanted or not self.path.startswith("/ttbar.root"):
            return self.do_HEAD()
        start, last = map(int, wanted.split("-"))
        part, failure = TTBAR.read_bytes()[start : last + 1], self.server.failing.get(self.server.requests)
        self.send_response(503 if failure == "busy" else 206)
        self.send_header("Content-Length", str(len(part)))
        self.send_header("Content-Range", f"bytes {start}-{last}/{TTBAR.stat().st_size}")
        self.end_headers()
        self.wfile.write(part[: len(part) // 2] if failure else part)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    class Server(ThreadingHTTPServer):
        request_queue_size, requests, version, failing = 100, 0, "1", {}

    with Server(("127.0.0.1", 0), Flaky) as started:
        threading.Thread(target=partial(started.serve_forever, 0.05), daemon=True).start()
        yield started
        started.shutdown()


def test_a_failing_server_is_retried_a_change_is_seen_and_no_secret_is_stored(server, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "FIRST_DELAY", 0)
    briki.select(one_sample_card(tmp_path, TTBAR), tmp_path / "local")
    urls = [f"http://127.0.0.1:{server.server_port}/{name}.root?authz=s3cr3t" for name in ("ttbar", "absent")]
    card, output = one_sample_card(tmp_path, urls), tmp_path / "out"
    server.failing = {1: "busy", 6: "busy", 12: "cut off"}
    briki.select(card, output, skip_bad_files=True)
    assert server.requests > 12
    assert_same(output, tmp_path / "local")
    assert "absent.root" in json.loads((output / "manifest.json").read_text())["files_left_out"][0]["file"]
    assert not [path for path in output.rglob("*") if path.is_file() and b"s3cr3t" in path.read_bytes()]

    card = one_sample_card(tmp_path, urls[0])
    for version, reads in (("1", False), ("2", True)):
        server.requests, server.version, server.failing = 0, version, {}
        briki.select(card, output)
        assert bool(server.requests) == reads


def test_an_output_url_gets_the_results_and_serves_another_machine(tmp_path, monkeypatch):
    url, system = f"memory://{tmp_path.name}", fsspec.filesystem("memory")
    system.pipe_file(f"{url}/notes.txt", b"mine")
    briki.select(one_sample_card(tmp_path, [TTBAR, DATA / "lz4.root"]), url, task_size=800)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    card = one_sample_card(tmp_path, TTBAR, cuts={"met": 50})
    assert len(briki.load_events(url, "resolved", "sample")) > 50
    briki.select(card, url)
    briki.select(card, tmp_path / "local")
    system.get(f"{url}/", str(tmp_path / "copy"), recursive=True)
    assert_same(tmp_path / "copy", tmp_path / "local")
    assert len(list(tmp_path.glob("copy/events/resolved/sample/*.parquet"))) == 1
    assert system.cat_file(f"{url}/notes.txt") == b"mine"
    assert not system.exists(f"{url}/.lock")


def test_two_machines_cannot_share_an_output_url(tmp_path, monkeypatch, capsys):
    url, card = f"memory://{tmp_path.name}", one_sample_card(tmp_path, DATA / "lz4.root")
    with pytest.raises(briki.BrikiError, match="another briki run"), mirror.mirrored(url, ()) as folder:
        (folder / "cutflow.json").write_text("the first machine's")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
        assert "another briki run is writing" in refusal(capsys, "select", card, "-o", url)
        monkeypatch.setattr(mirror, "LEASE", 0.0)  # the first has fallen silent
        monkeypatch.setattr(mirror.threading.Thread, "start", lambda thread: None)
        with mirror.mirrored(url, ()) as other:
            (other / "cutflow.json").write_text("the second machine's")
    assert fsspec.filesystem("memory").cat_file(f"{url}/cutflow.json") == b"the second machine's"


def test_python_runs_the_package():
    assert "--cluster" in subprocess.check_output([sys.executable, "-m", "briki", "run", "--help"], text=True)
