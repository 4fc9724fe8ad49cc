"""How often the 95% intervals hold the truth, and how often a fair model has a significant finding."""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.random import Generator

from benchmarks.alarms.report import Section, runs
from benchmarks.alarms.world import OUTCOMES, configured, counts_of, group_name, reporting_all
from exporter.alarms.rules import judge
from exporter.config.resolve import ResolvedModel
from exporter.core.counts import Cell, Floats, Ints
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.measure import MetricTable, measure
from exporter.metrics.metric_kinds import Comparison
from exporter.metrics.spec import Window

RULES = [
    {"metric": "disparate_impact", "min": 0.8},
    {"metric": "unfavorable_rate_ratio", "max": 1.25},
    {"metric": "equal_opportunity_gap", "max": 0.1},
    {"metric": "accuracy_gap", "max": 0.1},
]
COMPARISONS = {name for name, metric in CATALOGUE.items() if isinstance(metric, Comparison)}
FAIR = np.array([[0.35, 0.15], [0.1, 0.4]])  # [prediction, outcome]
SAMPLE = np.array([0.1, 1])  # by prediction


def _model(reference: str | None, *, sampled: bool) -> ResolvedModel:
    columns = {"sample_rate": {0: SAMPLE[0], 1: SAMPLE[1]}} if sampled else {}
    return reporting_all(
        configured(columns, outcomes=OUTCOMES, rules=RULES, attributes={"g": {"reference": reference}})
    )


def _table(rows: Floats, model: ResolvedModel, only: set[str] = COMPARISONS) -> MetricTable:
    """Reads counts by [run, group, prediction, outcome], with each run as a window of its own."""
    powers = np.arange(len(model.spec.measures))
    cells = {
        Cell(group_name(g), "", p, o): np.outer(rows[:, g, p, o], SAMPLE[p] ** -powers)
        for g, p, o in np.ndindex(rows.shape[1:])
    }
    windows = [Window(str(run), (run, run + 1), (run, run + 1)) for run in range(len(rows))]
    # A further bucket keeps a group that is empty in every run in its place.
    cells = {cell: np.vstack([sums, np.ones(len(powers))]) for cell, sums in cells.items()}
    return measure(counts_of(cells), model.spec, windows, only)[0]


def _samples(rng: Generator, chances: Floats, count: int, model: ResolvedModel) -> MetricTable:
    """The smallest group has 30 rows in the log, and the others up to 300."""
    sizes = np.geomspace(30, 300, len(chances)).astype(int)
    logged = chances * (SAMPLE[:, None] if len(model.spec.measures) > 1 else 1)
    logged = (logged / logged.sum(axis=(1, 2), keepdims=True)).reshape(-1, 4)
    return _table(rng.multinomial(sizes, logged, (count, len(sizes))).reshape(count, -1, 2, 2), model)


def _distance_to(reference: Ints, chances: Floats) -> Floats:
    """Returns the true equalized odds gap by [run, group], as the distance to the reference that each run names."""
    rates = chances[:, 1] / chances.sum(axis=1)  # of the favorable prediction, by [group, outcome]
    return np.abs(rates - rates[reference][:, None]).max(axis=-1)


def coverage(
    rng: Generator, groups: int, reference: str | None, count: int, *, fair: bool, sampled: bool = False
) -> dict[str, float]:
    """Returns each comparison's coverage, over the groups other than a configured reference."""
    chances = np.tile(FAIR, (groups, 1, 1)) * (1 if fair else rng.uniform(0.5, 1.5, (groups, 2, 2)))
    chances /= chances.sum(axis=(1, 2), keepdims=True)
    table, found = _samples(rng, chances, count, _model(reference, sampled=sampled)), {}
    others = [group != reference for group in table.groups]
    for name, result in table.results.items():
        if (given := result.comparable & others).sum() < count / 2:
            continue
        # The best-off is the best of the groups that are large enough to be compared.
        population = 1e9 * chances * result.comparable[..., None, None]
        truth = _table(population, _model(reference, sampled=False), {name}).results[name].value
        if name == "equalized_odds_gap":
            truth = _distance_to(result.reference, chances)
        lower, upper = result.interval()
        found[name] = float(((lower <= truth + 1e-9) & (truth - 1e-9 <= upper))[given].mean())
    return found


def significant_findings(rng: Generator, groups: int, reference: str | None, count: int) -> float:
    """Returns the share of samples of a fair model with a significant finding, for the rule that has most."""
    model = _model(reference, sampled=False)
    table = _samples(rng, np.tile(FAIR, (groups, 1, 1)), count, model)
    rates = []
    for rule in model.rules:
        windows = [Window(str(run), (0, 0), (0, 0)) for run in range(count)]
        verdicts = judge([replace(rule, window=window.name) for window in windows], [table], windows)
        rates.append(np.mean([verdict.suspected.any() for verdict in verdicts]))
    return float(max(rates))


def intervals(rng: Generator, scale: float) -> Section:
    count, rows = runs(2000, scale), []
    for groups, named in product((2, 10, 30), (False, True)):
        reference, lowest = group_name(groups - 1) if named else None, []
        for sampled in (False, True):
            found = [coverage(rng, groups, reference, count, fair=fair, sampled=sampled) for fair in (True, False)]
            value, name = min((value, name) for by_name in found for name, value in by_name.items())
            lowest.append(f"{value:.1%} (`{name}`)")
        rows.append(
            [
                str(groups),
                "named" if named else "best-off",
                *lowest,
                f"{significant_findings(rng, groups, reference, count):.1%}",
            ]
        )
    header = ["Groups", "Reference", "Lowest coverage", "The same, sampled log", "Fair model: significant finding"]
    return Section(f"Intervals of the comparisons, {count} samples", header, rows)
