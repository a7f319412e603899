"""The fourth stage: scores to expected limits."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from briki.analysis.card import Card, Hypothesis, load_card
from briki.analysis.counting import Counting, Samples, Scored, choose_cut, count, roc_curve
from briki.analysis.events import require_unrepeated
from briki.analysis.score import open_scores
from briki.analysis.store import Store
from briki.analysis.summary import RESULTS_FORMAT
from briki.atomic import owning, write_json
from briki.processors.hashing import FRACTIONS, Split
from briki.processors.table import WEIGHT


@dataclass(frozen=True)
class Limit:
    """One network's reach for one hypothesis. `cross_section_fb` is the sum over its samples in the card."""

    signal: Hypothesis
    network: str
    region: str
    cross_section_fb: float
    auc: float | None
    counting: Counting


def scored_samples(scores: Store, network: str, samples: list[str], split: Split) -> Samples:
    """One split of each sample, with weights scaled up to stand for all its events."""
    found = {}
    for sample in samples:
        record = scores.index.samples[sample]
        chosen = scores.column(network, sample, "split", np.uint8) == split
        weight = scores.column(network, sample, WEIGHT, float)
        mean = np.abs(weight).mean() if len(weight) else record.total[1] / record.total[0]
        scale = record.scale / FRACTIONS[split]
        score = scores.column(network, sample, "score", float)
        found[sample] = Scored(score[chosen], scale * weight[chosen], float(scale * mean))
    return found


def compute_limits(card: Card, scores: Store) -> list[Limit]:
    """A limit for each network and each hypothesis of its region."""
    results = []
    for network, settings in card.networks.items():
        region, target = settings.region, settings.background_events
        for sample in card.samples_in(region):
            require_unrepeated(scores.column(network, sample, "key", np.uint64), sample)
        validation, background = (
            scored_samples(scores, network, card.backgrounds(region), split) for split in (Split.VALIDATION, Split.TEST)
        )
        cut, notes = choose_cut(validation, background, target)
        for hypothesis, samples in card.hypotheses(region):
            signal = scored_samples(scores, network, samples, Split.TEST)
            cross_section = sum(card.samples[sample].cross_section for sample in samples)
            curve = roc_curve(signal, background)
            auc = None if curve is None else float(np.trapezoid(*curve))
            counting = count(signal, background, cross_section, cut, target, notes)
            results.append(Limit(hypothesis, network, region, cross_section, auc, counting))
    return results


def limits(card: str | Path | Card, output: str | Path) -> list[Limit]:
    """Set expected limits from the scores in the folder `output`, and write `limits.json`."""
    card, output = load_card(card), Path(output).expanduser()
    card.require_networks()
    with owning(output):
        results = compute_limits(card, open_scores(card, output))
        content = {
            "format": RESULTS_FORMAT,
            "luminosity_per_fb": card.luminosity,
            "results": [asdict(r) for r in results],
        }
        write_json(output / "limits.json", content)
    return results
