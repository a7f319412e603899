"""Progress bars and notes, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress


def note(message: str) -> None:
    """Tell the user something while work goes on."""
    Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True).print(message)


@contextmanager
def progress_bar(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Show a bar, and yield the function that advances it. Logs get only its last state."""
    with Progress(console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4) as progress:
        bar = progress.add_task(escape(label), total=total)
        yield lambda amount: progress.advance(bar, amount)
        progress.update(bar, completed=total)
