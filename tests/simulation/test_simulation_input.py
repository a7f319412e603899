"""Definitions, event files and programs that are wrong, and what the user is told."""

import gzip
import os
import subprocess
import sys

import psutil
import pytest

from briki import BrikiError, simulate
from briki.simulation import lhe
from briki.simulation.definitions import Recipe, built_in, read_definitions
from briki.simulation.programs import run_program
from briki.simulation.shower import pythia_settings
from sites import has_ended, wait_for

TOPS = {"process": "p p > t t~", "events": 10}
MATCHED = """<MG5ProcCard>\ngenerate p p > t t~, t > b j j\nadd process p p > t t~ j, t > b j j\n</MG5ProcCard>
<MGRunCard>\n 1 = ickkw ! 0 no matching\n 20.0\t= xqcut ! cut\n 5 = maxjetflavor\n# 9 = xqcut\n</MGRunCard>"""


def test_built_in_campaigns_cover_both_papers():
    first, second = (read_definitions(path).samples for path in built_in("campaigns", ".yaml").values())
    for kind in ("spp", "mixed"):
        for mass in range(300, 1001, 100):
            sample = first[f"{kind}-{mass}"]
            assert (sample.parameters, sample.signal) == ({"MS": mass}, {"mass": str(mass)})
    signals = [sample for sample in second.values() if sample.signal]
    assert len(signals) == 8
    for sample in signals:
        assert sample.parameters["MRHO"] == float(sample.signal["mass"])
        assert sample.parameters["WRHO"] / sample.parameters["MRHO"] == pytest.approx(float(sample.signal["width"]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"evnts": 5}, r"line \d+: samples.a.evnts: unknown key. Did you mean 'events'"),
        ({"events": 0}, "samples.a.events"),
        ({"events": None}, "'events' is missing"),
        ({"energy": 14}, "samples.a.energy"),
        ({"cross_section": 3}, "has no unit"),
        ({"process": None}, "exactly one of"),
        ({"process": "p p > t t~\n!touch x"}, "not allowed"),
        ({"process": "p p > t t~; shell touch x"}, "not allowed"),
        ({"process": "p p > t t~ [QCD]"}, "not allowed"),
        ({"model": "sm; shell touch x"}, "not a UFO folder"),
        ({"parameters": {"MT": "scan:[1,2]"}}, "samples.a.parameters.MT"),
        ({"parameters": {"MT": "nan"}}, "samples.a.parameters.MT"),
        ({"run": {"ptj": "1\nlaunch"}}, "not allowed"),
        ({"run": {"nevents": 5}}, "Use 'events'"),
        ({"pythia": {"Tune:pp": "1\ninclude = x"}}, "not allowed"),
        ({"pythia": {"24:onMode": "off"}}, "'branching_fraction'"),
        ({"process": "p p > t t~, t > b e+ ve", "cross_section": "1 pb"}, "'branching_fraction'"),
        ({"decays": ["z > e+ e-"]}, "for new scalars"),
        ({"detector": "doubly-chargd"}, "Did you mean 'doubly-charged'"),
        ({"force": "samesign"}, "Did you mean 'same-sign'"),
        ({"k_factor_from": "b"}, "not a sample with a 'cross_section'"),
        ({"process": None, "lhe": "absent.lhe"}, "there is no file"),
        ({"process": None, "lhe": "x", "parameters": {"MT": 170}}, "cannot change"),
        ({"process": None, "hepmc": "x"}, "'cross_section' is missing"),
    ],
)
def test_mistakes_are_named(definitions, changes, message):
    with pytest.raises(BrikiError, match=message):
        read_definitions(definitions({"a": TOPS | changes}))


def test_sample_names_stay_inside_the_output(definitions):
    with pytest.raises(BrikiError, match="not allowed"):
        read_definitions(definitions({"../a": TOPS}))


def test_counts_may_be_written_as_powers(definitions):
    assert read_definitions(definitions({"a": TOPS | {"events": "2.5e5"}})).samples["a"].events == 250_000


def test_a_process_is_not_counted_twice(definitions):
    hard = TOPS | {"run": {"ptheavy": 200}}
    with pytest.raises(BrikiError, match="count the same events twice"):
        read_definitions(definitions({"all": TOPS, "hard": hard}))
    apart = {"all": TOPS | {"regions": "resolved"}, "hard": hard | {"regions": "boosted"}}
    assert len(read_definitions(definitions(apart)).samples) == 2


def test_a_misspelt_campaign_offers_the_nearest(tmp_path):
    with pytest.raises(BrikiError, match="Did you mean 'ttbar-resonance'"):
        simulate("ttbar-resonnance", tmp_path)


def test_missing_tools_come_with_a_remedy(definitions, tmp_path, monkeypatch):
    with pytest.raises(BrikiError, match=r"tools\.madgraph: .* has no bin/mg5_aMC"):
        simulate(definitions({"a": TOPS}, tools={"madgraph": "."}), tmp_path / "out")
    monkeypatch.setenv("BRIKI_TOOLS", str(tmp_path / "my tools"))
    with pytest.raises(BrikiError, match="Set BRIKI_TOOLS"):
        simulate(definitions({"a": TOPS}), tmp_path / "out")
    monkeypatch.setenv("BRIKI_TOOLS", str(tmp_path / "tools"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BrikiError, match="micromamba: not on the PATH"):
        simulate(definitions({"a": TOPS}), tmp_path / "out")


def test_slices_of_an_event_file_hold_each_event_once(toy_lhe, tmp_path):
    whole = toy_lhe(7)
    zipped = tmp_path / "toy.lhe.gz"
    zipped.write_bytes(gzip.compress(whole.read_bytes()))
    events = []
    for first, count in ((0, 3), (3, 3), (6, 3)):
        lhe.write_events(tmp_path / "part.lhe", *lhe.read_events(zipped, first, count))
        assert lhe.read_header(tmp_path / "part.lhe").cross_section == pytest.approx(12)
        assert lhe.count_events(tmp_path / "part.lhe") == min(count, 7 - first)
        events += (tmp_path / "part.lhe").read_text().removesuffix("</LesHouchesEvents>\n").split("<event>")[1:]
    assert events == whole.read_text().removesuffix("</LesHouchesEvents>\n").split("<event>")[1:]


def test_events_are_told_apart_by_their_new_particles(toy_lhe):
    (event,) = lhe.read_events(toy_lhe(1))[1]
    assert lhe.new_particles(event) == ()
    mixed = event.replace("\n6 1 1 2 501", "\n  9000002  1    1    2  501").replace(
        "-6 1 1 2 0 504", "-9000001 1 1 2 0 0"
    )
    assert lhe.new_particles(mixed) == (-9000001, 9000002)


def test_damaged_event_files_are_refused(toy_lhe, tmp_path):
    text = toy_lhe(7).read_bytes()
    cases = [
        ("a.lhe", text[:-200], "cut off"),
        ("b.lhe", b"hello", "<init>"),
        ("c.gz", gzip.compress(text)[:-9], "read"),
    ]
    for name, content, message in cases:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(BrikiError, match=message):
            lhe.count_events(tmp_path / name)


def test_matching_follows_the_event_file(toy_lhe):
    def settings(header):
        return pythia_settings(Recipe(), lhe.read_header(toy_lhe(1, header=header)), "x.lhe", 1)

    assert {"JetMatching:nJetMax = 1", "JetMatching:qCut = 30.0", "JetMatching:nQmatch = 5"} <= set(settings(MATCHED))
    assert not [line for line in settings("") if "JetMatching" in line]
    with pytest.raises(BrikiError, match="only MLM"):
        settings(MATCHED.replace("1 = ickkw", "3 = ickkw"))


def test_a_failed_program_shows_the_end_of_its_log(tmp_path):
    with pytest.raises(BrikiError, match=r"(?s)Counter stopped with status 3.* 99\n    100$") as caught:
        run_program("Counter", ["sh", "-c", "seq 100; exit 3"], tmp_path, tmp_path / "log", os.environ)
    assert "    50\n" not in str(caught.value)


def test_programs_end_when_briki_is_killed(tmp_path):
    code = (
        "import os, pathlib; from briki.simulation.programs import run_program; here = pathlib.Path();"
        "run_program('x', ['sh', '-c', 'sleep 600 & echo $! > pipe; wait'], here, here / 'log', os.environ)"
    )
    os.mkfifo(tmp_path / "pipe")
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as briki:
        grandchild = psutil.Process(int((tmp_path / "pipe").read_text()))
        briki.kill()
    wait_for(lambda: has_ended(grandchild), "the program to end", 60)
