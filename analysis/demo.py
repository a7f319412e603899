"""The whole chain on the events and the networks that ship in the package."""

from pathlib import Path

from briki.analysis.results import Outcome
from briki.analysis.run import run
from briki.analysis.searches import BUILT_IN
from briki.analysis.train import require_torch
from briki.atomic import owning, replacing
from briki.errors import BrikiError, nearest
from briki.mirror import accepting_urls

DATA = Path(__file__).with_name("demo_data")


@accepting_urls
def demo(
    output: str | Path, *, search: str = "doubly-charged", train: bool = False, workers: int | None = None
) -> Outcome:
    """Copy a built-in search's card and files into the folder `output`, and run it. With `train`, train a network."""
    output = Path(output).expanduser()
    if search not in BUILT_IN:
        raise BrikiError(f"{search}: has no demo. {nearest(search, BUILT_IN)}")
    if train:
        require_torch()
    card, data = output / ("demo-train.yaml" if train else "demo.yaml"), DATA / search
    copies = {card: data / card.name} | {output / "samples" / file.name: file for file in data.glob("*.root")}
    with owning(output):
        for target, source in copies.items():
            if not target.exists():
                with replacing(target) as draft:
                    draft.write_bytes(source.read_bytes())
            elif target.read_bytes() != source.read_bytes():
                raise BrikiError(
                    f"{target}: differs from the demo's own, and will not be overwritten. "
                    f"Use it with 'briki run {card} -o {output}', or choose another folder."
                )
        return run(card, output, workers=workers)
