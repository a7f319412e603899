"""N−1 distributions: a second pass over the files, made on request, into the store `n-1/`."""

from pathlib import Path

from briki.analysis.card import Card
from briki.analysis.freshness import Outputs, is_current, open_matching
from briki.analysis.scan import Resources, scan
from briki.analysis.store import Store
from briki.errors import BrikiError, OutOfDateError
from briki.processors.n_minus_one import NMinusOneProcessor, has_n_minus_one

FOLDER = "n-1"


def _outputs(card: Card) -> Outputs:
    """The regions of each sample that have N−1 distributions."""
    declaring = [name for name, region in card.regions.items() if has_n_minus_one(region)]
    regions = {sample: [name for name in card.regions_of(sample) if name in declaring] for sample in card.samples}
    return {sample: names for sample, names in regions.items() if names}


def require_n_minus_one(card: Card) -> None:
    """Stop unless the card's search declares an N−1 distribution."""
    if not _outputs(card):
        raise BrikiError(
            f"{card.path}: the search declares no N−1 distribution in {', '.join(card.regions)}. Give a region "
            "histograms={'met': p.Histogram(lambda s: s.met.pt, 30, (0, 300), without='NAME OF A CUT')}."
        )


def fill_n_minus_one(card: Card, output: Path, resources: Resources) -> Store:
    """Bring the N−1 distributions in the folder `output` up to date. The files are read only if they are not."""
    require_n_minus_one(card)
    outputs = _outputs(card)
    if not is_current(card, output / FOLDER, "select", outputs):
        processors = {sample: NMinusOneProcessor(card.setup_for(sample), names) for sample, names in outputs.items()}
        scan(card, processors, output / FOLDER, resources, "Filling N−1")
    return open_matching(card, output / FOLDER, "select", outputs)


def open_n_minus_one(card: Card, output: Path) -> Store | None:
    """The N−1 distributions in `output`, if they were asked for and still answer the card and its files."""
    try:
        return open_matching(card, output / FOLDER, "select", outputs) if (outputs := _outputs(card)) else None
    except OutOfDateError:
        return None
