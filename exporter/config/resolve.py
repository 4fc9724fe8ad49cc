"""Resolves a model's config into what the statistics need: its spec, its rules and its retraining targets.

The checks that need the metric catalogue are made here, such as whether a rule could ever be judged.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from exporter.alarms.rules import Rule
from exporter.config.accepted import with_acceptances
from exporter.config.model import ModelConfig, RuleConfig, measures_of
from exporter.config.retrain import Retrain
from exporter.config.schema import Config
from exporter.core.errors import ConfigError, suggest
from exporter.core.values import intersect
from exporter.gate.performance import is_gated
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.data_quality_guards import RowsRead
from exporter.metrics.metric_kinds import Comparison, Count, GroupMetric, Metric
from exporter.metrics.spec import AttributeSpec, ModelSpec, Requirement
from exporter.metrics.worsening import SUFFIX

# The metrics that the built-in trainer can tune weights for. The first kind compares a rate among everyone, and the
# second a rate among the people whose outcome was favorable.
_TUNABLE_AMONG_EVERYONE = ("disparate_impact", "unfavorable_rate_ratio", "demographic_parity_gap")
TUNABLE_AMONG_FAVORABLE_LABEL = ("equal_opportunity_gap",)
_TUNABLE = (*_TUNABLE_AMONG_EVERYONE, *TUNABLE_AMONG_FAVORABLE_LABEL)
_USE_HANDOFF = "use command or webhook"


@dataclass(frozen=True)
class ResolvedModel:
    """A model's config together with the spec and the rules that follow from it."""

    name: str
    model: ModelConfig
    spec: ModelSpec
    rules: tuple[Rule, ...]
    targets: tuple[Rule, ...] = ()  # the rules that retraining answers to

    def in_force_at(self, now: float) -> ResolvedModel:
        """Returns the model without the acceptances that have expired by `now`."""
        rules, targets = (tuple(rule.in_force_at(now) for rule in each) for each in (self.rules, self.targets))
        return replace(self, rules=rules, targets=targets)

    def is_target(self, rule: Rule) -> bool:
        """Returns whether retraining answers to a rule, whatever limits it has for an accepted disparity."""
        return any((rule.metric, rule.window) == (target.metric, target.window) for target in self.targets)


def resolve_models(config: Config) -> dict[str, ResolvedModel]:
    return {name: resolve_model(name, model) for name, model in config.models.items()}


def resolve_model(name: str, model: ModelConfig) -> ResolvedModel:
    """Returns the resolved model. Raises a `ConfigError` for a metric, rule or `retrain` section that cannot work."""
    configured = model.rules if model.rules is not None else _default_rules(model)
    single = [(index, each) for index, rule in enumerate(configured) for each in _single_rules(rule)]
    spec = _model_spec(name, model, [rule for _, rule in single])
    for metric in model.export:
        _find_metric(f"models.{name}.export", metric, spec)
    rules: list[Rule] = []
    for index, rule_config in single:
        key = f"models.{name}.rules.{index}"
        _check_worsening(key, configured[index], spec)
        rule = _resolve_rule(key, rule_config, model, spec)
        if any(_overlap(rule, earlier) for earlier in rules):
            raise ConfigError(
                f"{key}: a second rule on {rule.metric} for the same window and attribute; "
                "give min and max in one rule, or another window"
            )
        rules.append(rule)
    rules = with_acceptances(name, model, rules)
    return ResolvedModel(name, model, spec, tuple(rules), _retraining_targets(name, model, rules))


def _single_rules(rule: RuleConfig) -> Iterator[RuleConfig]:
    """Yields a rule on the metric for `min` and `max`, and one on its worsening for `max_worsening`."""
    if rule.min is not None or rule.max is not None:
        yield rule
    if rule.max_worsening is not None:
        yield rule.model_copy(update={"metric": rule.metric + SUFFIX, "min": None, "max": rule.max_worsening})


def _check_worsening(key: str, rule: RuleConfig, spec: ModelSpec) -> None:
    """Refuses a `max_worsening` without a baseline, on a metric that has no worse direction, or out of its range."""
    if rule.max_worsening is None:
        return
    metric = _find_metric(f"{key}.metric", rule.metric, spec)
    if metric.name + SUFFIX not in CATALOGUE:
        raise ConfigError(f"{key}.max_worsening: does not apply to {metric.name}; give it a min or max")
    if Requirement.BASELINE not in spec.provides:
        raise ConfigError(f"{key}.max_worsening: needs a baseline; give the model one, with since and until")
    is_share = metric.value_range[1] == 1 or (isinstance(metric, Comparison) and metric.worse == "lower")
    if is_share and rule.max_worsening >= 1:
        raise ConfigError(f"{key}.max_worsening: {metric.name} cannot worsen by that much; write shares as 0.05, not 5")


def _default_rules(model: ModelConfig) -> list[RuleConfig]:
    """Returns the rules of a model that configures none. A regression gets none: its limits are in its own units."""
    outcomes_always_observed = model.outcomes is not None and model.outcomes.observed_when != "favorable"
    rules = []
    if model.task == "binary":
        rules.append(RuleConfig(metric="disparate_impact", min=0.8))
        if model.favorable == "negative":
            rules.append(RuleConfig(metric="unfavorable_rate_ratio", max=1.25))
        if outcomes_always_observed:
            rules.append(RuleConfig(metric="equal_opportunity_gap", max=0.1))
    if model.task != "regression" and outcomes_always_observed:
        rules.append(RuleConfig(metric="accuracy_gap", max=0.1))
    return rules


def _overlap(rule: Rule, other: Rule) -> bool:
    """Returns whether two rules limit the same metric, window and class for some attribute."""
    same_subject = (rule.metric, rule.window, rule.class_) == (other.metric, other.window, other.class_)
    return same_subject and not set(rule.attributes).isdisjoint(other.attributes)


def _model_spec(name: str, model: ModelConfig, rules: Sequence[RuleConfig]) -> ModelSpec:
    outcomes = model.outcomes
    return ModelSpec(
        model=name,
        attributes=tuple(_attribute_spec(model, attribute, parts) for attribute, parts in model.groupings.items()),
        provides=_requirements_met(model),
        windows=dict(model.windows),
        measures=measures_of(model),
        positive_is_favorable=model.favorable != "negative",
        matures_after=model.matures_after,
        complete_after=model.predictions.complete_after,
        observed_always=not outcomes or outcomes.observed_when != "favorable",
        representative=bool(outcomes and outcomes.representative),
        may_hide_repeats=model.predictions.person is None,
        min_group_size=model.min_group_size,
        features=tuple(model.features),
        requested=frozenset(model.export).union(rule.metric for rule in rules),
        class_is_favorable={name: direction == "favorable" for name, direction in model.classes.items()},
        ruled_classes=frozenset(rule.class_ for rule in rules if rule.class_),
    )


def _attribute_spec(model: ModelConfig, name: str, parts: tuple[str, ...]) -> AttributeSpec:
    """Returns the spec of an attribute, or of the intersection of the attributes in `parts`.

    An intersection has a reference group when each of its parts has one. It never has population shares.
    """
    attributes = [model.attributes[part] for part in parts]
    references = [attribute.configured_group(attribute.reference) for attribute in attributes if attribute.reference]
    reference = intersect(references) if len(references) == len(parts) else None
    population: dict[str, float] = {}
    if len(parts) == 1:
        for value, share in attributes[0].population.items():
            group = attributes[0].configured_group(value)
            population[group] = population.get(group, 0) + share
    configured_names = frozenset(value for attribute in attributes for value in attribute.configured_names)
    return AttributeSpec(name, reference, population, configured_names)


def _requirements_met(model: ModelConfig) -> frozenset[Requirement]:
    """Returns those of the metrics' requirements that this model's config meets."""
    given = {
        Requirement.BINARY: model.task == "binary",
        Requirement.CLASSES: model.task != "regression",
        Requirement.REGRESSION: model.task == "regression",
        Requirement.OUTCOMES: model.outcomes,
        Requirement.SCORE: model.predictions.score,
        Requirement.DECISION: model.predictions.decision,
        Requirement.VERSION: model.predictions.version,
        Requirement.PERSON: model.predictions.person,
        Requirement.ID: model.has_id_of_each_prediction,
        Requirement.SAMPLE_RATE: model.predictions.sample_rate,
        Requirement.CONTROL: model.control,
        Requirement.POPULATION: any(attribute.population for attribute in model.attributes.values()),
        Requirement.FEATURES: model.features,
        Requirement.BASELINE: model.baseline,
    }
    return frozenset(need for need, value in given.items() if value)


def _find_metric(key: str, name: str, spec: ModelSpec) -> Metric:
    """Returns the catalogue's metric of that name, or raises an error under `key` if this model cannot have it."""
    if name not in CATALOGUE:
        raise ConfigError(f'{key}: no metric "{name}"; {suggest(name, CATALOGUE)}')
    # A multiclass model has the binary metrics too, for one class against the rest.
    provides = spec.provides | {Requirement.BINARY} if spec.multiclass else spec.provides
    if lacking := [need.value for need in CATALOGUE[name].needs if need not in provides]:
        raise ConfigError(f"{key}: {name} needs {' and '.join(lacking)}, which this model lacks")
    return CATALOGUE[name]


def _resolve_rule(key: str, rule: RuleConfig, model: ModelConfig, spec: ModelSpec) -> Rule:
    """Returns the rule with its default window and attributes filled in, after checking it against the model."""
    metric = _find_metric(f"{key}.metric", rule.metric, spec)
    _check_limits(key, rule, metric, spec)
    needs_class = spec.multiclass and Requirement.BINARY in metric.needs
    if rule.class_ is None and needs_class:
        raise ConfigError(f"{key}.class: required; {metric.name} compares one class against the rest")
    if rule.class_ is not None and not needs_class:
        raise ConfigError(f"{key}.class: applies only to yes/no metrics of a model with task: multiclass")
    window_names = {window.seconds: window.name for window in model.windows}
    window = rule.window or model.longest_window
    if window.seconds not in window_names:
        raise ConfigError(
            f"{key}.window: {window.name} is not among the windows; add it, or {suggest('', spec.windows)}"
        )
    needs_population = Requirement.POPULATION in metric.needs
    choices = [attribute.name for attribute in spec.attributes if attribute.population or not needs_population]
    for attribute in rule.attributes or ():
        if attribute not in choices:
            raise ConfigError(f'{key}.attributes: {metric.name} has no "{attribute}"; {suggest(attribute, choices)}')
    if metric.name == "population_shift" and spec.features:
        choices.append("")  # the shift of a feature belongs to no attribute
    attributes = tuple(dict.fromkeys(rule.attributes or choices))
    return Rule(
        metric=metric.name,
        window=window_names[window.seconds],
        attributes=attributes,
        min=rule.min,
        max=rule.max,
        class_=rule.class_ or "",
        confirm=rule.confirm,
        definitions=tuple(_definition_digest(model, metric, attribute, rule.class_) for attribute in attributes),
    )


def _definition_digest(model: ModelConfig, metric: Metric, attribute: str, class_: str | None) -> str:
    """Returns a digest of the settings that decide what a metric says about an attribute, and of no others."""
    predictions = {"table", "query", "where", "time", "timezone", "prediction", "positive", "negative", "sample_rate"}
    if model.predictions.person:
        predictions.add("person")
    if Requirement.SCORE in metric.needs or model.predictions.threshold is not None:
        predictions |= {"score", "threshold"}
    if Requirement.DECISION in metric.needs:
        predictions.add("decision")
    grouping = {"column", "sql", "bins", "map", "reference"}
    keys: dict[str, Any] = {"task": True, "favorable": True, "split_by": True, "predictions": predictions}
    keys["attributes"] = dict.fromkeys(model.groupings.get(attribute, ()), grouping)
    if Requirement.OUTCOMES in metric.needs:
        keys["outcomes"] = {"table", "query", "where", "id", "label", "favorable", "unfavorable", "absent_means"}
    if metric.name.endswith(SUFFIX):
        keys["baseline"] = True
    if Requirement.CONTROL in metric.needs:
        keys["control"] = True
    settings = [model.model_dump(include=keys, exclude_defaults=True, warnings=False), model.classes.get(class_ or "")]
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def _check_limits(key: str, rule: RuleConfig, metric: Metric, spec: ModelSpec) -> None:
    """Refuses a rule that could never be judged, or whose answer is the same whatever the data."""
    if isinstance(metric, Count):
        raise ConfigError(f"{key}.metric: {metric.name} is a count, not a measure of fairness; alert on its gauge")
    of_unfavorable = RowsRead.OUTCOMES_OF_NEGATIVE if spec.positive_is_favorable else RowsRead.OUTCOMES_OF_POSITIVE
    unobserved = not spec.observed_always and not spec.representative
    if unobserved and isinstance(metric, GroupMetric) and metric.reads in (RowsRead.OUTCOMES, of_unfavorable):
        raise ConfigError(
            f"{key}.metric: {metric.name} needs outcomes of unfavorable predictions, "
            "and observed_when: favorable says that there are none"
        )
    low, high = metric.value_range
    for side, limit in (("min", rule.min), ("max", rule.max)):
        if limit is not None and not low < limit < high:
            raise ConfigError(
                f"{key}.{side}: {metric.name} lies between {low:g} and {high:g}, so {limit:g} is no limit; "
                "write shares as 0.1, not 10"
            )


def _retraining_targets(name: str, model: ModelConfig, rules: Sequence[Rule]) -> tuple[Rule, ...]:
    """Returns every rule on the metric that retraining targets. Refuses a `retrain` section that could never work."""
    retrain = model.retrain
    if retrain is None:
        return ()
    key = f"models.{name}.retrain"
    if retrain.features:
        _check_trainer(key, model, retrain)
    for attribute in retrain.weights.fixed:
        if attribute not in model.groupings:
            raise ConfigError(f'{key}.weights.fixed: no attribute "{attribute}"; {suggest(attribute, model.groupings)}')
    if not rules:
        raise ConfigError(f"{key}: needs a rule to answer to; add one under rules")
    metric = retrain.target or min(rules, key=lambda rule: rule.metric.endswith(SUFFIX)).metric
    targets = tuple(rule for rule in rules if rule.metric == metric)
    if not targets:
        ruled_metrics = dict.fromkeys(rule.metric for rule in rules)
        raise ConfigError(f'{key}.target: no rule on "{metric}"; {suggest(metric, ruled_metrics)}')
    if retrain.features:
        for rule in targets:
            _check_target(f"{key}.target", rule, tuned=retrain.weights.kind == "tuned")
    return targets


def _check_trainer(key: str, model: ModelConfig, retrain: Retrain) -> None:
    """Refuses a model that the built-in trainer cannot fit."""
    if model.task != "binary":
        raise ConfigError(f"{key}: the built-in trainer fits yes/no models, not task: {model.task}; {_USE_HANDOFF}")
    if model.split_by:
        raise ConfigError(
            f"{key}: the built-in trainer fits one model, and split_by judges each segment apart; {_USE_HANDOFF}"
        )
    if model.outcomes is None:
        raise ConfigError(f"{key}: the built-in trainer needs outcomes to learn from; add them, or {_USE_HANDOFF}")
    label = (retrain.data and retrain.data.label) or model.outcomes.label
    if retrain.data and label is None:
        raise ConfigError(f"{key}.data.label: required, since outcomes names no label")
    label_is_beside_features = retrain.data or not model.outcomes.has_table_or_query
    if label_is_beside_features and str(label).lower() in map(str.lower, retrain.features):
        raise ConfigError(f'{key}.features: "{label}" is the label, which is not known when predicting; remove it')


def _check_target(key: str, rule: Rule, *, tuned: bool) -> None:
    """Refuses a target that the built-in trainer cannot tune weights for, or that the gate cannot judge."""
    metric = CATALOGUE[rule.metric]
    if rule.metric.endswith(SUFFIX):
        raise ConfigError(f"{key}: the gate cannot judge max_worsening; name a rule with min or max, or {_USE_HANDOFF}")
    if tuned and rule.metric not in _TUNABLE:
        raise ConfigError(
            f"{key}: weights cannot be tuned for {rule.metric}; name a rule on one of {', '.join(_TUNABLE)}, "
            f"write weights: balanced, or {_USE_HANDOFF}"
        )
    if not is_gated(rule) or not isinstance(metric, Comparison):
        raise ConfigError(f"{key}: the gate cannot compare a candidate's groups on {rule.metric}; {_USE_HANDOFF}")
    if tuned and any((limit > metric.parity) == (side == "min") for side, limit in rule.limits.items()):
        raise ConfigError(f"{key}: weights are tuned towards parity, which the limit on {rule.metric} rules out")
