"""Inputs and outputs on real XRootD and HTTPS servers, and a disk that really fills."""

import os
import random
import subprocess
import sys

import pytest
import uproot

import briki
from outcomes import assert_same
from samples import TTBAR, copy_of, demo_samples, one_sample_card, refusal
from sites import card_for, free_port, listens, running, wait_for

pytestmark = pytest.mark.clusters
BOTH = ("events", "scores")


def test_xrootd_gives_the_local_result_in_a_few_requests(xrootd, network, local_run, tmp_path, monkeypatch):
    sources, start = [], uproot.XRootDSource.__init__
    monkeypatch.setattr(uproot.XRootDSource, "__init__", lambda s, *a, **k: start(s, *a, **k) or sources.append(s))
    card = card_for(tmp_path, xrootd, network)
    briki.select(card, tmp_path)
    briki.score(card, tmp_path)
    assert_same(tmp_path, local_run, BOTH)
    assert 4 <= max(source.num_requests for source in sources) <= 6


def test_results_reach_an_xrootd_folder(xrootd, served, network, local_run, tmp_path, monkeypatch):
    card = card_for(tmp_path, served / "data", network)
    for stage in (briki.select, briki.score):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"machine for {stage.__name__}"))
        stage(card, f"{xrootd}/my results")
    assert_same(served / "data/my results", local_run, BOTH)


def test_a_missing_url_is_named(xrootd, tmp_path, capsys):
    for name, cause in (("absent.root", "cannot be opened"), ("absent/*.root", "absent/*.root")):
        card = one_sample_card(tmp_path, f"{xrootd}/{name}")
        assert cause in refusal(capsys, "select", card, "-o", tmp_path)


NGINX = """
daemon off; pid {folder}/nginx.pid; events {{}}
http {{ server {{
  listen 127.0.0.1:{port} ssl; root {root}; access_log {folder}/access.log;
  ssl_certificate {folder}/site.crt; ssl_certificate_key {folder}/site.key;
}} }}
"""


def test_https_gives_the_local_result_in_a_few_requests(served, network, local_run, tmp_path):
    port, key, certificate = free_port(), tmp_path / "site.key", tmp_path / "site.crt"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
    subprocess.run([*command, *subject], check=True, capture_output=True)
    (tmp_path / "nginx.conf").write_text(NGINX.format(folder=tmp_path, port=port, root=served / "data"))
    samples = {
        name: sample | {"files": f"https://localhost:{port}/{name}/{sample['files'].name}"}
        for name, sample in demo_samples().items()
    }
    card = card_for(tmp_path, "", network, samples=samples)
    with running(["nginx", "-e", tmp_path / "error.log", "-c", tmp_path / "nginx.conf"]):
        wait_for(lambda: listens(port), "nginx")
        command = [sys.executable, "-m", "briki", "select", card, "-o", tmp_path]
        subprocess.run(command, check=True, env=os.environ | {"SSL_CERT_FILE": str(certificate)})
    assert_same(tmp_path, local_run)
    # Each of these files is the first of its sample, and so is also opened to size the tasks.
    assert len((tmp_path / "access.log").read_text().splitlines()) <= 10 * len(samples)


def test_a_disk_that_fills_at_any_moment_loses_nothing(tmp_path, capsys):
    card = one_sample_card(tmp_path, [copy_of(TTBAR, tmp_path / f"{name}.root") for name in "abcd"])
    briki.select(card, tmp_path / "undisturbed", task_size=1600)
    (disk := tmp_path / "disk").mkdir()

    def mount(*options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", ",".join(options), "tmpfs", disk], check=True)

    files = {
        path.stat().st_ino: path.stat().st_size for path in (tmp_path / "undisturbed").rglob("*") if path.is_file()
    }
    pages = sum(-(-size // 4096) for size in files.values())
    for size in [*random.Random(1).sample(range(1, pages), 8), pages - 1]:
        mount(f"size={4 * size}k")
        try:
            assert "free space" in refusal(capsys, "select", card, "-o", disk, "--task-size", 1600)
            mount("remount", "size=100m")
            briki.select(card, disk)
            assert_same(disk, tmp_path / "undisturbed")
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)
