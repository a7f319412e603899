"""The mark that `run` leaves when it ends well, by which the next one sees that nothing is left to do."""

import json
from pathlib import Path

from briki.analysis.card import Card
from briki.analysis.freshness import fingerprint
from briki.analysis.networks import network_paths
from briki.atomic import write_json
from briki.condor.shipment import code_version

_MARK = ".finished.json"
_RESULTS = ("*.json", "histograms.root", "report.html", "*/index.json", "report/*/*", "workspaces/*", "scores/*/*/*")


def _state(card: Card, output: Path) -> str:
    """A hash of the card and the code, and of the sizes and times of the networks and results."""
    paths = [path for name in card.networks for path in network_paths(card, output, name)]
    paths += sorted(path for pattern in _RESULTS for path in output.glob(pattern) if path.name != _MARK)
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.exists()]
    code = [
        code_version(),
        card.setup.code.fingerprint,
        *(p.code and p.code.fingerprint for p in card.networks.values()),
    ]
    settings = [card.luminosity, card.definitions(), repr((card.samples, card.limits, card.systematics))]
    plans = [repr((name, plan.settings, plan.signals)) for name, plan in card.networks.items()]
    return fingerprint([fingerprint(card.path.read_bytes()), code, settings, plans, stamps])


def mark_finished(card: Card, output: Path) -> None:
    """Record that all results in `output` are those of this card."""
    write_json(output / _MARK, _state(card, output))


def is_finished(card: Card, output: Path) -> bool:
    """Whether nothing has changed since `mark_finished`, apart perhaps from the Delphes files."""
    try:
        return json.loads((output / _MARK).read_bytes()) == _state(card, output)
    except (OSError, ValueError):
        return False
