"""`briki init`, and the schema that it writes."""

import json
import re
import shutil

import jsonschema
import pytest
import yaml

import briki
from briki.analysis.decay_chains import chain_branching
from briki.analysis.init import init
from briki.analysis.inputs import find_files
from briki.analysis.schema import schema
from briki.simulation.programs import run_program
from briki.simulation.tools import prepare_tools
from samples import DATA, FOUR_TOPS, SIGNAL

SMALL = DATA / "zlib.root"
MATCHED = "#  Matched Integrated weight (pb)  :  "
TABLES = """
DECAY  6   1.491257e+00
#  BR             NDA  ID1    ID2   ...
   1.000000e+00   2    24  5 # 1.491257
DECAY  23   2.441755e+00
   1.5e-01   2    5  -5 # 0.37
   3.0e-02   2    -11  11 # 0.08
   4.0e-02   2    -13  13 # 0.08
DECAY  24   2.047910e+00
   1.0e-01   2    12  -11 # 0.23
   1.2e-01   2    14  -13 # 0.23
DECAY  25 6.382339e-03 # WH
Block QNUMBERS 9000006  # s++
        1 6  # 3 times electric charge
        4 1  # Particle/Antiparticle distinction (0=own anti)
DECAY  9000006   1.0
   4.0e-01   2    24  24 # 0.4
"""


def run(folder, name, integrated=None, process="p p > t t~", tag="tag_1", mass=173, more="", files=True, **settings):
    """A run's folder, as MadGraph 3.5 leaves it."""
    folder = folder / "Events" / name
    folder.mkdir(parents=True, exist_ok=True)
    card = {"run_tag": tag, "nevents": 100, "iseed": 0, "ickkw": 0, "ktdurham": -1.0} | settings
    (folder / f"{name}_{tag}_banner.txt").write_text(
        f"<MG5ProcCard>\n<![CDATA[\ndefine l+ = e+ mu+\ngenerate u u > u u\ngenerate {process}\noutput x\n]]>\n"
        "</MG5ProcCard>\n<MGRunCard>\n"
        + "".join(f"  {value}\t= {key} ! words\n" for key, value in card.items())
        + f"</MGRunCard>\n<slha>\nBlock mass\n    6 {mass:e} # MT \n</slha>\n"
        + f"<MGGenerationInfo>\n#  Integrated weight (pb)  :       {integrated}\n" * bool(integrated)
        + (more if more.startswith("#") else "</MGGenerationInfo>\n" + more)
    )
    if files:
        shutil.copy(SMALL, folder / f"{tag}_delphes_events.root")
    return folder


def samples_of(*folders, output):
    return yaml.safe_load(init(folders, output).card.read_text())["samples"]


def rates(samples):
    return {name: (s["cross_section"], s.get("branching_fraction", 1)) for name, s in samples.items()}


def test_a_new_user_gets_from_a_folder_to_a_limit(tmp_path):
    for name, source in (("four tops/été_1.root", FOUR_TOPS), ("400.root", SIGNAL)):
        (tmp_path / "my data" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, tmp_path / "my data" / name)
    started = init(tmp_path / "my data", tmp_path)
    assert sorted(started.samples) == ["400", "four tops"]
    with pytest.raises(briki.BrikiError, match=r"line 6: luminosity: has no value. Fill it in, and lines \d+, \d+ too"):
        briki.load_card(started.card)
    text = started.card.read_text().replace("luminosity:", "luminosity: 139/fb").replace("section:", "section: 9 fb")
    started.card.write_text(text.replace("# signal: {model: 400}", "signal: {model: 400}"))
    assert briki.run(started.card, tmp_path / "results").limits[0].cls.limit_fb > 0


@pytest.mark.parametrize("search", ["my_search.py:MySearch", "doubly-charged", "ttbar-resonance"])
def test_the_comments_are_valid_and_the_schema_agrees(search, tmp_path):
    card = init(output=tmp_path / "a.yaml", search=search).card
    text = card.read_text().replace("luminosity:  #", "luminosity: 1/ab #").replace("section:", "section: 9 fb")
    card.write_text(text.replace("files:", "files: a.root"))
    before = briki.load_card(card)
    card.write_text(re.sub(r"(?m)^# (  |[a-z]+:)", r"\1", card.read_text()))
    after = briki.load_card(card)
    assert (after.setup.object_settings, after.setup.cut_settings) == (
        before.setup.object_settings,
        before.setup.cut_settings,
    )
    assert len(after.systematics) == 2
    written = json.loads((tmp_path / re.search(r"\$schema=(.*)", text)[1]).read_text())
    assert written == schema(card)
    jsonschema.Draft202012Validator.check_schema(written)
    jsonschema.validate(yaml.safe_load(card.read_text()), written)


def test_nothing_is_overwritten(tmp_path):
    first = init(output=tmp_path)
    with (tmp_path / "my_search.py").open("a") as stream:
        stream.write("# mine\n")
    before = {path: path.read_bytes() for path in first.written}
    with pytest.raises(briki.BrikiError, match="will not be overwritten"):
        init(output=tmp_path)
    assert init(output=tmp_path / "other.yaml").written == [tmp_path / "other.schema.json", tmp_path / "other.yaml"]
    assert init(output=tmp_path / "card.yml", search="doubly-charged").written[0].name == "card-2.schema.json"
    assert before == {path: path.read_bytes() for path in first.written}
    for folder, message in ((tmp_path / "absent", "does not exist"), (tmp_path, "holds no Delphes file")):
        with pytest.raises(briki.BrikiError, match=message):
            init(folder, tmp_path / "new" / "card.yaml")
    assert not (tmp_path / "new").exists()


def test_files_are_grouped_by_job_and_not_by_mass(tmp_path):
    expected = {
        "tt": ["tt_1.root", "tt_2.root", "tt_10.root"],
        "tt_w": ["tt_w.root"],
        "zp_400": ["zp_400_1.root", "zp_400_2.root"],
        "zp_500": ["zp_500_1.root"],
        "rho_m1": ["rho_m1.root"],
        "rho_m2": ["rho_m2.root"],
        "w [jets]": ["w [jets]/job7/out.root", "w [jets]/job91/out.root"],
        "no": ["no/000000000.root", "no/000010000.root"],
    }
    for name in (name for names in expected.values() for name in names):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(SMALL)
    (tmp_path / "notes.root").write_text("not ROOT")
    started = init(tmp_path, tmp_path)
    assert ["notes.root: is not a ROOT file" in note for note in started.notes] == [True]
    text = started.card.read_text().replace("luminosity:  #", "luminosity: 1/ab #").replace("section:", "section: 9 fb")
    started.card.write_text(text)
    card = briki.load_card(started.card)
    found = {name: sorted(file.name for file in find_files(card, name)) for name in card.samples}
    assert found == {name: sorted(names) for name, names in expected.items()}


def test_repeated_runs_are_one_sample_and_a_scan_is_several(tmp_path):
    run(tmp_path / "tt", "run_01", 500, nevents=100, iseed=1)
    run(tmp_path / "tt", "run_02", 504, nevents=300, iseed=2)
    run(tmp_path / "tt", "run_03", 400, mass=180)
    run(tmp_path / "tt", "run_03", 400, mass=180, tag="tag_2")
    run(tmp_path / "tt", "run_04", 300, mass=190, files=False)
    samples = samples_of(tmp_path / "tt", output=tmp_path)
    assert rates(samples) == {"tt-mt-173": ("503 pb", 1), "tt-mt-180": ("400 pb", 1)}
    assert len(samples["tt-mt-173"]["files"]) == 2
    assert samples["tt-mt-180"]["files"] == "tt/Events/run_03/tag_2_delphes_events.root"
    assert "# signal: {mt: 180}" in (tmp_path / "card.yaml").read_text()


def test_matching(tmp_path):
    def pythia(matched, line):
        return f"{MATCHED}{matched}\n</MGGenerationInfo>\n<MGPythiaCard>\n{line}\n</MGPythiaCard>"

    table = (
        "Merging scale       Cross-section [pb]\n30                  3.100000e+04\n45                  2.900000e+04\n"
    )
    cut = "JetMatching:qCut         = 4.5000000000e+01"
    run(tmp_path / "banner", "run_01", 37000, ickkw=1, more=pythia(28000.0, cut))
    run(tmp_path / "unshowered", "run_01", 37000, ickkw=1)
    run(tmp_path / "no-table", "run_01", 37000, ickkw=1, more=pythia(-1, cut))
    for folder in (
        run(tmp_path / "table", "run_01", 37000, ickkw=1, more=pythia(-1, cut)),
        run(
            tmp_path / "ckkw",
            "run_01",
            37000,
            ktdurham=30.0,
            more="<MGPythiaCard>\nMerging:TMS = 30.0\n</MGPythiaCard>",
        ),
    ):
        (folder / "tag_1_merged_xsecs.txt").write_text(table)
    assert {name: size for name, (size, _) in rates(samples_of(tmp_path, output=tmp_path)).items()} == {
        "banner": "28000 pb",
        "ckkw": "31000 pb",
        "no-table": None,
        "table": "29000 pb",
        "unshowered": None,
    }


def test_forced_decays(tmp_path):
    madspin = "<madspin>\ndecay t > w+ b\n</madspin>\n"
    madspin += "<init>\n2212 2212 6500 6500 0 0 1 1 -4 2\n 40 1 50 1\n 10 1 50 2\n</init>"
    run(tmp_path / "spin", "run_01", 500, files=False)
    run(tmp_path / "spin", "run_01_decayed_1", 50, more=madspin)
    run(tmp_path / "no-spin", "named", 500, more=madspin)  # with `spinmode none`, only <init> is scaled
    run(tmp_path / "orphan", "run_01_decayed_1", 50, more=madspin)
    run(tmp_path / "matched", "run_01", 500, ickkw=1, files=False)
    matched = f"{MATCHED}30\n</MGGenerationInfo>\n{madspin}"
    run(tmp_path / "matched", "run_01_decayed_1", 50, ickkw=1, more=matched)
    run(tmp_path / "chain", "run_01", 55, process="p p > t t~, t > b l+ ve")
    run(tmp_path / "pythia", "run_01", 500, more="<MGPythiaCard>\n24:onMode = off\n24:onIfAny = 11\n</MGPythiaCard>")
    (run(tmp_path / "nlo", "run_01") / "summary.txt").write_text("      Total cross section: 6.741e+02 +- 3.0e+00 pb\n")
    assert rates(samples_of(tmp_path, output=tmp_path)) == {
        "chain": ("55 pb", 1),
        "matched": ("300 pb", 0.1),
        "nlo": ("674.1 pb", 1),
        "no-spin": ("500 pb", 0.1),
        "orphan": ("50 pb", 1),
        "pythia": ("500 pb", None),
        "spin": ("500 pb", 0.1),
    }
    assert (tmp_path / "card.yaml").read_text().count("# The cross section includes") == 2


@pytest.mark.parametrize(
    ("process", "expected"),
    [
        ("p p > t t~, (t > w+ b, w+ > l+ vl), (t~ > w- b~, w- > e- ve~)", 0.22 * 0.1),
        ("p p > z z QED=2 @1, z > l+ l-", 0.07**2),
        ("p p > z z, z > e+ e-, z > b b~", 2 * 0.03 * 0.15),
        ("p p > z z, z > e+ e-, z > e+ e-", 0.03**2),
        ("p p > s++ s--, (s++ > w+ w+, w+ > e+ ve), s-- > w- w-", 0.4**2 * 0.1**2),
        ("p p > z h, z > e+ e-, h > b b~", None),
        ("p p > t t~, t > b e+ ve", None),
        ("p p > z, z > e+ e- / h", None),
    ],
)
def test_the_branching_fraction_of_a_chain(process, expected):
    definitions = ["define p = g u u~", "define l+ = e+ mu+", "define l- = e- mu-", "define vl = ve vm vt"]
    assert chain_branching(process, definitions, TABLES) == pytest.approx(expected)


@pytest.mark.generators
def test_cross_sections_from_a_real_madgraph(tmp_path):
    """With its branching fraction kept apart, a decayed sample has the cross section of the plain one."""
    tools, launch = prepare_tools(None, None, None), ["done", "set nevents 200", "set use_syst False", "set wz auto"]
    script = ["set auto_update 0 --no_save", "set run_mode 0 --no_save", "set automatic_html_opening False --no_save"]
    script += ["generate u u~ > z z, z > e+ e-, z > b b~", "output chain -nojpeg", "launch", *launch, "done"]
    script += ["generate u u~ > z z", "output spin -nojpeg", "launch", "madspin=ON", *launch]
    script += ["set spinmode none", "decay z > e+ e-", "done"]
    (tmp_path / "script").write_text("\n".join([*script, ""]))
    run_program("MadGraph", [tools.madgraph / "bin/mg5_aMC", "script"], tmp_path, tmp_path / "log", tools.environment())
    plain = float(re.findall(r"Cross-section : +(\S+)", (tmp_path / "log").read_text())[1])
    found = {
        name: (float(size[:-3]), share) for name, (size, share) in rates(samples_of(tmp_path, output=tmp_path)).items()
    }
    assert found["spin"] == (pytest.approx(plain, rel=1e-3), pytest.approx(0.0344**2, rel=0.03))
    # The chain lacks the 4% beyond MadGraph's window on the two masses.
    assert found["chain"] == (pytest.approx(0.96 * plain, rel=0.03), pytest.approx(2 * 0.0344 * 0.151, rel=0.02))


BASE = "search: doubly-charged\nluminosity: 3 ab⁻¹\nsamples:\n  400: {files: 7, cross_section: 1e3 fb%s}\n%s"


@pytest.mark.parametrize(
    ("sample", "rest", "valid"),
    [
        (", k_factor: 1e0, signal: {mass: 0.4 TeV}, regions: same-sign", "objects:\ncuts:\nlimits:", True),
        ("", "objects: {b_tag: 1, isolation: stored, jets: {pt: 30 GeV}, fat_jets: {eta: 2}}", True),
        ("", "objects: {b_tag: {c: 1/6}, top_tag: substructure, collections: {Jet: JetPUPPI}}", True),
        ("", "networks: none\nlimits: {methods: cls, background_error: 10%, baseline: none}", True),
        (", signal: {m: 1}", "networks: {cnn: , a: {scan: paper, channels: charged, repeats: '2'}}", True),
        ("", "systematics: {a: {normalisation: 2%, samples: 400}, b: {tag_rates: {b: 5%}}}", True),
        (", branching_ratio: 0.1", "", False),
        (", k_factor: -1", "", False),
        (", k_factor: high", "", False),
        ("", "objects: {b_tag: wieghted}", False),
        ("", "objects: {jets: {pT: 30}}", False),
        ("", "cuts: {ht: 1}", False),
        ("", "networks: {cnn: {epoch: 1}}", False),
        ("", "limits: {binning: even}", False),
        ("", "luminosity: 3000", False),
    ],
)
def test_the_schema_accepts_what_briki_accepts(sample, rest, valid, tmp_path):
    text = BASE % (sample, rest)
    (card := tmp_path / "card.yaml").write_text(text.replace("luminosity: 3 ab⁻¹\n", "") if "lumi" in rest else text)
    content = json.loads(json.dumps(yaml.safe_load(card.read_text())))
    assert jsonschema.Draft202012Validator(schema(card)).is_valid(content) == valid
    if valid:
        briki.load_card(card)
    else:
        with pytest.raises(briki.BrikiError):
            briki.load_card(card)
