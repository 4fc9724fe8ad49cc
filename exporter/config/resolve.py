"""From a model's config to what the pure statistics need, with the checks that need the catalogue.

The rules that retraining answers to, and what the built-in trainer can do about them.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from exporter.alarms.rules import Rule
from exporter.config.model import Model, RuleConfig, measures_of
from exporter.config.retrain import Retrain
from exporter.config.schema import Config
from exporter.core.errors import ConfigError, suggest
from exporter.core.values import intersect
from exporter.gate.performance import is_gated
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.guards import RowsRead
from exporter.metrics.metric_kinds import Comparison, Count, GroupMetric, Metric
from exporter.metrics.spec import AttributeSpec, ModelSpec, Requirement

# Whether the rate to even out is that among people whose outcome was favorable, and not among everyone.
TUNABLE = {
    "disparate_impact": False,
    "unfavorable_rate_ratio": False,
    "demographic_parity_gap": False,
    "equal_opportunity_gap": True,
}
_ELSEWHERE = "use command or webhook"


@dataclass(frozen=True)
class ResolvedModel:
    name: str
    model: Model
    spec: ModelSpec
    rules: tuple[Rule, ...]
    targets: tuple[Rule, ...] = ()  # those that retraining answers to


def resolve_models(config: Config) -> dict[str, ResolvedModel]:
    return {name: resolve_model(name, model) for name, model in config.models.items()}


def resolve_model(name: str, model: Model) -> ResolvedModel:
    configured = model.rules if model.rules is not None else _default_rules(model)
    outcomes = model.outcomes
    spec = ModelSpec(
        model=name,
        attributes=tuple(_attribute(model, *grouping) for grouping in model.groupings.items()),
        provides=_provides(model),
        windows=dict(model.windows),
        measures=measures_of(model),
        positive_is_favorable=model.favorable != "negative",
        matures_after=model.matures_after,
        complete_after=model.predictions.complete_after,
        observed_always=not outcomes or outcomes.observed_when != "favorable",
        representative=bool(outcomes and outcomes.representative),
        min_group_size=model.min_group_size,
        features=tuple(model.features),
        requested=frozenset(model.export).union(rule.metric for rule in configured),
        class_is_favorable={name: direction == "favorable" for name, direction in model.classes.items()},
        ruled_classes=frozenset(rule.class_ for rule in configured if rule.class_),
    )
    for metric in model.export:
        _metric(f"models.{name}.export", metric, spec)
    rules: list[Rule] = []
    for index, written in enumerate(configured):
        key = f"models.{name}.rules.{index}"
        rule = _rule(key, written, model, spec)
        for other in rules:
            same = (other.metric, other.window, other.class_) == (rule.metric, rule.window, rule.class_)
            if same and set(other.attributes) & set(rule.attributes):
                raise ConfigError(
                    f"{key}: a second rule on {rule.metric} for the same window and attribute; "
                    "give min and max in one rule, or another window"
                )
        rules.append(rule)
    return ResolvedModel(name, model, spec, tuple(rules), target_rules(name, model, rules))


def _attribute(model: Model, name: str, parts: tuple[str, ...]) -> AttributeSpec:
    """An intersection has a reference when each of its parts has one."""
    options = [model.attributes[part] for part in parts]
    references = [option.configured_group(option.reference) for option in options if option.reference]
    population: dict[str, float] = {}
    for value, share in options[0].population.items() if len(parts) == 1 else ():
        group = options[0].configured_group(value)
        population[group] = population.get(group, 0) + share
    reference = intersect(references) if len(references) == len(parts) else None
    return AttributeSpec(name, reference, population, frozenset[str]().union(*(option.named for option in options)))


def _provides(model: Model) -> frozenset[Requirement]:
    given = {
        Requirement.BINARY: model.task == "binary",
        Requirement.CLASSES: model.task != "regression",
        Requirement.REGRESSION: model.task == "regression",
        Requirement.OUTCOMES: model.outcomes,
        Requirement.SCORE: model.predictions.score,
        Requirement.DECISION: model.predictions.decision,
        Requirement.VERSION: model.predictions.version,
        Requirement.SAMPLE_RATE: model.predictions.sample_rate,
        Requirement.CONTROL: model.control,
        Requirement.POPULATION: any(attribute.population for attribute in model.attributes.values()),
        Requirement.FEATURES: model.features,
        Requirement.BASELINE: model.baseline,
    }
    return frozenset(need for need, value in given.items() if value)


def _default_rules(model: Model) -> list[RuleConfig]:
    """A regression has none, since its limits are in its own units."""
    binary = model.task == "binary"
    observed = model.outcomes is not None and model.outcomes.observed_when != "favorable"
    defaults = (
        (binary, RuleConfig(metric="disparate_impact", min=0.8)),
        (binary and model.favorable == "negative", RuleConfig(metric="unfavorable_rate_ratio", max=1.25)),
        (binary and observed, RuleConfig(metric="equal_opportunity_gap", max=0.1)),
        (model.task != "regression" and observed, RuleConfig(metric="accuracy_gap", max=0.1)),
    )
    return [rule for applies, rule in defaults if applies]


def _metric(key: str, name: str, spec: ModelSpec) -> Metric:
    if name not in CATALOGUE:
        raise ConfigError(f'{key}: no metric "{name}"; {suggest(name, CATALOGUE)}')
    provides = spec.provides | {Requirement.BINARY} if spec.multiclass else spec.provides
    if lacking := [need.value for need in CATALOGUE[name].needs if need not in provides]:
        raise ConfigError(f"{key}: {name} needs {' and '.join(lacking)}, which this model lacks")
    return CATALOGUE[name]


def _rule(key: str, written: RuleConfig, model: Model, spec: ModelSpec) -> Rule:
    metric = _metric(f"{key}.metric", written.metric, spec)
    _check_limits(key, written, metric, spec)
    if written.class_ is None and spec.multiclass and Requirement.BINARY in metric.needs:
        raise ConfigError(f"{key}.class: required; {metric.name} compares one class against the rest")
    if written.class_ is not None and not (spec.multiclass and Requirement.BINARY in metric.needs):
        raise ConfigError(f"{key}.class: applies only to yes/no metrics of a model with task: multiclass")
    names = {window.seconds: window.name for window in model.windows}
    window = written.window or model.longest
    if window.seconds not in names:
        raise ConfigError(
            f"{key}.window: {window.name} is not among the windows; add it, or {suggest('', spec.windows)}"
        )
    choices = [a.name for a in spec.attributes if a.population or Requirement.POPULATION not in metric.needs]
    for attribute in written.attributes or ():
        if attribute not in choices:
            raise ConfigError(f'{key}.attributes: {metric.name} has no "{attribute}"; {suggest(attribute, choices)}')
    if metric.name == "population_shift" and spec.features:
        choices.append("")
    attributes = tuple(dict.fromkeys(written.attributes or choices))
    return Rule(
        metric=metric.name,
        window=names[window.seconds],
        attributes=attributes,
        min=written.min,
        max=written.max,
        class_=written.class_ or "",
        confirm=written.confirm,
        definitions=tuple(_definition(model, metric, attribute, written.class_) for attribute in attributes),
    )


def _definition(model: Model, metric: Metric, attribute: str, class_: str | None) -> str:
    """A digest of the settings that decide what a metric says about an attribute, and of no others."""
    predictions = {"table", "query", "where", "time", "timezone", "prediction", "positive", "negative", "sample_rate"}
    if Requirement.SCORE in metric.needs or model.predictions.threshold is not None:
        predictions |= {"score", "threshold"}
    if Requirement.DECISION in metric.needs:
        predictions.add("decision")
    grouping = {"column", "sql", "bins", "map", "reference"}
    keys: dict[str, Any] = {"task": True, "favorable": True, "split_by": True, "predictions": predictions}
    keys["attributes"] = dict.fromkeys(model.groupings.get(attribute, ()), grouping)
    if Requirement.OUTCOMES in metric.needs:
        keys["outcomes"] = {"table", "query", "where", "id", "label", "favorable", "unfavorable", "absent_means"}
    if Requirement.CONTROL in metric.needs:
        keys["control"] = True
    settings = [model.model_dump(include=keys, exclude_defaults=True, warnings=False), model.classes.get(class_ or "")]
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def _check_limits(key: str, written: RuleConfig, metric: Metric, spec: ModelSpec) -> None:
    """Refuse a rule that could never be judged, or whose answer is the same whatever the data."""
    if isinstance(metric, Count):
        raise ConfigError(f"{key}.metric: {metric.name} is a count, not a measure of fairness; alert on its gauge")
    refused = RowsRead.OUTCOMES_OF_NEGATIVE if spec.positive_is_favorable else RowsRead.OUTCOMES_OF_POSITIVE
    unobserved = not spec.observed_always and not spec.representative
    if unobserved and isinstance(metric, GroupMetric) and metric.reads in (RowsRead.OUTCOMES, refused):
        raise ConfigError(
            f"{key}.metric: {metric.name} needs outcomes of unfavorable predictions, "
            "and observed_when: favorable says that there are none"
        )
    low, high = metric.span
    for side, limit in (("min", written.min), ("max", written.max)):
        if limit is not None and not low < limit < high:
            raise ConfigError(
                f"{key}.{side}: {metric.name} lies between {low:g} and {high:g}, so {limit:g} is no limit; "
                "write shares as 0.1, not 10"
            )


def target_rules(name: str, model: Model, rules: Sequence[Rule]) -> tuple[Rule, ...]:
    """Every rule on the target's metric. Refuses a `retrain` section that could never work."""
    if (retrain := model.retrain) is None:
        return ()
    key = f"models.{name}.retrain"
    if retrain.features:
        _check_trainer(key, model, retrain)
    for attribute in retrain.weights.fixed:
        if attribute not in model.groupings:
            raise ConfigError(f'{key}.weights.fixed: no attribute "{attribute}"; {suggest(attribute, model.groupings)}')
    if not rules:
        raise ConfigError(f"{key}: needs a rule to answer to; add one under rules")
    metric = retrain.target or rules[0].metric
    targets = tuple(rule for rule in rules if rule.metric == metric)
    if not targets:
        raise ConfigError(f'{key}.target: no rule on "{metric}"; {suggest(metric, {r.metric: r for r in rules})}')
    for rule in targets if retrain.features else ():
        _check_target(f"{key}.target", rule, tuned=retrain.weights.kind == "tuned")
    return targets


def _check_trainer(key: str, model: Model, retrain: Retrain) -> None:
    if model.task != "binary":
        raise ConfigError(f"{key}: the built-in trainer fits yes/no models, not task: {model.task}; {_ELSEWHERE}")
    if model.split_by:
        raise ConfigError(
            f"{key}: the built-in trainer fits one model, and split_by judges each segment apart; {_ELSEWHERE}"
        )
    if model.outcomes is None:
        raise ConfigError(f"{key}: the built-in trainer needs outcomes to learn from; add them, or {_ELSEWHERE}")
    label = (retrain.data and retrain.data.label) or model.outcomes.label
    if retrain.data and label is None:
        raise ConfigError(f"{key}.data.label: required, since outcomes names no label")
    if (retrain.data or not model.outcomes.named) and str(label).lower() in map(str.lower, retrain.features):
        raise ConfigError(f'{key}.features: "{label}" is the label, which is not known when predicting; remove it')


def _check_target(key: str, rule: Rule, *, tuned: bool) -> None:
    metric = CATALOGUE[rule.metric]
    if tuned and rule.metric not in TUNABLE:
        raise ConfigError(
            f"{key}: weights cannot be tuned for {rule.metric}; name a rule on one of {', '.join(TUNABLE)}, "
            f"write weights: balanced, or {_ELSEWHERE}"
        )
    if not is_gated(rule) or not isinstance(metric, Comparison):
        raise ConfigError(f"{key}: the gate cannot compare a candidate's groups on {rule.metric}; {_ELSEWHERE}")
    if tuned and any((limit > metric.parity) == (side == "min") for side, limit in rule.limits.items()):
        raise ConfigError(f"{key}: weights are tuned towards parity, which the limit on {rule.metric} rules out")
