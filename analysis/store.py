"""A folder of Parquet parts with an index: the format of both `events/` and `scores/`.

Reading one needs neither the card nor the ROOT files.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from briki.analysis.names import safe_name
from briki.atomic import replacing
from briki.errors import BrikiError, OutOfDateError, nearest
from briki.processors.features import BINS

STORE_FORMAT = 1
INDEX = "index.json"
HISTOGRAMS = "_histograms.npy"  # Parquet readers pass over names that start with _
PIECES = "_pieces"

WeightSums = tuple[int, float, float]


class FileRecord(BaseModel, frozen=True):
    """A file that was read. `name` is relative to the card, and `stamp` changes when the file does."""

    name: str
    bytes: int
    stamp: str
    uuid: str
    entries: int


class LeftOut(BaseModel, frozen=True):
    """A file that could not be read, and so counts nowhere."""

    file: str
    reason: str


class OutputRecord(BaseModel, frozen=True):
    """A sample's events in one region or for one network: their columns, cutflow and parts, in order."""

    columns: dict[str, Any]
    cutflow: dict[str, WeightSums]
    parts: list[str]


class SampleRecord(BaseModel, frozen=True):
    """A sample: the card's `patterns`, the files they gave, and the count, Σw and Σw² of all their events."""

    patterns: tuple[str, ...]
    files: list[FileRecord]
    left_out: list[LeftOut] = []
    total: WeightSums
    expected_events: float
    outputs: dict[str, OutputRecord]
    variations: dict[str, dict[str, Any]] = {}
    varied_totals: dict[str, float] = {}

    @property
    def scale(self) -> float:
        """The factor from an unscaled weight to a yield."""
        return self.expected_events / self.total[1]


class Index(BaseModel, frozen=True):
    """What a store holds and what it was made from. `networks` has the hash of each that scored."""

    format: int = STORE_FORMAT
    briki: str
    search: str
    definitions: dict[str, Any]
    networks: dict[str, str] = {}
    samples: dict[str, SampleRecord]


def part_folder(root: Path, output: str, sample: str) -> Path:
    """Where a sample's parts for one region or network lie."""
    return root / safe_name(output) / safe_name(sample)


def work_folder(root: Path) -> Path:
    """Where finished tasks wait until the store at `root` is made."""
    return root.with_name(f".{root.name}.work")


def part_identity(name: str) -> str:
    """What stays of a part's name when the files before it change. Parts with one identity are equal."""
    return name.rpartition("-")[2].removesuffix(".parquet")


def read_part(path: Path, columns: Sequence[str] | None = None, content: bytes | None = None) -> pa.Table:
    """Columns of the part at `path`, or of its `content`, with their checksums verified."""
    try:
        source = pa.OSFile(str(path)) if content is None else pa.BufferReader(content)
        with pq.ParquetFile(source, page_checksum_verification=True) as file:
            return file.read(columns and list(dict.fromkeys(columns)), use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise BrikiError(f"{path}: is missing or damaged. Restore it, or run the stage that wrote it again.") from error


def require_replaceable(root: Path) -> None:
    """Stop if `root` holds something that is not a store, since writing a store replaces all of it."""
    if root.exists() and not (root.is_dir() and not any(root.iterdir())):
        try:
            ours = {"format", "briki"} <= set(json.loads((root / INDEX).read_bytes()))
        except (OSError, ValueError, TypeError):
            ours = False
        if not ours:
            raise BrikiError(
                f"{root}: is in the way, and is not briki's or is damaged. Move it, or choose another output folder."
            )


@dataclass(frozen=True)
class Store:
    """An open store."""

    root: Path
    index: Index

    @classmethod
    def open(cls, root: Path, stage: str) -> "Store":
        """Open the store that `briki <stage>` wrote at `root`."""
        try:
            content = json.loads((root / INDEX).read_bytes())
            if content["format"] > STORE_FORMAT:
                raise BrikiError(f"{root}: was written by a newer briki (format {content['format']}). Upgrade briki.")
            return cls(root, Index.model_validate(content))
        except FileNotFoundError:
            raise OutOfDateError(
                f"{root}: holds no results. Run 'briki {stage}' with this output folder first."
            ) from None
        except (ValueError, KeyError, TypeError):
            raise BrikiError(f"{root / INDEX}: is damaged. Remove {root} and run 'briki {stage}' again.") from None

    def write_index(self) -> None:
        """Write the index, atomically."""
        with replacing(self.root / INDEX) as draft:
            draft.write_text(self.index.model_dump_json(indent=1), "utf-8")

    def renormalise_on_disk(self) -> None:
        """Give the stored samples this view's yields, so that they are right when read without the card."""
        stored = Store.open(self.root, "select").index
        samples = stored.samples | {
            name: stored.samples[name].model_copy(update={"expected_events": record.expected_events})
            for name, record in self.index.samples.items()
        }
        if samples != stored.samples:
            Store(self.root, stored.model_copy(update={"samples": samples})).write_index()

    def record(self, output: str, sample: str) -> OutputRecord:
        """What is stored of a sample in one region or for one network."""
        samples = self.index.samples
        if sample not in samples:
            raise BrikiError(f"{self.root}: has no sample {sample!r}. {nearest(sample, samples)}")
        if output not in samples[sample].outputs:
            raise BrikiError(f"{self.root}: has no {output!r} for {sample}. {nearest(output, samples[sample].outputs)}")
        return samples[sample].outputs[output]

    def parts(self, output: str, sample: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Each part in turn, so in file and entry order."""
        for name in self.record(output, sample).parts:
            yield read_part(part_folder(self.root, output, sample) / name, columns)

    def column(self, output: str, sample: str, name: str, dtype: Any) -> np.ndarray:
        """One column of all parts."""
        return np.concatenate(
            [np.empty(0, dtype), *(part[name].to_numpy() for part in self.parts(output, sample, [name]))]
        )

    def histograms(self, output: str, sample: str) -> dict[str, np.ndarray]:
        """The unscaled Σw and Σw² by bin of each feature, then of each histogram that the search declares."""
        path = part_folder(self.root, output, sample) / HISTOGRAMS
        columns = self.record(output, sample).columns
        bins = dict.fromkeys(columns["features"], BINS)
        bins |= {name: declared["bins"] for name, declared in columns.get("histograms", {}).items()}
        ends = np.cumsum([count + 2 for count in bins.values()])
        try:
            sums = np.load(path, allow_pickle=False).reshape(ends[-1], 2) if bins else np.empty((0, 2))
            return dict(zip(bins, np.split(sums, ends), strict=False))
        except (OSError, ValueError, EOFError) as error:
            raise BrikiError(f"{path}: is missing or damaged. Restore it, or run 'briki select' again.") from error
