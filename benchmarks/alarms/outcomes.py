"""What the guards make of outcomes that are recorded in different ways."""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.random import Generator

from benchmarks.alarms.loops import GUARDS
from benchmarks.alarms.report import Section, runs, share
from benchmarks.alarms.world import OUTCOMES, assessed, configured, counts_of, group_name
from exporter.alarms.evaluation import Evaluation
from exporter.config.resolve import ResolvedModel
from exporter.core.counts import NEGATIVE, POSITIVE, UNKNOWN, Cell, Floats

TRUE_GAP = 0.3
SIZES = list(product((2, 10), (60, 200, 2000, 20000)))  # groups, and rows in each
PLAIN = configured(outcomes=OUTCOMES, attributes={"g": {"reference": "g01"}})
REPRESENTATIVE = configured(outcomes=OUTCOMES | {"representative": True}, attributes={"g": {"reference": "g01"}})

# From the true rows by [group, prediction, outcome], to the recorded ones.
Recording = Callable[[Generator, Floats], Floats]


def covered(refused: float | Floats, approved: float | Floats) -> Recording:
    def record(rng: Generator, rows: Floats) -> Floats:
        chances = np.stack([np.resize(side, len(rows)) for side in (refused, approved)], axis=1)
        return rng.binomial(rows, chances[..., None])

    return record


def refusals_as_bad(_: Generator, rows: Floats) -> Floats:
    recorded = rows.copy()
    recorded[:, NEGATIVE] = np.outer(rows[:, NEGATIVE].sum(axis=1), [1, 0])
    return recorded


RECORDINGS: dict[str, tuple[Recording, ResolvedModel]] = {
    "Complete": (covered(1, 1), PLAIN),
    "70% known, at random": (covered(0.7, 0.7), PLAIN),
    "40% known in some groups and 90% in others": (covered(*[np.array([0.4, 0.9])] * 2), PLAIN),
    "Only for approved people": (covered(0, 1), PLAIN),
    "Refusals stored as bad outcomes": (refusals_as_bad, PLAIN),
    "5% of refusals known": (covered(0.05, 1), PLAIN),
    "The same, with `representative`": (covered(0.05, 1), REPRESENTATIVE),
}


def recorded(rng: Generator, groups: int, size: int, recording: Recording, model: ResolvedModel) -> Evaluation:
    """60% deserve approval. 85% of them get it, but fewer by TRUE_GAP in group 0, and 20% of the others."""
    found = np.array([0.85 - TRUE_GAP] + [0.85] * (groups - 1))
    chances = np.column_stack([np.full(groups, 0.32), 0.6 * (1 - found), np.full(groups, 0.08), 0.6 * found])
    rows = rng.multinomial(size, chances).reshape(groups, 2, 2)
    known = recording(rng, rows)
    cells = {}
    for g, p in np.ndindex(groups, 2):
        by_outcome = {NEGATIVE: known[g, p, 0], POSITIVE: known[g, p, 1], UNKNOWN: (rows - known)[g, p].sum()}
        cells |= {Cell(group_name(g), "", p, outcome): np.array([n]) for outcome, n in by_outcome.items()}
    return assessed(counts_of(cells), model)


def gaps_read(rng: Generator, name: str, each: int) -> tuple[float, Floats]:
    """Returns the share of runs in which a guard withheld some numbers, and group 0's gap wherever it was given."""
    evaluations = [recorded(rng, *sizes, *RECORDINGS[name]) for sizes in SIZES for _ in range(each)]
    gaps = np.array([s.tables[0].results["equal_opportunity_gap"].value[0, 0] for s in evaluations])
    return share(any(w.reason in GUARDS for w in s.withheld) for s in evaluations), gaps[~np.isnan(gaps)]


def outcomes(rng: Generator, scale: float) -> Section:
    each, rows = runs(125, scale), []
    for name in RECORDINGS:
        guarded, gaps = gaps_read(rng, name, each)
        mean = f"{gaps.mean():.3f}" if len(gaps) else ""
        rows.append([name, f"{guarded:.1%}", str(len(gaps)), str((gaps == 0).sum()), mean])
    header = ["How outcomes are recorded", "A guard withheld", "Gap given", "Of those, 0", "Mean gap given"]
    return Section(f"A true opportunity gap of {TRUE_GAP}, {each * len(SIZES)} runs", header, rows)
