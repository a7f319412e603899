"""What an output folder holds, in a form that can be compared however it was made."""

import json

import numpy as np
import pyarrow as pa
import pytest
import uproot

from briki.analysis.store import Store


def events_in(folder, name):
    store = Store.open(folder / name, "select")
    return {
        (output, sample): pa.concat_tables(parts).to_pydict() if (parts := list(store.parts(output, sample))) else {}
        for sample, record in store.index.samples.items()
        for output in record.outputs
    }


def assert_same(folder, expected, stores=("events",)):
    """Events are equal bit for bit and in order. Sums may differ by the order of their terms."""
    for name in stores:
        found, wanted = events_in(folder, name), events_in(expected, name)
        assert any(wanted.values())
        assert found.keys() == wanted.keys()
        for key, columns in wanted.items():
            assert found[key].keys() == columns.keys()
            for column, values in columns.items():
                if column.startswith("score"):  # onnxruntime's last bit depends on the size of a batch
                    np.testing.assert_allclose(found[key][column], values, atol=1e-5)
                else:
                    assert found[key][column] == values, (key, column)
    cutflow, wanted = (json.loads((place / "cutflow.json").read_text()) for place in (folder, expected))
    for region, samples in wanted.items():
        for sample, rows in samples.items():
            for row, other in zip(rows, cutflow[region][sample], strict=True):
                assert other == row | {key: pytest.approx(row[key], rel=1e-10) for key in ("yield", "error")}
    with uproot.open(folder / "histograms.root") as found, uproot.open(expected / "histograms.root") as wanted:
        names = [name for name in wanted.keys(filter_classname="TH1D") if "score_" not in name]
        for name in names[:: max(1, len(names) // 10)]:
            np.testing.assert_allclose(found[name].values(flow=True), wanted[name].values(flow=True), rtol=1e-10)
