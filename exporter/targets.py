"""The rules that retraining answers to, and what the built-in trainer can do about them."""

from collections.abc import Sequence

from exporter.config.model import Model
from exporter.config.retrain import Retrain
from exporter.drift.rules import Rule
from exporter.errors import ConfigError, suggest
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.metric import Comparison
from exporter.gate.evaluation import is_gated

# Whether the rate to even out is that among people whose outcome was favorable, and not among everyone.
TUNABLE = {
    "disparate_impact": False,
    "unfavorable_rate_ratio": False,
    "demographic_parity_gap": False,
    "equal_opportunity_gap": True,
}
_ELSEWHERE = "use command or webhook"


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
