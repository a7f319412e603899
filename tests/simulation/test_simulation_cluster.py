import subprocess

import pytest
import uproot

import briki
from briki.errors import LeftToJobsError

pytestmark = pytest.mark.generators


def test_a_job_that_cannot_see_the_output_gives_the_same_events(definitions, toy_lhe, tmp_path):
    path, output = definitions({"toy": {"lhe": str(toy_lhe(10))}}), tmp_path / "out"
    briki.simulate(path, tmp_path / "local", workers=1)
    with pytest.raises(LeftToJobsError):
        briki.simulate(path, output, cluster="htcondor-submit-file")
    (output / "samples/.token").unlink()
    subprocess.run(["./job.sh", "0"], cwd=output / "jobs-samples", check=True)
    assert not list(output.rglob("*.root"))
    assert briki.simulate(path, output, cluster="htcondor-submit-file").exists()
    here, there = (uproot.open(next(folder.rglob("*.root")))["Delphes"] for folder in (tmp_path / "local", output))
    assert there["Jet.PT"].array().to_list() == here["Jet.PT"].array().to_list()
