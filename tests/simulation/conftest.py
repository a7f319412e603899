import numpy as np
import pytest
import vector
import yaml

TOP_MASS = 173.0


@pytest.fixture
def definitions(tmp_path):
    """Write a definitions file with these samples, and return its path."""

    def write(samples, **top):
        defaults = {"energy": "14 TeV", "detector": "doubly-charged"}
        content = {"search": "doubly-charged", "luminosity": "3000 /fb", "defaults": defaults, "samples": samples}
        path = tmp_path / "samples.yaml"
        path.write_text(yaml.safe_dump(content | top, sort_keys=False))
        return path

    return write


@pytest.fixture
def toy_lhe(tmp_path):
    """Write a Les Houches file of gg → two back-to-back top pairs, with a cross section of 12 fb."""

    def write(events, name="toy.lhe", header=""):
        random = np.random.default_rng(1)
        lines = ['<LesHouchesEvents version="3.0">', f"<header>\n{header}\n</header>", "<init>"]
        lines += ["2212 2212 7000 7000 0 0 247000 247000 -4 1", "0.012 0.0001 0.012 1", "</init>"]
        for _ in range(events):
            a, b = (vector.obj(px=x, py=y, pz=z, mass=TOP_MASS) for x, y, z in random.normal(0, 150, (2, 3)))
            beam = a.E + b.E
            lines += ["<event>", "6 1 0.012 300 0.0075 0.1"]
            lines += [f"21 -1 0 0 501 502 0 0 {beam} {beam} 0 0 9", f"21 -1 0 0 503 504 0 0 {-beam} {beam} 0 0 9"]
            tops = [(6, "501 0", a, 1), (-6, "0 502", a, -1), (6, "503 0", b, 1), (-6, "0 504", b, -1)]
            for kind, colour, p, sign in tops:
                lines.append(f"{kind} 1 1 2 {colour} {sign * p.px} {sign * p.py} {sign * p.pz} {p.E} {TOP_MASS} 0 9")
            lines.append("</event>")
        (tmp_path / name).write_text("\n".join([*lines, "</LesHouchesEvents>", ""]))
        return tmp_path / name

    return write
