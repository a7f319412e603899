"""The errors that stand for a user's mistake."""

from collections.abc import Iterable
from difflib import get_close_matches


class BrikiError(Exception):
    """Something the user can put right. The message names the file or key, the cause and the remedy."""


class MissingInputError(BrikiError):
    """A file or glob of the card matches nothing."""


class OutOfDateError(BrikiError):
    """A stage's results are absent, or were made from another card."""


class BadFileError(BrikiError):
    """An input file that cannot be read. If the cause is `passing`, a later try may work."""

    def __init__(self, path: str, message: str, passing: bool = False) -> None:
        super().__init__(path, message, passing)
        self.path, self.message, self.passing = path, message, passing

    def __str__(self) -> str:
        return self.message


class LeftToJobsError(BrikiError):
    """The work is in batch jobs that the user submits. The same command goes on when they are done."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name closest to a misspelt one, or else all of them.

    >>> nearest("lumnosity", ["luminosity", "samples"])
    "Did you mean 'luminosity'?"
    >>> nearest("x", ["luminosity", "samples"])
    'Choose from: luminosity, samples.'
    """
    names = list(valid)
    folded = {known.casefold(): known for known in names}
    if close := get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean {folded[close[0]]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There is none to choose from."
