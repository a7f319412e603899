"""A piece: the result for some entries of some files, as files that a later run can take up.

`NAME.piece` is msgpack behind a CRC-32. `NAME.0.parquet`, `NAME.1.parquet`, ... hold the events of its outputs.
"""

import secrets
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deflate import crc32

from briki.processors.tally import Output, Tally

PIECE_FORMAT = 1
SUFFIX = ".piece"


class Covered(NamedTuple):
    """The entries from `start` to `stop` of the file with this `identity` and `uuid`, which has `entries` in all."""

    identity: str
    uuid: str
    entries: int
    start: int
    stop: int


class Part(NamedTuple):
    """The name and CRC-32 of an output's Parquet file."""

    file: str
    checksum: int


@dataclass(frozen=True)
class Piece:
    """`key` stands for all that decided the result, apart from the files. Outputs without events have no part."""

    name: str
    key: str
    covered: list[Covered]
    parts: dict[str, Part]


def _required(field: pa.Field) -> pa.Field:
    """A field that has no missing values, which spares Parquet a third of its work."""
    is_list = pa.types.is_large_list(field.type)
    return pa.field(field.name, pa.large_list(_required(field.type.value_field)) if is_list else field.type, False)


def encode(table: pa.Table) -> bytes:
    """A table as a Parquet file with checksums. Floating-point columns hardly compress, so none is tried."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.cast(pa.schema(map(_required, table.schema))),
        sink,
        compression="none",
        use_dictionary=["file"],
        write_statistics=False,
        write_page_checksum=True,
    )
    return sink.getvalue().to_pybytes()


def _plain(value: Any) -> Any:
    if isinstance(value, Tally | Output):
        return {part.name: getattr(value, part.name) for part in fields(value)}
    if isinstance(value, np.generic):
        return value.item()
    return msgpack.ExtType(0, msgpack.packb([value.dtype.str, value.shape, value.tobytes()]))


def _array(_: int, content: bytes) -> np.ndarray:
    dtype, shape, data = msgpack.unpackb(content)
    return np.frombuffer(data, dtype).reshape(shape)


def files_of(key: str, covered: Sequence[Covered], tally: Tally) -> dict[str, bytes]:
    """A new piece's files. The last is its record, which marks it as finished."""
    name, files, parts = secrets.token_hex(8), {}, {}
    for number, (output, content) in enumerate(tally.outputs.items()):
        if len(table := pa.concat_tables(content.tables)):
            file = f"{name}.{number}.parquet"
            files[file] = encode(table.unify_dictionaries())
            parts[output] = Part(file, crc32(files[file]))
    sums = replace(tally, files={}, outputs={key: replace(output, tables=[]) for key, output in tally.outputs.items()})
    packed = zlib.compress(msgpack.packb(sums, default=_plain), 1)
    record = msgpack.packb([PIECE_FORMAT, name, key, covered, parts, packed])
    return files | {name + SUFFIX: crc32(record).to_bytes(4) + record}


def _unpacked(record: bytes) -> list[Any]:
    if len(record) < 5 or crc32(record[4:]).to_bytes(4) != record[:4]:
        raise ValueError("its checksum is wrong")
    version, *content = msgpack.unpackb(record[4:])
    if version != PIECE_FORMAT:
        raise ValueError("it has another format")
    return content


def read_piece(record: bytes) -> Piece:
    """What a record covers. A damaged one raises ValueError."""
    name, key, covered, parts, _ = _unpacked(record)
    return Piece(name, key, [Covered(*span) for span in covered], {key: Part(*part) for key, part in parts.items()})


def read_tally(record: bytes) -> Tally:
    """A record's sums, without tables or files."""
    sums = msgpack.unpackb(zlib.decompress(_unpacked(record)[-1]), ext_hook=_array)
    return Tally(**sums | {"outputs": {name: Output(**output) for name, output in sums["outputs"].items()}})
