"""Names, numbers and times, as a reader wants them."""

import math
from collections.abc import Iterator, Mapping

from exporter.alarms.evaluation import Evaluation
from exporter.alarms.rules import Rule
from exporter.core.durations import DAY, HOUR, MINUTE, format_instant
from exporter.core.values import AMBIGUOUS_GROUP
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.metric_kinds import Count, Statistic
from exporter.metrics.spec import Scope

# For a class that is neither favorable nor unfavorable, the metrics whose own name or help text would take a side.
_NEUTRAL = {
    "selection_rate": ("Class rate", "Share predicted to be of the class."),
    "favorable_rate": ("Class rate", "Share predicted to be of the class."),
    "disparate_impact": ("Class rate ratio", "The group's class rate ÷ the reference's, by default the highest."),
    "unfavorable_rate_ratio": ("Other classes' ratio", "The share predicted to be of another class ÷ the reference's."),
    "demographic_parity_gap": ("Class rate gap", "The reference's class rate − the group's."),
    "equal_opportunity_gap": ("True positive rate gap", "The reference's true positive rate − the group's."),
    "equalized_odds_gap": ("Error rate gap", "The larger absolute gap in true or in false positive rates."),
    "base_rate_gap": ("Base rate gap", "The reference's share of outcomes of the class − the group's."),
    "bias_amplification": ("Gap added by the model", "The gap in predictions of the class − the gap in its outcomes."),
}


def title(name: str, has_direction: bool = True) -> str:
    return name.replace("_", " ").capitalize() if has_direction or name not in _NEUTRAL else _NEUTRAL[name][0]


def definition(metric: str, has_direction: bool = True) -> str:
    return CATALOGUE[metric].help if has_direction or metric not in _NEUTRAL else _NEUTRAL[metric][1]


def caveats(evaluation: Evaluation) -> Iterator[str]:
    """Sentences on what the config leaves open: classes without a direction, and a group that may be a non-answer."""
    if names := sorted({t.scope.class_ for t in evaluation.tables if not t.has_direction}):
        yield (
            f"No direction is set under classes for {', '.join(names)}. Their rates are compared with the highest, "
            "and a lower one is neither better nor worse."
        )
    for attribute in evaluation.spec.attributes:
        present = any(t.scope.attribute == attribute.name and AMBIGUOUS_GROUP in t.groups for t in evaluation.tables)
        if present and not attribute.reference and AMBIGUOUS_GROUP not in attribute.named:
            yield (
                f'In {attribute.name}, "{AMBIGUOUS_GROUP}" may mean no answer, so no group is judged against it. '
                "If it is a real group, give its full name with map."
            )


def is_share(metric: str) -> bool:
    entry = CATALOGUE.get(metric)
    return (isinstance(entry, Statistic) and entry.span == (0, 1)) or metric.endswith("_share")


def percent(share: float) -> str:
    return f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"


def number(metric: str, value: float) -> str:
    if math.isinf(value):
        text = "∞" if value > 0 else "-∞"
    elif isinstance(CATALOGUE.get(metric), Count) or abs(value) >= 1000:
        text = f"{value:,.0f}"
    elif is_share(metric):
        text = percent(value)
    else:
        text = f"{value:z.1f}" if abs(value) >= 100 else f"{value:z.3f}"
    return text.replace("-", "−")


def round_number(metric: str, value: float) -> str:
    """A limit or a mark on an axis, without trailing zeros."""
    return (f"{100 * value:z.10g}%" if is_share(metric) else f"{value:z,.10g}").replace("-", "−")


def limits(rule: Rule) -> str:
    words = {"min": "at least", "max": "at most"}
    return " and ".join(f"{words[side]} {round_number(rule.metric, limit)}" for side, limit in rule.limits.items())


def scope_of(labels: Mapping[str, str]) -> Scope:
    return Scope(*(labels.get(name.rstrip("_"), "") for name in Scope._fields))


def place(scope: Scope, *, attribute: bool = True) -> str:
    named = [f"{key} {value}" for key, value in scope.labels.items() if key != "attribute"]
    return ", ".join(filter(None, [scope.attribute if attribute else "", *named]))


def whom(scope: Scope, group: str) -> str:
    """Such as "sex = female, segment acme", or "age <25"."""
    if not group:
        return place(scope)
    relation = " " if group.startswith(("<", ">")) else " = "
    return ", ".join(filter(None, [scope.attribute + relation + group, place(scope, attribute=False)]))


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{count:,.10g} {noun if count == 1 else plural or noun + 's'}"


def rows_by_value(rows: Mapping[str, int]) -> str:
    return ", ".join(f'"{value}" ({counted(number, "row")})' for value, number in rows.items())


def length(seconds: float) -> str:
    for size, unit in ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")):
        if seconds >= 2 * size or seconds == size:
            return counted(round(seconds / size, 1 if seconds < 10 * size else 0), unit)
    return counted(round(max(0, seconds)), "second")


def instant(seconds: float) -> str:
    return format_instant(seconds).replace("T", " ").replace("Z", " UTC")
