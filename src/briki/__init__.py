"""From Delphes files to discovery and exclusion limits, with one card and one command."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from briki.errors import BrikiError

if TYPE_CHECKING:
    from briki.analysis.card import load_card
    from briki.analysis.check import check
    from briki.analysis.demo import demo
    from briki.analysis.events import load_events
    from briki.analysis.explore import evaluate, open
    from briki.analysis.init import init
    from briki.analysis.limits import limits
    from briki.analysis.report import report
    from briki.analysis.run import run
    from briki.analysis.schema import schema
    from briki.analysis.score import score
    from briki.analysis.select import select
    from briki.analysis.significance import discovery_significance, exclusion_significance
    from briki.analysis.train import train
    from briki.processors.reader.schema import read_events
    from briki.simulation.campaign import simulate

__version__ = "0.1.0.dev0"

__all__ = [
    "BrikiError",
    "check",
    "demo",
    "discovery_significance",
    "evaluate",
    "exclusion_significance",
    "init",
    "limits",
    "load_card",
    "load_events",
    "open",
    "read_events",
    "report",
    "run",
    "schema",
    "score",
    "select",
    "simulate",
    "train",
]

# A name lives in the stage of that name unless it is listed here. Each is imported on first use.
_HOMES = {
    "discovery_significance": "analysis.significance",
    "evaluate": "analysis.explore",
    "exclusion_significance": "analysis.significance",
    "load_card": "analysis.card",
    "load_events": "analysis.events",
    "open": "analysis.explore",
    "read_events": "processors.reader.schema",
    "simulate": "simulation.campaign",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'briki' has no attribute {name!r}")
    return getattr(import_module(f"briki.{_HOMES.get(name, f'analysis.{name}')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
