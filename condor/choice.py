"""What `--cluster` names: an address, a kind of cluster or a class, perhaps with settings from a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import PositiveInt

from briki.document import Document
from briki.errors import BrikiError, nearest

Cluster = str | Path | Mapping[str, Any]

JOBS, SUBMIT_FILE = "htcondor-jobs", "htcondor-submit-file"
ALIASES = {"htcondor": "dask_jobqueue.HTCondorCluster", "coffea-casa": "tls://localhost:8786"}
DEFAULT_WORKERS = 50


@dataclass(frozen=True)
class Choice:
    """An address, a class's dotted name, `JOBS` or `SUBMIT_FILE`; the most workers; and keyword arguments."""

    kind: str
    workers: int | None
    options: dict[str, Any]

    @property
    def is_address(self) -> bool:
        """Whether the cluster is already running."""
        return "://" in self.kind


def _from_file(path: Path) -> dict[str, Any]:
    document = Document(path)
    if "type" not in document.content:
        raise document.error([], "has no key 'type'. Name the cluster, as in 'type: htcondor'.")
    if "workers" in document.content:
        document.validate(PositiveInt, document.content["workers"], ["workers"])
    return yaml.safe_load(path.read_bytes())  # the cluster's class needs numbers as numbers


def choose(cluster: Cluster, workers: int | None) -> Choice:
    """Read a name, a YAML file or a mapping. `workers` replaces the number that it gives."""
    if isinstance(cluster, Mapping):
        options = dict(cluster)
    elif isinstance(cluster, Path) or cluster.endswith((".yaml", ".yml")):
        options = _from_file(Path(cluster).expanduser())
    else:
        options = {"type": cluster}
    kind, written = str(options.pop("type", "")), options.pop("workers", None)
    host, _, port = kind.rpartition(":")
    if port.isdigit() and "://" not in host:
        kind = f"tcp://{kind}"
    kind = ALIASES.get(kind, kind)
    if kind not in (JOBS, SUBMIT_FILE) and "://" not in kind and "." not in kind and ":" not in kind:
        raise BrikiError(
            f"cluster: {kind!r} is not known. {nearest(kind, [*ALIASES, JOBS, SUBMIT_FILE])} "
            "It may also be a scheduler's address, a class as MODULE.CLASS, or a YAML file."
        )
    return Choice(kind, workers or (written and int(written)), options)
