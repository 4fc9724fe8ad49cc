"""Gives each rule the accepted disparities that loosen it, after checking that each can have an effect."""

from collections.abc import Sequence
from dataclasses import replace

from exporter.alarms.rules import Acceptance, Rule, Side
from exporter.config.model import AcceptanceConfig, ModelConfig
from exporter.core.errors import ConfigError, suggest
from exporter.core.values import intersect, parts_of
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.metric_kinds import GroupMetric


def with_acceptances(name: str, model: ModelConfig, rules: Sequence[Rule]) -> list[Rule]:
    """Returns the rules, each with its acceptances. One for a group also holds for the intersections within it."""
    by_rule: dict[Rule, list[Acceptance]] = {rule: [] for rule in rules}
    for index, written in enumerate(model.accepted):
        key = f"models.{name}.accepted.{index}"
        acceptance = _acceptance(key, written, model)
        loosened = _rules_of(key, written, model, rules)
        _check_limit(key, "min", written.min, loosened)
        _check_limit(key, "max", written.max, loosened)
        for rule in loosened:
            if any(_subject(other) == _subject(acceptance) for other in by_rule[rule]):
                raise ConfigError(f"{key}: {written.metric} is accepted twice for this group; keep one entry")
            by_rule[rule].append(acceptance)
    return [replace(rule, accepted=tuple(sorted(found, key=_breadth))) for rule, found in by_rule.items()]


def _subject(acceptance: Acceptance) -> tuple[str, str, str | None]:
    return acceptance.attribute, acceptance.group, acceptance.segment


def _breadth(acceptance: Acceptance) -> tuple[int, bool]:
    """Returns a key by which the most specific acceptance sorts first."""
    return -len(parts_of(acceptance.attribute, acceptance.group)), acceptance.segment is None


def _acceptance(key: str, written: AcceptanceConfig, model: ModelConfig) -> Acceptance:
    """Returns an entry with its group under the name that it has in the counts."""
    if written.attribute not in model.groupings:
        raise ConfigError(f'{key}.attribute: no "{written.attribute}"; {suggest(written.attribute, model.groupings)}')
    if written.segment is not None and not model.split_by:
        raise ConfigError(f"{key}.segment: applies only to a model with split_by")
    names = model.groupings[written.attribute]
    groups = dict(parts_of(written.attribute, written.group)) if len(names) > 1 else {written.attribute: written.group}
    if groups.keys() != set(names):
        raise ConfigError(f'{key}.group: write one group for each part of {written.attribute}, joined by " & "')
    group = intersect([model.attributes[name].configured_group(groups[name]) for name in names])
    return Acceptance(group=group, **written.model_dump(exclude={"metric", "class_", "group"}))


def _rules_of(key: str, written: AcceptanceConfig, model: ModelConfig, rules: Sequence[Rule]) -> list[Rule]:
    """Returns the rules that an entry applies to, and raises if there is none."""
    on_groups = [rule for rule in rules if isinstance(CATALOGUE[rule.metric], GroupMetric)]
    on_metric = [rule for rule in on_groups if rule.metric == written.metric]
    if not on_metric:
        ruled = dict.fromkeys(rule.metric for rule in on_groups)
        raise ConfigError(
            f'{key}.metric: no rule judges groups on "{written.metric}"; {suggest(written.metric, ruled)}'
        )
    parts = set(model.groupings[written.attribute])
    covering = [rule for rule in on_metric if any(parts.issubset(model.groupings[name]) for name in rule.attributes)]
    if not covering:
        raise ConfigError(f"{key}.attribute: no rule on {written.metric} covers {written.attribute}")
    found = [rule for rule in covering if rule.class_ == (written.class_ or "")]
    if not found:
        raise ConfigError(f"{key}.class: must be that of the rule on {written.metric}")
    return found


def _check_limit(key: str, side: Side, limit: float | None, rules: Sequence[Rule]) -> None:
    """Refuses an accepted limit that loosens none of these rules, or that nothing could ever pass."""
    if limit is None:
        return
    metric, limits = rules[0].metric, [rule.limits[side] for rule in rules if side in rule.limits]
    low, high = CATALOGUE[metric].value_range
    if not limits:
        raise ConfigError(f"{key}.{side}: the rule on {metric} has no {side}")
    if not low < limit < high:
        raise ConfigError(f"{key}.{side}: {metric} lies between {low:g} and {high:g}, so {limit:g} is no limit")
    if side == "min" and limit >= max(limits):
        raise ConfigError(f"{key}.min: must be below the rule's {max(limits):g}")
    if side == "max" and limit <= min(limits):
        raise ConfigError(f"{key}.max: must be above the rule's {min(limits):g}")
