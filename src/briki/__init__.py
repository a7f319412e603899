"""From Delphes files to discovery and exclusion limits, with one card and one command."""

from importlib import import_module
from typing import Any

from briki.errors import BrikiError

__version__ = "0.1.0.dev0"

_HOMES: dict[str, str] = {}

__all__ = ["BrikiError"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'briki' has no attribute {name!r}")
    return getattr(import_module(f"briki.{_HOMES[name]}"), name)
