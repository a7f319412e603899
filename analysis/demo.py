"""The whole chain on the events and the network that ship in the package."""

from pathlib import Path

from briki.analysis.run import Outcome, run
from briki.analysis.train import require_torch
from briki.atomic import owning, replacing
from briki.errors import BrikiError
from briki.mirror import accepting_urls

DATA = Path(__file__).with_name("demo_data")


@accepting_urls
def demo(output: str | Path, *, train: bool = False, workers: int | None = None) -> Outcome:
    """Copy the demo's card and files into the folder `output`, and run it. With `train`, train a new network."""
    output = Path(output).expanduser()
    if train:
        require_torch()
    card = output / ("demo-train.yaml" if train else "demo.yaml")
    copies = {card: DATA / card.name} | {output / "samples" / file.name: file for file in DATA.glob("*.root")}
    if not train:
        copies |= {output / "networks" / file.name: file for file in DATA.glob("*.onnx")}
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
