"""A run reads only what no earlier run has finished, and ends as if it had read everything."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from itertools import count

import psutil
import pytest

import briki
from briki.analysis.finished import is_up_to_date
from briki.analysis.results import stored_outcome
from briki.condor.local import local_client
from briki.delivery import Delivery
from briki.processors import tasks
from briki.processors.reader.file import DelphesFile
from briki.processors.scoring import Network
from outcomes import assert_same
from samples import TTBAR, altered, copy_of, demo_card, one_sample_card, refusal
from sites import has_ended, wait_for


@pytest.fixture
def reads(monkeypatch):
    """The names of the files whose events are read from now on."""
    read, names = DelphesFile.read, set()

    def noted(file, *arguments):
        names.add(os.path.basename(file.path))  # noqa: PTH119
        return read(file, *arguments)

    monkeypatch.setattr(DelphesFile, "read", noted)
    return names


def files_in(folder, names):
    """Files that differ in their weights, so that one cannot stand in for another."""
    for name in names:
        altered(folder / f"{name}.root", {"Event.Weight": lambda w, name=name: w * 0 + ord(name)})
    return one_sample_card(folder, "*.root")


def afresh(card, **options):
    shutil.rmtree(card.parent / "afresh", ignore_errors=True)
    briki.select(card, card.parent / "afresh", **options)
    return card.parent / "afresh"


def test_a_new_file_costs_only_itself_wherever_it_sorts(tmp_path, reads):
    card, output = files_in(tmp_path, "bdf"), tmp_path / "out"
    briki.select(card, output)
    for name in "cage":
        reads.clear()
        briki.select(files_in(tmp_path, name), output)
        assert reads == {f"{name}.root"}
        assert_same(output, afresh(card))
    reads.clear()
    reordered = one_sample_card(tmp_path, [f"{name}.root" for name in "gfdeabc"])
    briki.select(reordered, output)
    assert not reads
    assert_same(output, afresh(reordered))


@pytest.mark.parametrize("change", ["replaced", "removed", "part damaged", "record damaged"])
def test_a_change_costs_only_its_task(change, tmp_path, reads):
    card, output = files_in(tmp_path, "abcd"), tmp_path / "out"
    briki.select(card, output, task_size=3100)
    part = sorted(output.glob("events/resolved/sample/*.parquet"))[1]
    if change == "replaced":
        altered(tmp_path / "d.root", {"Jet.PT": lambda pt: pt * 2})
    elif change == "removed":
        (tmp_path / "d.root").unlink()
    else:
        path = part if change == "part damaged" else next(output.glob(f"events/_pieces/{part.name[21:37]}*"))
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    reads.clear()
    briki.select(card, output)
    assert reads == ({"c.root"} if change == "removed" else {"c.root", "d.root"})
    assert_same(output, afresh(card))


@pytest.mark.parametrize(
    "change", [{"cuts": {"met": 60}}, {"objects": {"b_tag": "rates"}}, {"objects": {"jets": {"pt": 40}, "b_tag": 0}}]
)
def test_a_changed_definition_never_returns_an_old_result(change, tmp_path):
    before = briki.select(one_sample_card(tmp_path, TTBAR), tmp_path / "out")
    card = one_sample_card(tmp_path, TTBAR, **change)
    assert briki.select(card, tmp_path / "out") != before
    assert_same(tmp_path / "out", afresh(card))


def test_a_new_luminosity_opens_no_file(tmp_path, monkeypatch):
    before = briki.select(one_sample_card(tmp_path, TTBAR), tmp_path)["resolved"]["sample"][-1]["yield"]
    monkeypatch.setattr(DelphesFile, "__init__", None)
    after = briki.select(one_sample_card(tmp_path, TTBAR, luminosity="3 /fb"), tmp_path)
    assert after["resolved"]["sample"][-1]["yield"] == pytest.approx(3 * before)


@pytest.mark.parametrize("from_store", [False, True])
def test_scores_are_kept_until_the_network_changes(from_store, demo_run, tmp_path, monkeypatch):
    network = shutil.copy(briki.load_card(demo_run[0]).networks["cnn"].settings.file[0], tmp_path)
    card = demo_card(tmp_path, networks={"cnn": {"file": network}})
    briki.select(card, tmp_path / "out")
    briki.score(card, tmp_path / "out", from_store=from_store)
    scored, calls = Network.scored, []
    monkeypatch.setattr(Network, "scored", lambda *arguments: calls.append(1) or scored(*arguments))
    briki.score(card, tmp_path / "out", from_store=from_store)
    assert not calls
    with open(network, "ab") as stream:  # noqa: PTH123
        stream.write(b"\x32\x01x")  # another doc_string
    briki.score(card, tmp_path / "out", from_store=from_store)
    assert calls
    assert_same(tmp_path / "out", demo_run[1], ("events", "scores"))


def damage(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize("task_size", [None, 1000])
def test_bad_files_are_left_out_whole_and_listed(task_size, tmp_path, capsys):
    import uproot

    card = files_in(tmp_path, "abcde")
    good = afresh(one_sample_card(tmp_path, ["b.root", "e.root"]))
    (tmp_path / "a.root").write_bytes(TTBAR.read_bytes()[:9000])
    damage(tmp_path / "c.root", int(uproot.open(TTBAR)["Delphes"]["Jet.PT"].member("fBasketSeek")[1]) + 3)
    (tmp_path / "d.root").unlink()
    card = one_sample_card(tmp_path, [f"{name}.root" for name in "abcde"])
    briki.select(card, tmp_path / "out", skip_bad_files=True, task_size=task_size)
    assert_same(tmp_path / "out", good)
    listed = json.loads((tmp_path / "out/manifest.json").read_text())["files_left_out"]
    assert [(file["sample"], file["file"]) for file in listed] == [("sample", f"{name}.root") for name in "acd"]
    assert "cut off" in listed[0]["reason"]

    copy_of(TTBAR, tmp_path / "d.root")
    assert "--skip-bad-files" in refusal(capsys, "select", card, "-o", tmp_path / "out")
    only_bad = one_sample_card(tmp_path, "a.root")
    assert "none of its files" in refusal(capsys, "select", only_bad, "-o", tmp_path / "out", "--skip-bad-files")


def test_a_passing_read_error_is_retried(tmp_path, monkeypatch):
    card = files_in(tmp_path, "abc")
    expected, pread, chance = afresh(card), os.pread, random.Random(1)
    failures = []

    def flaky(*arguments):
        if len(failures) < 3 and chance.random() < 0.02:
            failures.append(1)
            raise OSError(116, "Stale file handle")
        return pread(*arguments)

    monkeypatch.setattr(tasks, "FIRST_DELAY", 0)
    monkeypatch.setattr("briki.processors.reader.direct.AVAILABLE", False)  # which leaves every fault to os.pread
    monkeypatch.setattr(os, "pread", flaky)
    briki.select(card, tmp_path / "out", task_size=2000, skip_bad_files=True)
    assert len(failures) == 3
    assert_same(tmp_path / "out", expected)


def test_two_runs_cannot_share_a_folder(tmp_path):
    from briki.atomic import owning

    failed = []

    def other():
        with pytest.raises(briki.BrikiError, match="another briki run") as error:
            briki.select(one_sample_card(tmp_path, TTBAR), tmp_path)
        failed.append(error)

    with owning(tmp_path):
        (thread := threading.Thread(target=other)).start()
        thread.join()
    assert failed


DYING = """
import os, random, shutil, sys
import briki

card, start, folder = sys.argv[1:]

def attempt(output, steps):
    shutil.copytree(start, output)
    if os.fork() == 0:
        left = [steps]
        def hook(event, arguments):
            if event in ("os.rename", "os.link", "os.remove") or event == "open" and "w" in str(arguments[1]):
                left[0] -= 1
                if left[0] == 0:
                    os.kill(os.getpid(), 9)
        sys.addaudithook(hook)
        briki.select(card, output, task_size=1600)
        os._exit(min(255, steps - left[0]))
    return os.waitstatus_to_exitcode(os.wait()[1])

briki.select(card, folder + "/warm")
steps = attempt(folder + "/whole", 10**6)
for step in random.Random(1).sample(range(1, steps), 10):
    assert attempt(f"{folder}/killed-{step}", step) == -9
"""


def test_a_driver_killed_between_any_two_writes_resumes(tmp_path, reads):
    briki.select(files_in(tmp_path, "ac"), tmp_path / "start")
    card = files_in(tmp_path, "bde")
    subprocess.run([sys.executable, "-c", DYING, card, tmp_path / "start", tmp_path], check=True, timeout=300)
    expected, again = afresh(card), []
    for output in tmp_path.glob("killed-*"):
        reads.clear()
        briki.select(card, output)
        again.append(len(reads))
        assert_same(output, expected)
    assert max(again) <= 3
    assert min(again) == 0


@pytest.fixture(scope="module")
def long_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    card = files_in(folder, "abcdef")
    return card, afresh(card)


def test_a_killed_command_leaves_no_worker_and_resumes(long_job, tmp_path):
    def pieces():
        return {path.name for path in tmp_path.glob(".events.work/*.piece")}

    command = [sys.executable, "-m", "briki", "select", long_job[0], "-o", tmp_path, "--workers", "2"]
    with psutil.Popen([*command, "--task-size", "10"], stderr=subprocess.DEVNULL) as driver:
        wait_for(lambda: len(pieces()) >= 40, "finished tasks", 120)
        driver.suspend()
        workers = driver.children(recursive=True)
        driver.kill()
    assert workers
    wait_for(lambda: all(map(has_ended, workers)), "the workers to end", 60)
    finished = pieces()
    briki.select(long_job[0], tmp_path)
    assert len(finished) >= 40
    assert finished <= {path.name for path in tmp_path.glob("events/**/*.piece")}
    assert_same(tmp_path, long_job[1])


def test_killed_workers_lose_no_event_and_count_none_twice(long_job, tmp_path, monkeypatch):
    results, receive = count(), Delivery.receive

    def receive_and_kill(delivery, files):
        if victim := doomed.pop(next(results), None):
            os.kill(victim, signal.SIGKILL)
        receive(delivery, files)

    monkeypatch.setattr(Delivery, "receive", receive_and_kill)
    with local_client(2) as client:
        client.wait_for_workers(2)
        doomed = dict(zip((3, 12), client.run(os.getpid).values(), strict=True))
        briki.select(long_job[0], tmp_path, client=client, task_size=100)
    assert not doomed
    assert_same(tmp_path, long_job[1])


def test_a_rerun_does_nothing_until_something_changes(demo_run, tmp_path):
    networks = {"cnn": {"file": briki.load_card(demo_run[0]).networks["cnn"].settings.file[0]}}
    card, output = demo_card(tmp_path, networks=networks), tmp_path / "out"

    def rerun():
        before = (output / "report.html").stat().st_mtime_ns
        return briki.run(card, output), (output / "report.html").stat().st_mtime_ns != before

    first = briki.run(card, output)
    assert rerun() == (first, False)
    (output / "limits.json").unlink()
    assert rerun() == (first, True)
    demo_card(tmp_path, networks=networks, luminosity="6000 /fb")
    assert rerun()[0].limits[0].cls.limit_fb < first.limits[0].cls.limit_fb


def test_a_network_replaced_during_a_run_is_noticed_by_the_next(demo_run, tmp_path, monkeypatch):
    network = shutil.copy(briki.load_card(demo_run[0]).networks["cnn"].settings.file[0], tmp_path / "net.onnx")
    card, module = demo_card(tmp_path, networks={"cnn": {"file": str(network)}}), sys.modules[briki.run.__module__]
    mark = module.mark_finished
    with monkeypatch.context() as patch:
        patch.setattr(module, "mark_finished", lambda *given: (network.write_bytes(b"another"), mark(*given)))
        briki.run(card, tmp_path / "out")
    with pytest.raises(briki.BrikiError, match="not a readable ONNX file"):
        briki.run(card, tmp_path / "out")


def test_the_command_sees_any_change_without_loading_the_search(tmp_path):
    (tmp_path / "limits.py").write_text("JETS = 2")
    (tmp_path / "mine.py").write_text(
        "import awkward as ak\nfrom briki import processors as p\nfrom limits import JETS\n"
        "class Mine(p.Search):\n    regions = {'r': p.Region(cuts={'jets': lambda s: ak.num(s.jets) >= JETS})}"
    )
    for name in ("b1", "s"):
        copy_of(TTBAR, tmp_path / f"{name}.root")
    card, output = tmp_path / "card.yaml", tmp_path / "out"
    samples = "{b: {files: b*.root, cross_section: 1 pb}, s: {files: s.root, cross_section: 1 pb, signal: {m: 1}}}"
    card.write_text(f"search: mine.py:Mine\nluminosity: 1 /fb\nlimits: {{methods: counting}}\nsamples: {samples}")
    first = briki.run(card, output)
    assert first == stored_outcome(output)
    command = [sys.executable, "-X", "importtime", "-m", "briki", "run", card, "-o", output]
    again = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Expected reach by counting" in again.stdout
    assert "awkward" not in again.stderr
    assert not is_up_to_date(card, output, n_minus_one=True)

    def noticed(path, content):
        before = (path.read_bytes(), path.stat()) if path.exists() else None
        path.unlink() if content is None else path.write_bytes(content)
        found = not is_up_to_date(card, output, False)
        if before:
            path.write_bytes(before[0])
            os.utime(path, ns=(before[1].st_atime_ns, before[1].st_mtime_ns))
        else:
            path.unlink()
        assert is_up_to_date(card, output, False)
        return found

    assert noticed(card, card.read_bytes().replace(b"1 /fb", b"2 /fb"))
    assert noticed(tmp_path / "limits.py", b"JETS = 3")
    assert all(noticed(tmp_path / name, b"") for name in ("b2.root", "s.root", "awkward.py"))
    assert all(noticed(path, None) for path in (tmp_path / "b1.root", output / "report.html", card))
    assert not noticed(tmp_path / "notes.txt", b"")
    briki.run(replace(briki.load_card(card), luminosity=2), output)
    assert not is_up_to_date(card, output, False)
