"""MadGraph's account of a run, which a banner and the header of a Les Houches file hold in the same form."""

import re
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Account:
    """The cards that a `text` holds, each between its tags. Those that it lacks are empty."""

    text: str

    def block(self, name: str) -> str:
        """What stands between the tags of that name."""
        found = re.search(rf"(?is)<{name}>(.*?)</{name}>", self.text)
        return found[1] if found else ""

    def commands(self, block: str, verbs: str) -> list[str]:
        """A block's lines that start with the pattern `verbs`, without comments."""
        lines = re.findall(rf"(?m)^\s*((?:{verbs})\s[^#\n]*)", self.block(block).replace("\\\n", ""))
        return [" ".join(line.split()) for line in lines]

    @cached_property
    def run_card(self) -> dict[str, str]:
        """The run card's settings."""
        lines = re.findall(r"(?m)^\s*([^#\s][^=\n]*?)\s*=\s*(\w+)", self.block("MGRunCard"))
        return {key.lower(): value for value, key in lines}

    @property
    def processes(self) -> list[str]:
        """The processes, since the last `generate`."""
        processes: list[str] = []
        for line in self.commands("MG5ProcCard", "generate|add process"):
            processes = [*processes * line.startswith("add"), line.split(" ", 1 + line.startswith("add"))[-1]]
        return processes
