"""The figures that an audit reports for each group: its metrics, and the rates of New York City's Local Law 144."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from exporter.core.values import MISSING
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.measure import MetricTable
from exporter.metrics.metric_kinds import Count, GroupMetric, Statistic
from exporter.metrics.results import Reason
from exporter.metrics.spec import ModelSpec, Requirement, Scope
from exporter.metrics.worsening import Worsening

_MAY_BE_EXCLUDED = 0.02  # Local Law 144 lets an auditor leave out a category with less than this share.

ScoringRates = dict[tuple[Scope, str], float]  # By scope and group.


@dataclass(frozen=True, slots=True)
class Figure:
    """A figure is one metric's value for one group, with its 95% interval. What is absent or infinite is None.

    A count is an int. A small group's own rates have a value and are marked as withheld too: they are shown, but never
    compared or judged.
    """

    value: float | None
    lower: float | None = None
    upper: float | None = None
    withheld: Reason = Reason.NONE
    reference: str | None = None  # The group that the value is compared with.


@dataclass(frozen=True)
class LocalLaw144Figures:
    """These are the figures that New York City's Local Law 144 asks for about one group, which it calls a category.

    `rates` has those of the following that the model allows:
    - `scoring_rate` is the share of the group's scores that are above the median of its segment.
    - `impact_ratio` is the favorable rate ÷ the highest of any known category, whatever that category's size.
    - `scoring_impact_ratio` is the same ratio of the shares of scores on the favorable side of the median.
    """

    under_2_percent: bool
    rates: dict[str, Figure]


@dataclass(frozen=True)
class GroupFigures:
    """These are one group's figures, by metric. For the metrics of a whole attribute or feature, `group` is empty."""

    scope: Scope
    group: str
    metrics: dict[str, Figure]
    is_small: bool = False
    local_law_144: LocalLaw144Figures | None = None  # A multiclass model has none.

    @property
    def all_figures(self) -> dict[str, Figure]:
        """Returns the metrics, followed by the rates of Local Law 144."""
        return self.metrics | self.local_law_144.rates if self.local_law_144 else self.metrics

    @property
    def is_under_2_percent(self) -> bool:
        return self.local_law_144 is not None and self.local_law_144.under_2_percent

    @property
    def has_unusable_predictions(self) -> bool:
        """Returns whether so many of the group's predictions are unusable that all its rates are withheld."""
        return "group_share" in self.metrics and self.metrics["group_share"].withheld is Reason.UNUSABLE_ROWS


@dataclass(frozen=True)
class AttributeFigures:
    """These are the figures of every group of one attribute, in one segment and perhaps for one class."""

    scope: Scope
    groups: tuple[GroupFigures, ...]
    # Those that it has, or would have if the model had outcomes. It is empty for one class of a multiclass model.
    possible_metrics: tuple[str, ...]
    unknown: int | None  # The predictions whose group is (missing), which Local Law 144 asks for.


def attribute_figures(table: MetricTable, spec: ModelSpec, scoring_rates: ScoringRates) -> AttributeFigures:
    """Returns the figures of an attribute's table, with those of Local Law 144 unless the model is multiclass."""
    assert table.attribute_counts is not None
    groups = group_figures(table, spec)
    unknown = None
    if not spec.multiclass:
        unknown = sum(_predictions(group) for group in groups if group.group == MISSING)
        references = list(compress(table.groups, table.attribute_counts.unambiguous))
        groups = _with_local_law_144(groups, references, spec, scoring_rates)
    provides = table.attribute_counts.provides | {Requirement.OUTCOMES}
    possible = [
        name
        for name, metric in CATALOGUE.items()
        if isinstance(metric, GroupMetric) and provides.issuperset(metric.needs)
        if name in table.results or not isinstance(metric, Worsening)
    ]
    return AttributeFigures(table.scope, tuple(groups), () if table.scope.class_ else tuple(possible), unknown)


def group_figures(table: MetricTable, spec: ModelSpec) -> list[GroupFigures]:
    """Returns the metrics of each group in a table whose only window is the audit's period."""
    by_metric = {name: _figures(table, name) for name in table.results}
    groups = []
    for index, group in enumerate(table.groups):
        metrics = {name: figures[index] for name, figures in by_metric.items()}
        groups.append(GroupFigures(table.scope, group, metrics, _is_small(metrics, spec)))
    return groups


def _figures(table: MetricTable, name: str) -> list[Figure]:
    """Returns one metric's figure for each group."""
    metric, result, groups = CATALOGUE[name], table.results[name], table.groups
    no_bounds = [math.nan] * len(groups)
    lower, upper = (side[0].tolist() for side in result.interval()) if metric.interval else (no_bounds, no_bounds)
    reference = None if result.reference is None else groups[int(result.reference[0])]
    figures = []
    for index, why in enumerate(map(Reason, result.why[0].tolist())):
        computed = result.computed[0, index]
        withheld = why if why.withholds else Reason.NONE
        is_shown = why is Reason.NONE or (why is Reason.SMALL_GROUP and isinstance(metric, Statistic))
        value = finite(computed) if is_shown else None
        if isinstance(metric, Count):
            value = round(value or 0)
        if value is None:
            figures.append(Figure(None, withheld=withheld))
        else:
            figures.append(Figure(value, finite(lower[index]), finite(upper[index]), withheld, reference))
    return figures


def finite(value: float) -> float | None:
    """Returns the value, or None in place of NaN or an infinity."""
    return float(value) if math.isfinite(value) else None


def _is_small(metrics: Mapping[str, Figure], spec: ModelSpec) -> bool:
    """Returns whether a group has fewer people than `min_group_size`."""
    counts = metrics.get("people"), metrics.get("logged_predictions", metrics.get("predictions"))
    if any(count and count.value is not None and count.value < spec.min_group_size for count in counts):
        return True
    # The figures of one class have no counts, and people who only seem to recur are not counted.
    rates = metrics.get("selection_rate"), metrics.get("mean_prediction")
    return any(rate and rate.withheld is Reason.SMALL_GROUP for rate in rates)


def _predictions(group: GroupFigures) -> int:
    return int(group.metrics["predictions"].value or 0)


def _with_local_law_144(
    groups: Sequence[GroupFigures], references: Sequence[str], spec: ModelSpec, scoring_rates: ScoringRates
) -> list[GroupFigures]:
    """Returns one attribute's groups with their Local Law 144 figures. A ratio is against one of the `references`."""
    rates: dict[str, dict[str, Figure]] = {}  # By name and group.
    if scoring_rates:
        scoring = {
            group.group: scoring_rates[group.scope, group.group]
            for group in groups
            if (group.scope, group.group) in scoring_rates and not group.has_unusable_predictions
        }
        rates["scoring_rate"] = {group.group: Figure(scoring.get(group.group)) for group in groups}
    if "favorable_rate" in groups[0].metrics:
        favorable = {group.group: group.metrics["favorable_rate"].value for group in groups}
        rates["impact_ratio"] = _impact_ratios(favorable, groups, references)
    if scoring_rates:
        favorable_side = {name: rate if spec.positive_is_favorable else 1 - rate for name, rate in scoring.items()}
        rates["scoring_impact_ratio"] = _impact_ratios(favorable_side, groups, references)

    everyone = sum(map(_predictions, groups))
    completed = []
    for group in groups:
        under_2_percent = group.group != MISSING and _predictions(group) < _MAY_BE_EXCLUDED * everyone
        own_rates = {name: by_group[group.group] for name, by_group in rates.items()}
        completed.append(replace(group, local_law_144=LocalLaw144Figures(under_2_percent, own_rates)))
    return completed


def _impact_ratios(
    rates: Mapping[str, float | None], groups: Sequence[GroupFigures], references: Sequence[str]
) -> dict[str, Figure]:
    """Returns each known category's rate ÷ the highest rate among the references. (missing) gets no value."""
    known = [group for group in groups if group.group != MISSING]
    # The highest rate is not known while any category's is withheld.
    is_unknowable = any(group.has_unusable_predictions for group in known)
    highest = max((rates.get(name) or 0 for name in references if name != MISSING), default=0)
    ratios = {MISSING: Figure(None)}
    for group in known:
        rate = rates.get(group.group)
        if is_unknowable:
            ratios[group.group] = Figure(None, withheld=Reason.UNUSABLE_ROWS)
        else:
            ratios[group.group] = Figure(round(rate / highest, 12) if highest and rate is not None else None)
    return ratios
