"""The card's networks as ONNX files, and whether each was made for the card's inputs."""

from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from briki.analysis.card import Card
from briki.analysis.examples import input_record
from briki.analysis.freshness import differences
from briki.analysis.inputs import first_readable
from briki.analysis.names import safe_name
from briki.analysis.plans import Plan
from briki.analysis.select import open_events
from briki.errors import BrikiError, OutOfDateError
from briki.processors.foreign import Foreign
from briki.processors.images import image_shape
from briki.processors.reader.file import DelphesFile
from briki.processors.reader.rows import Rows
from briki.processors.scoring import Network
from briki.processors.selection import SelectProcessor

_SHARED_BY_TRAININGS = ("features", "image", "kinds", "channels", "condition", "objects", "split_seed", "folds")


def training_paths(output: Path, plan: Plan) -> dict[tuple[int, int], Path]:
    """The file of each repeat and fold: NAME.onnx, then NAME@2.onnx and so on, with ~1, ~2, ... for folds."""
    paths = {}
    for repeat, fold in product(range(plan.settings.repeats), range(plan.settings.folds)):
        suffix = f"@{repeat + 1}" * (repeat > 0) + f"~{fold + 1}" * (plan.settings.folds > 1)
        paths[repeat, fold] = output / "networks" / f"{safe_name(plan.stem)}{suffix}.onnx"
    return paths


def network_paths(card: Card, output: Path, name: str) -> list[Path]:
    """The card's files for a network, or else those that training writes."""
    plan = card.networks[name]
    return list(map(card.locate, plan.settings.file) if plan.settings.file else training_paths(output, plan).values())


def columns_from_files(card: Card, region: str) -> dict[str, Any]:
    """A region's features and image, found by running it on no events."""
    nothing = Rows.of([(DelphesFile(first_readable(card, card.samples_in(region)[0]).path), 0, 0)])
    return SelectProcessor(card.setup, [region]).tally(nothing).outputs[region].columns


def _foreign(card: Card, output: Path, plan: Plan) -> Foreign | None:
    """What the card says of a file made elsewhere. It has the card's split, and fits the card's objects."""
    if plan.settings.output is None:
        return None
    try:
        columns = open_events(card, output).record(plan.region, card.samples_in(plan.region)[0]).columns
    except OutOfDateError:
        columns = columns_from_files(card, plan.region)
    rest = {"objects": {}, "split_seed": card.setup.seed, "folds": 1, "fold": 0}
    return Foreign(plan.settings.inputs, plan.settings.output, input_record(card, plan, columns) | rest)


def load_network(card: Card, output: Path, name: str) -> Network:
    """One of the card's networks."""
    paths, plan = network_paths(card, output, name), card.networks[name]
    where = f"{card.path}: networks.{plan.entry}"
    for path in paths:
        if not path.is_file():
            remedy = (
                "Check the path, which is relative to the card." if plan.settings.file else "Run 'briki train' first."
            )
            raise OutOfDateError(f"{where}: there is no file {path}. {remedy}")
    if len(set(paths)) < len(paths):
        raise BrikiError(f"{where}: lists a file twice. Remove one.")
    models = {str(path): path.read_bytes() for path in paths}
    network = Network(models, plan.region, plan.condition, _foreign(card, output, plan), plan.settings.unseen)
    shared = {key: network.record[key] for key in _SHARED_BY_TRAININGS}
    for path, record in zip(paths, network.records, strict=True):
        if difference := next(differences(shared, record), None):
            raise BrikiError(
                f"{where}: {paths[0]} and {path} are not repeats of one network: {difference}. Train both again."
            )
    if len({len(fold) for fold in network.folds}) > 1:
        raise BrikiError(f"{where}: {paths[0]} is one of {shared['folds']} folds. List the files of all folds equally.")
    if shared["condition"] != plan.settings.condition:
        remedy = f"Set 'condition: {shared['condition']}'" if shared["condition"] else "Remove 'condition'"
        raise OutOfDateError(f"{where}: {paths[0]} is not conditioned as the card says. {remedy}, or train again.")
    return network


def _feature_differences(recorded: list[str], name: Any, sets: Mapping[str, list[str]]) -> Iterator[str]:
    current = sets.get(name, []) if isinstance(name, str) else list(name or ())
    if recorded != current:
        only = [
            ", ".join(sorted(set(one) - set(other))[:5]) or "none"
            for one, other in ((recorded, current), (current, recorded))
        ]
        how = "in order" if set(recorded) == set(current) else f"(only there: {only[0]}, only here: {only[1]})"
        yield f"the features differ from the card's set {name!r} {how}"


def require_compatible(card: Card, name: str, network: Network, columns: Mapping[str, Any]) -> None:
    """Refuse a network that was made for other inputs than the region's `columns`, unless the card accepts it."""
    record, plan = network.record, card.networks[name]
    settings = plan.settings
    where = f"{next(iter(network.models))}: does not fit {card.path}"
    if lacking := [feature for feature in record["features"] if feature not in columns["features"]]:
        raise BrikiError(
            f"{where}: it needs features that region {plan.region} lacks: {', '.join(lacking[:5])}. "
            "Train a new network."
        )
    found = list(differences({"objects": record["objects"]}, {"objects": card.setup.objects.in_effect()}))
    if record["image"]:
        image = list(differences({"image": record["image"]}, {"image": columns["image"]}))
        if not columns["image"] or image_shape(record["image"]) != image_shape(columns["image"]):
            raise BrikiError(f"{where}: {'; '.join(image)}. Train a new network.")
        found += image
    if record["kinds"] and record["kinds"] != columns["kinds"]:
        raise BrikiError(
            f"{where}: its objects are {record['kinds']}, and here {columns['kinds']}. Train a new network."
        )
    wanted = record["feature_set"] or record["features"] if settings.file else settings.features
    found += _feature_differences(record["features"], wanted, columns["sets"])
    if found and not settings.accept_differences:
        raise BrikiError(
            f"{where}: {'; '.join(found)}. Train it again, or use it anyway with "
            f"'accept_differences: true' under networks.{plan.entry}."
        )
