import re
from pathlib import Path

import pytest

import briki
from briki.analysis.inputs import find_files
from briki.units import femtobarns, inverse_femtobarns

CARD = """\
search: doubly-charged
luminosity: 3000 /fb
samples:
  four-tops:
    files: tttt/*.root
    cross_section: 11.7 fb
  spp:
    files: [a.root, b.root]
    cross_section: 4.96 fb
    branching_fraction: 0.042
    signal: {mass: 400}
objects:
  b_tag: stored
"""


def load(folder, text, encoding="utf-8"):
    (folder / "card.yaml").write_bytes(text.encode(encoding))
    return briki.load_card(folder / "card.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "3 ab^-1",
        "3 ab⁻¹",
        "3/ab",
        "3000 fb-1",
        "3e3 /fb",
        "3000 ifb",
        "3\u00a0ab^{-1}",
        "3e6 pb−1",
        "3 1/ab",
        "3×10³ fb⁻¹",
        "3 ab–1",
    ],
)
def test_luminosities(text):
    assert inverse_femtobarns(text) == pytest.approx(3000)


@pytest.mark.parametrize(
    "text",
    [
        "11.7 fb",
        "1.17e-2 pb",
        "11.7fb",
        "11700 ab",
        ".0117 pb",
        "1.17 x 10^-2 pb",
        "1.17×10⁻² pb",
        r"1.17\times10^{4} ab",
    ],
)
def test_cross_sections(text):
    assert femtobarns(text) == pytest.approx(11.7)


@pytest.mark.parametrize(("newline", "encoding"), [("\r\n", "utf-8"), ("\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_cards_as_editors_save_them(newline, encoding, tmp_path):
    assert load(tmp_path, CARD.replace("\n", newline), encoding) == load(tmp_path, CARD)


@pytest.mark.parametrize("text", ["4.2%", "4.2 %", "21/500", "2 * 0.1 × 0.21", "4.2e-2"])
def test_shares(text, tmp_path):
    assert load(tmp_path, CARD.replace("0.042", text)).samples["spp"].branching_fraction == 0.042


def test_a_raised_digit_is_a_power():
    assert femtobarns("10³ fb") == 1000
    with pytest.raises(ValueError, match="does not fit"):
        femtobarns("2³ fb")


def test_a_card_pasted_from_a_web_page(tmp_path):
    assert load(tmp_path, CARD.replace(" ", "\u00a0").replace("\n", "\u00a0\n")) == load(tmp_path, CARD)


def test_paths_with_spaces_accents_and_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    paths = [tmp_path / "home/mes données/tt [1].root", tmp_path / "été 2024/a b.root"]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.touch()
    card = load(
        tmp_path, CARD.replace("tttt/*.root", "~/mes données/*.root").replace("a.root, b.root", "été 2024/a b.root")
    )
    assert [Path(file.path).resolve() for name in card.samples for file in find_files(card, name)] == paths


def test_every_empty_value_is_named_at_once(tmp_path):
    with pytest.raises(briki.BrikiError, match=r"line 2: luminosity: has no value. Fill it in, and lines 6, 9 too"):
        load(tmp_path, re.sub(r"[\d.]+ /?fb", "", CARD))


@pytest.mark.parametrize("name", ["400", "no", "1e3", "null", "t t̄ + V"])
def test_a_samples_name_is_text(name, tmp_path):
    assert list(load(tmp_path, CARD.replace("spp:", f"{name}:")).samples) == ["four-tops", name]


def test_defaults_are_the_papers_and_can_be_changed_in_part(tmp_path):
    card = load(tmp_path, CARD.replace("  b_tag: stored", "  # b_tag: stored"))
    assert card.setup.objects.in_effect()["b_tag"] == {"b": 0.8, "c": 0.2, "other": 0.01}
    assert card.networks["cnn-kinematics"].settings.architecture == "cnn"
    card = load(tmp_path, CARD + "  jets: {pt: 30 GeV}\nnetworks:\n  narrow: {head_layers: [8]}\n")
    assert dict(card.setup.objects.jets) == {"pt": 30, "eta": 2.5}
    assert [(name, n.settings.features, n.settings.head_layers) for name, n in card.networks.items()] == [
        ("narrow", "kinematics", (8,))
    ]


def test_equal_signals_add_and_anchors_work(tmp_path):
    more = "  b: &b {files: c, cross_section: 1 fb, signal: {mass: 0.4 TeV}}\n"
    more += "  c: {<<: *b, signal: {mass: 500.0}}\nobjects:"
    hypotheses = load(tmp_path, CARD.replace("objects:", more)).hypotheses("same-sign")
    assert hypotheses == [({"mass": 400}, ["spp", "b"]), ({"mass": 500}, ["c"])]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3000 /fb", "3000", "line 2: luminosity: '3000' has no unit"),
        ("3000 /fb", "3000 fb", "line 2: luminosity: .* does not fit"),
        ("11.7 fb", "11.7", "line 6: samples.four-tops.cross_section: .*no unit"),
        ("11.7 fb", "11,7 fb", "line 6: .*comma"),
        ("11.7 fb", "-1 fb", "line 6: .*greater than 0"),
        ("11.7 fb", "", "line 6: .*has no value"),
        ("0.042", "0,042", "line 10: .*decimal point"),
        ("0.042", "4.2", "line 10: .*less than or equal to 1"),
        ("0.042", "nan", "line 10: .*finite"),
        ("{mass: 400}", "{mass: 400,5}", "line 11: samples.spp.signal.mass: .*'400,5'.*decimal point"),
        ("b_tag: stored", "b_tag: {b: 0,8, c: 0,8}", "line 13: objects.b_tag.b: .*decimal point"),
        ("11.7 fb", "11.7 +- 0.2 fb", "line 6: .*the value alone"),
        ("3000 /fb", "3 000 /fb", "line 2: luminosity"),
        ("luminosity: ", "luminosity:", "line 2: .*no space after it"),
        ("cross_section: 4.96", "cross_section = 4.96", "line 9: .*= for a colon"),
        ("search", "```yaml\nsearch", "line 1: .*not part of a card"),
        (" {mass: 400}", "", "line 11: samples.spp.signal: has no value"),
        ("{mass: 400}", "true", "line 11: samples.spp.signal: should be a mapping"),
        ("luminosity", "lumi", "line 2: lumi: unknown key"),
        ("branching_fraction", "branching_ratio", "line 10: .*Did you mean 'branching_fraction'"),
        ("    cross_section: 11.7 fb\n", "", "line 4: samples.four-tops.cross_section: this key is missing"),
        ("spp:", "four-tops:", "line 7: samples.four-tops: this key appears twice"),
        ("spp:", "Four-Tops:", "line 7: .*only in case"),
        ("b_tag: stored", "btag: stored", "line 13: objects.btag: .*Did you mean 'b_tag'"),
        ("b_tag: stored", "b_tag: wieghted", "line 13: objects.b_tag.*Did you mean 'weighted'"),
        ("b_tag: stored", "b_tag: {b: 80}", "line 13: objects.b_tag.b: .*less than or equal to 1"),
        ("b_tag: stored", "collections: {Jets: X}", "line 13: .*Did you mean 'Jet'"),
        ("doubly-charged", "doubly_charged", "line 1: search: .*Did you mean 'doubly-charged'"),
        ("doubly-charged", "mine.py:Mine", "line 1: search: cannot read .*mine.py"),
        ("objects:", "regions: [samesign]\nobjects:", "line 12: regions: .*Did you mean 'same-sign'"),
        ("objects:", "cuts: {ht: 1}\nobjects:", "line 12: cuts.ht: unknown key"),
        ("objects:", "networks: {n: {features: kinematic}}\nobjects:", "networks.n.features: .*'kinematics'"),
        (
            "objects:",
            "networks: {n: {file: n.onnx, epochs: 3}}\nobjects:",
            "networks.n.epochs: has no effect",
        ),
        ("tttt/*.root", "*.root", "line 5: not valid YAML.*quotes"),
        ("  b_tag", "\tb_tag", "line 13: not valid YAML.*tab"),
        ("{mass: 400}", "{mass:400}", "line 11: .*a colon and a space"),
        ("a.root,", "a," * 600_000, "over the limit of 500000 values"),
        (CARD, "", "holds no settings"),
        (CARD, "a: &a [*a]", "without end"),
        (CARD, "#" * 5_000_000, "over the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_with_its_line(old, new, message, tmp_path):
    with pytest.raises(briki.BrikiError, match=f"card.yaml.*{message}"):
        load(tmp_path, CARD.replace(old, new))
