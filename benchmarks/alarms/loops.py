"""A lender that retrains a logistic regression every five days on what its own decisions left behind."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from benchmarks.alarms.looks import view_of_spans
from benchmarks.alarms.report import Section, runs
from benchmarks.alarms.world import OUTCOMES, bucket_counts_of, configured, counts_of, group_name, watch
from exporter.core.counts import Aggregation, AggregationKind, Cell, Counts, Floats
from exporter.metrics.formulas import favorable_rate
from exporter.metrics.results import Reason

MODEL = configured({"version": "version"}, outcomes=OUTCOMES)
DAYS, PER_DAY, RETRAIN_EVERY, TRAINING_ROWS = 60, 2400, 5, 6000
MINORITY = 0.3
HANDICAP = 0.12  # of the minority's creditworthiness at the start, in standard deviations
APPROVED = 0.5
GUARDS = (Reason.SELECTIVE_OUTCOMES, Reason.OUTCOMES_FOLLOW_PREDICTIONS)


@dataclass(frozen=True)
class Loop:
    rejections_as_defaults: bool = False
    contamination: float = 0  # the share of labels that record the decision in place of the outcome
    scrutiny: float = 0  # good outcomes recorded as bad in a district, per unit of its excess refusals
    harm: float = 0  # creditworthiness lost each day, per unit of the gap in approval rates
    leaving: float = 0  # the share of the minority lost each day, per unit of that gap


LOOPS = {
    "Stationary": Loop(),
    "Rejections stored as bad outcomes": Loop(rejections_as_defaults=True),
    "Decisions contaminate labels: refusals draw scrutiny": Loop(scrutiny=1.5),
    "Decisions contaminate labels: 60% copy the decision": Loop(contamination=0.6),
    "Rejection harms future scores": Loop(harm=0.06),
    "The same, half as much": Loop(harm=0.03),
    "The disfavored group leaves": Loop(leaving=0.2),
}


def _applicants(rng: Generator, size: int, share: float, handicap: float) -> tuple[np.ndarray, Floats, np.ndarray]:
    """Returns who is in the minority, the features, and who would repay. The second feature is a proxy."""
    minority = rng.random(size) < share
    worth = rng.normal(size=size) - handicap * minority
    features = np.column_stack([worth + rng.normal(0, 0.6, size), minority + rng.normal(0, 0.5, size)])
    return minority, features, rng.random(size) < expit(2 * worth + 0.5)


def _trained(features: Floats, labels: np.ndarray) -> tuple[LogisticRegression, float]:
    model = LogisticRegression().fit(features, labels)
    return model, float(np.quantile(model.decision_function(features), 1 - APPROVED))


def simulate(rng: Generator, loop: Loop) -> Counts:
    share, handicap = MINORITY, HANDICAP
    model, cutoff = _trained(*_applicants(rng, TRAINING_ROWS, share, handicap)[1:])
    rows, log = np.zeros((DAYS * 24, 2, 2, 2)), []  # [hour, group, prediction, outcome]
    for day in range(DAYS):
        if day and day % RETRAIN_EVERY == 0:
            model, cutoff = _trained(
                *(np.concatenate(part)[-TRAINING_ROWS:] for part in zip(*log[-RETRAIN_EVERY:], strict=True))
            )
        minority, features, repays = _applicants(rng, PER_DAY, share, handicap)
        approved = model.decision_function(features) >= cutoff
        label = np.where(rng.random(PER_DAY) < loop.contamination, approved, repays)
        label &= approved | (not loop.rejections_as_defaults)
        district = features[:, 1] > 0.5
        excess = approved[~district].mean() - approved[district].mean()
        label &= ~district | (rng.random(PER_DAY) >= loop.scrutiny * excess)
        log.append((features, label))
        np.add.at(rows, (24 * day + rng.integers(0, 24, PER_DAY), 1 - minority, 1 * approved, 1 * label), 1)
        gap = approved[~minority].mean() - approved[minority].mean()
        handicap, share = handicap + loop.harm * gap, share * (1 - loop.leaving * gap)
    counts = counts_of({Cell(group_name(g), "", p, o): rows[:, g, p, o] for g, p, o in np.ndindex(2, 2, 2)})
    version = np.arange(len(rows)) // (24 * RETRAIN_EVERY)
    versions = {
        Cell(group_name(g), f"v{v + 1}", p): rows[:, g, p].sum(axis=1) * (version == v)
        for v, g, p in np.ndindex(DAYS // RETRAIN_EVERY, 2, 2)
    }
    return replace(
        counts,
        by_aggregation=counts.by_aggregation
        | {(Aggregation(AggregationKind.VERSIONS, "g"), ""): bucket_counts_of(versions)},
    )


def raised(counts: Counts) -> set[str]:
    """Returns whatever held at some midnight."""
    found = set()
    for _, evaluation, alarms in watch(counts, MODEL, range(24, counts.closed + 1, 24)):
        found |= {signal.name for signal in alarms.signals if signal.holds}
        guarded = any(withheld.reason in GUARDS for withheld in evaluation.withheld)
        held = {"breach": alarms.open, "guard": guarded, "widening": any(evaluation.widening.values())}
        found |= {name for name, holds in held.items() if holds}
    return found | {"any"} if found else found


def first_and_last_impact(counts: Counts) -> Floats:
    """Returns the minority's disparate impact under the first and the last model."""
    starts = 24 * np.array([0, DAYS - RETRAIN_EVERY])
    rate = favorable_rate(view_of_spans(counts, MODEL, starts, starts + 24 * RETRAIN_EVERY)).value
    return rate[:, 0] / rate[:, 1]


def loops(rng: Generator, scale: float) -> Section:
    columns = {
        "any": "Any",
        "breach": "Breach",
        "guard": "Guard",
        "widening": "Widening",
        "group_share_falling": "Share falls",
        "base_rates_diverging": "Base rates diverge",
        "favorable_rate_collapsing": "Approvals collapse",
        "gap_grows_across_versions": "Versions",
    }
    rows = []
    for name, loop in LOOPS.items():
        count = runs(100 if loop == Loop() else 20, scale)
        worlds = [simulate(rng, loop) for _ in range(count)]
        seen = Counter(signal for counts in worlds for signal in raised(counts))
        first, last = np.median([first_and_last_impact(counts) for counts in worlds], axis=0)
        rows.append(
            [name, str(count), f"{first:.2f} → {last:.2f}", *(f"{seen[signal] / count:.0%}" for signal in columns)]
        )
    return Section("Closed loops over 60 days", ["Loop", "Runs", "Ratio", *columns.values()], rows)
