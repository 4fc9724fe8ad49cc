"""How names, numbers and times are written for people, so that the page and the reports agree."""

import math
from collections.abc import Iterator, Mapping

from exporter.alarms.evaluation import Evaluation
from exporter.alarms.rules import Finding, Rule
from exporter.core.durations import DAY, HOUR, MINUTE, format_instant
from exporter.core.values import AMBIGUOUS_GROUP
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.metric_kinds import Count, Statistic
from exporter.metrics.spec import Scope
from exporter.metrics.worsening import Worsening

# The usual name or definition of these metrics takes a side, which is wrong for a class that is neither favorable nor
# unfavorable. Each has a neutral name and definition here.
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
    """Returns an identifier as a heading, such as "Disparate impact", or a metric's neutral name where it needs one."""
    if isinstance(entry := CATALOGUE.get(name), Worsening):
        return f"{title(entry.of.name, has_direction)} worsening"
    if not has_direction and name in _NEUTRAL:
        return _NEUTRAL[name][0]
    return name.replace("_", " ").capitalize()


def definition(metric: str, has_direction: bool = True) -> str:
    """Returns a metric's help text, or its neutral definition where it needs one."""
    if isinstance(entry := CATALOGUE[metric], Worsening):
        name = title(entry.of.name, has_direction).lower()
        return f"How much {entry.of.worse} the {name} is than in the baseline. A negative number is an improvement."
    if not has_direction and metric in _NEUTRAL:
        return _NEUTRAL[metric][1]
    return entry.help


def baseline_sentence(metric: str, value: float, has_direction: bool = True) -> str:
    """Returns what a worsening is measured from, given the other metric's value in the baseline."""
    entry = CATALOGUE[metric]
    assert isinstance(entry, Worsening)
    return f"In the baseline, the {title(entry.of.name, has_direction).lower()} was {number(entry.of.name, value)}."


def caveats(evaluation: Evaluation) -> Iterator[str]:
    """Yields what the config leaves open: classes without a direction, and a group that may be a non-answer."""
    if classes := sorted({table.scope.class_ for table in evaluation.tables if not table.has_direction}):
        yield (
            f"No direction is set under classes for {', '.join(classes)}. Their rates are compared with the highest, "
            "and a lower one is neither better nor worse."
        )
    with_ambiguous_group = {table.scope.attribute for table in evaluation.tables if AMBIGUOUS_GROUP in table.groups}
    for attribute in evaluation.spec.attributes:
        is_settled = attribute.reference or AMBIGUOUS_GROUP in attribute.named
        if attribute.name in with_ambiguous_group and not is_settled:
            yield (
                f'In {attribute.name}, "{AMBIGUOUS_GROUP}" may mean no answer, so no group is judged against it. '
                "If it is a real group, give its full name with map."
            )


def is_share(metric: str) -> bool:
    """Returns whether a metric is a share, and so is written as a percentage."""
    entry = CATALOGUE.get(metric)
    return (isinstance(entry, Statistic) and entry.value_range == (0, 1)) or metric.endswith("_share")


def percent(share: float) -> str:
    return f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"


def number(metric: str, value: float) -> str:
    """Returns a metric's value with the precision that suits its kind and size, and a true minus sign.

    A worsening has a plus sign, so that it is not taken for the metric itself.
    """
    if math.isinf(value):
        text = "∞" if value > 0 else "-∞"
    elif isinstance(CATALOGUE.get(metric), Count) or abs(value) >= 1000:
        text = f"{value:,.0f}"
    elif is_share(metric):
        text = percent(value)
    else:
        text = f"{value:z.1f}" if abs(value) >= 100 else f"{value:z.3f}"
    sign = "+" if value > 0 and isinstance(CATALOGUE.get(metric), Worsening) else ""
    return sign + text.replace("-", "−")


def round_number(metric: str, value: float) -> str:
    """Returns a limit or a mark on an axis, without trailing zeros."""
    return (f"{100 * value:z.10g}%" if is_share(metric) else f"{value:z,.10g}").replace("-", "−")


def limits(rule: Rule) -> str:
    """Returns a rule's limits in words, such as "at least 0.8"."""
    words = {"min": "at least", "max": "at most"}
    return " and ".join(f"{words[side]} {round_number(rule.metric, limit)}" for side, limit in rule.limits.items())


def significance(finding: Finding) -> str:
    return "significant" if finding.significant else "not significant"


def place(scope: Scope) -> str:
    """Returns a scope in words, such as "sex, segment acme"."""
    parts = [value if label == "attribute" else f"{label} {value}" for label, value in scope.labels.items()]
    return ", ".join(parts)


def whom(scope: Scope, group: str) -> str:
    """Returns a group in words, such as "sex = female, segment acme" or "age <25"."""
    if not group:
        return place(scope)
    relation = " " if group.startswith(("<", ">")) else " = "
    return place(scope._replace(attribute=scope.attribute + relation + group))


def counted(count: float, noun: str, plural: str = "") -> str:
    """Returns a count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,.10g} {noun if count == 1 else plural or noun + 's'}"


def rows_by_value(rows: Mapping[str, int]) -> str:
    """Returns a list of values in quotes, each with its number of rows."""
    return ", ".join(f'"{value}" ({counted(count, "row")})' for value, count in rows.items())


def duration(seconds: float) -> str:
    """Returns a length of time in a unit that suits it, such as "90 minutes" or "3.1 days"."""
    for size, unit in ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")):
        if seconds >= 2 * size or seconds == size:
            return counted(round(seconds / size, 1 if seconds < 10 * size else 0), unit)
    return counted(round(max(0, seconds)), "second")


def instant(seconds: float) -> str:
    """Returns a time such as "2026-06-15 12:30:00 UTC"."""
    return format_instant(seconds).replace("T", " ").replace("Z", " UTC")
