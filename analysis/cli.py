"""The command line. Each command calls the function of its name and prints the result."""

import atexit
import gc
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

import briki
from briki.analysis import cli_start
from briki.errors import LeftToJobsError

app = typer.Typer(
    help="From Delphes files to discovery and exclusion limits, with one card and one command.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

CardPath = Annotated[Path, typer.Argument(metavar="CARD", help="The YAML card.", show_default=False)]
Output = Annotated[str, typer.Option("--output", "-o", metavar="DIR", help="The output folder, or its URL.")]
Workers = Annotated[
    int | None, typer.Option(metavar="N", help="Local processes (as many as pay off), or a cluster's most workers.")
]
Cluster = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="htcondor, htcondor-jobs, htcondor-submit-file, coffea-casa, a scheduler's address, a cluster's class, "
        "or a YAML file of its settings.",
    ),
]
NMinusOne = Annotated[bool, typer.Option("--n-minus-one", help="Fill the N−1 distributions too, in a second pass.")]
SkipBadFiles = Annotated[bool, typer.Option("--skip-bad-files", help="Leave out, and list, files that cannot be read.")]
TaskSize = Annotated[int | None, typer.Option(metavar="EVENTS", help="Events in each task.")]


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"briki {briki.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    output: Output,
    search: Annotated[str, typer.Option(metavar="NAME", help="doubly-charged or ttbar-resonance.")] = "doubly-charged",
    train: Annotated[bool, typer.Option("--train", help="Train a network too. This needs torch.")] = False,
    workers: Workers = None,
) -> None:
    """Run the whole chain on the real Delphes events in the package."""
    from briki.analysis.terminal import print_outcome

    print_outcome(briki.demo(output, search=search, train=train, workers=workers))


for _command in (cli_start.init, cli_start.check, cli_start.schema):
    app.command()(_command)


@app.command()
def run(
    card: CardPath,
    output: Output,
    workers: Workers = None,
    cluster: Cluster = None,
    task_size: TaskSize = None,
    skip_bad_files: SkipBadFiles = False,
    n_minus_one: NMinusOne = False,
) -> None:
    """Run every stage that is out of date."""
    from briki.analysis.finished import is_up_to_date
    from briki.analysis.results import stored_outcome
    from briki.analysis.terminal import print_outcome

    if is_up_to_date(card, Path(output), n_minus_one):
        print_outcome(stored_outcome(Path(output).expanduser()))
        return
    print_outcome(
        briki.run(
            card,
            output,
            workers=workers,
            cluster=cluster,
            task_size=task_size,
            skip_bad_files=skip_bad_files,
            n_minus_one=n_minus_one,
        )
    )


@app.command()
def select(
    card: CardPath,
    output: Output,
    workers: Workers = None,
    cluster: Cluster = None,
    task_size: TaskSize = None,
    skip_bad_files: SkipBadFiles = False,
    n_minus_one: NMinusOne = False,
) -> None:
    """Select events: cutflow, histograms and the event store."""
    from briki.analysis.terminal import print_cutflow

    print_cutflow(
        briki.select(
            card,
            output,
            workers=workers,
            cluster=cluster,
            task_size=task_size,
            skip_bad_files=skip_bad_files,
            n_minus_one=n_minus_one,
        )
    )


@app.command()
def train(
    card: CardPath,
    output: Output,
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Cores to train on, or a cluster's most workers.")
    ] = None,
    cluster: Cluster = None,
) -> None:
    """Train the card's networks on the event store, and export them to ONNX."""
    for paths in briki.train(card, output, workers=workers, cluster=cluster).values():
        typer.echo("\n".join(map(str, paths)))


@app.command()
def score(
    card: CardPath,
    output: Output,
    from_store: Annotated[
        bool, typer.Option("--from-store", help="Score the event store, not the ROOT files.")
    ] = False,
    workers: Workers = None,
    cluster: Cluster = None,
    task_size: TaskSize = None,
    skip_bad_files: SkipBadFiles = False,
) -> None:
    """Score the events that the networks did not train on."""
    typer.echo(
        briki.score(
            card,
            output,
            from_store=from_store,
            workers=workers,
            cluster=cluster,
            task_size=task_size,
            skip_bad_files=skip_bad_files,
        )
    )


@app.command()
def limits(card: CardPath, output: Output) -> None:
    """Set expected exclusion and discovery limits from the scores."""
    from briki.analysis.terminal import print_limits

    print_limits(briki.limits(card, output))


@app.command()
def report(card: CardPath, output: Output) -> None:
    """Write report.html."""
    typer.echo(briki.report(card, output))


@app.command()
def simulate(
    definitions: Annotated[str, typer.Argument(help="A YAML file of samples, or the name of a built-in campaign.")],
    output: Output,
    workers: Workers = None,
    cluster: Cluster = None,
) -> None:
    """Simulate samples with MadGraph, Pythia and Delphes, and write the card that lists them."""
    typer.echo(briki.simulate(definitions, output, workers=workers, cluster=cluster))


def _stop(number: int, _: object) -> None:
    """End as on Ctrl-C, so that workers and batch jobs are removed."""
    sys.exit(128 + number)


def main() -> None:
    """Run a command. A user's mistake, a full disk or a forbidden path ends with status 2 and a message."""
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # spares the last sweep, which takes half a second
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:  # and not ignored, as under nohup
            signal.signal(ending, _stop)
    try:
        app(prog_name="briki")
    except LeftToJobsError as handover:
        typer.echo(handover)
        return
    except briki.BrikiError as error:
        message = str(error)
    except OSError as error:
        where = error.filename or "writing failed"
        message = f"{where}: {error.strerror or error}. Check the path, its permissions and the free space."
    else:
        return
    typer.echo(f"error: {message}", err=True)
    sys.exit(2)
