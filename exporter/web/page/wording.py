"""Names, numbers and times, as a reader wants them."""

import math
from collections.abc import Mapping

from exporter.drift.rules import Rule
from exporter.durations import DAY, HOUR, MINUTE, format_instant
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.metric import Count, Statistic
from exporter.fairness.spec import Scope


def title(name: str) -> str:
    return name.replace("_", " ").capitalize()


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


def length(seconds: float) -> str:
    for size, unit in ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")):
        if seconds >= 2 * size or seconds == size:
            return counted(round(seconds / size, 1 if seconds < 10 * size else 0), unit)
    return counted(round(max(0, seconds)), "second")


def instant(seconds: float) -> str:
    return format_instant(seconds).replace("T", " ").replace("Z", " UTC")
