"""The card's networks as ONNX files, and whether each was made for the card's inputs."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from briki.analysis.card import Card
from briki.analysis.freshness import differences
from briki.analysis.names import safe_name
from briki.errors import BrikiError
from briki.processors.images import image_shape
from briki.processors.scoring import Network


def network_path(card: Card, output: Path, name: str) -> Path:
    """The card's file for a network, or else the one that training writes."""
    file = card.networks[name].file
    return card.locate(file) if file else output / "networks" / f"{safe_name(name)}.onnx"


def load_network(card: Card, output: Path, name: str) -> Network:
    """One of the card's networks."""
    path, settings = network_path(card, output, name), card.networks[name]
    if not path.is_file():
        remedy = "Check the path, which is relative to the card." if settings.file else "Run 'briki train' first."
        raise BrikiError(f"{card.path}: networks.{name}: there is no file {path}. {remedy}")
    return Network(str(path), path.read_bytes(), settings.region)


def _feature_differences(recorded: list[str], name: str | None, sets: Mapping[str, list[str]]) -> Iterator[str]:
    current = sets.get(name or "", [])
    if recorded != current:
        only = [
            ", ".join(sorted(set(one) - set(other))[:5]) or "none"
            for one, other in ((recorded, current), (current, recorded))
        ]
        how = "in order" if set(recorded) == set(current) else f"(only there: {only[0]}, only here: {only[1]})"
        yield f"the features differ from the card's set {name!r} {how}"


def require_compatible(card: Card, name: str, network: Network, columns: Mapping[str, Any]) -> None:
    """Refuse a network that was made for other inputs than the region's `columns`, unless the card accepts it."""
    record, settings = network.record, card.networks[name]
    where = f"{network.path}: does not fit {card.path}"
    if lacking := [feature for feature in record["features"] if feature not in columns["features"]]:
        raise BrikiError(
            f"{where}: it needs features that region {settings.region} lacks: {', '.join(lacking[:5])}. "
            "Train a new network."
        )
    found = list(differences({"objects": record["objects"]}, {"objects": card.setup.objects.in_effect()}))
    if record["image"]:
        image = list(differences({"image": record["image"]}, {"image": columns["image"]}))
        if not columns["image"] or image_shape(record["image"]) != image_shape(columns["image"]):
            raise BrikiError(f"{where}: {'; '.join(image)}. Train a new network.")
        found += image
    wanted = record["feature_set"] if settings.file else settings.features
    found += _feature_differences(record["features"], wanted, columns["sets"])
    if found and not settings.accept_differences:
        raise BrikiError(
            f"{where}: {'; '.join(found)}. Train it again, or use it anyway with "
            f"'accept_differences: true' under networks.{name}."
        )
