"""A model gets the rules that apply to it, and a rule that could never work is refused."""

from pathlib import Path

import pytest

from exporter.config.load import parse_config
from exporter.config.resolve import resolve_models
from exporter.core.errors import ConfigError
from tests.stores import MODEL, merged

IMPACT = {"metric": "disparate_impact", "min": 0.8}
ACCURACY = {"metric": "accuracy_gap", "max": 0.1}
MULTICLASS = {"task": "multiclass", "outcomes": {"favorable": None}}
REGRESSION = {"task": "regression", "outcomes": {"favorable": None}}
APPROVED_ONLY = {"outcomes": {"observed_when": "favorable"}}


def rules(changes):
    document = {"sources": {"db": {"url": "sqlite:///log.db"}}, "models": {"m": merged(MODEL, changes)}}
    return resolve_models(parse_config(document, Path()))["m"].rules


@pytest.mark.parametrize(
    ("changes", "written", "message"),
    [
        ({}, [IMPACT | {"metric": "disparate"}], '0.metric: no metric "disparate"; did you mean "disparate_impact"'),
        ({"outcomes": None}, [ACCURACY], "0.metric: accuracy_gap needs outcomes"),
        ({}, [{"metric": "calibration_gap", "max": 0.1}], "0.metric: calibration_gap needs predictions.score"),
        (REGRESSION, [IMPACT], "0.metric: disparate_impact needs yes/no predictions"),
        ({}, [{"metric": "predictions", "min": 5}], "0.metric: predictions is a count"),
        (APPROVED_ONLY, [ACCURACY], "0.metric: accuracy_gap needs outcomes of unfavorable predictions"),
        (APPROVED_ONLY | {"favorable": "negative"}, [{"metric": "precision", "min": 0.5}], "0.metric: precision needs"),
        ({}, [ACCURACY | {"max": 10}], "0.max: .*write shares as 0.1, not 10"),
        ({}, [{"metric": "accuracy"}], "0: a rule needs min, max or max_worsening"),
        ({}, [IMPACT | {"max": 0.7}], "0.max: must be above min"),
        ({}, [IMPACT | {"window": "2d"}], "0.window: 2d is not among the windows"),
        ({}, [IMPACT | {"attributes": "gg"}], '0.attributes: .*did you mean "g"'),
        ({}, [IMPACT | {"class": "a"}], "0.class: applies only to"),
        (MULTICLASS, [IMPACT], "0.class: required"),
        ({}, [IMPACT, IMPACT | {"min": 0.9, "window": "720h"}], "1: a second rule on disparate_impact"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(changes, written, message):
    with pytest.raises(ConfigError, match=f"^models.m.rules.{message}"):
        rules(changes | {"rules": written})


@pytest.mark.parametrize(
    ("changes", "metrics"),
    [
        ({}, ["disparate_impact", "equal_opportunity_gap", "accuracy_gap"]),
        ({"outcomes": None, "favorable": "negative"}, ["disparate_impact", "unfavorable_rate_ratio"]),
        (APPROVED_ONLY, ["disparate_impact"]),
        (APPROVED_ONLY | {"rules": [{"metric": "precision", "min": 0.5}]}, ["precision"]),
        (MULTICLASS, ["accuracy_gap"]),
        (REGRESSION, []),
        ({"rules": [IMPACT, IMPACT | {"window": "1d"}]}, ["disparate_impact"] * 2),
    ],
)
def test_a_model_gets_the_rules_that_apply_to_it(changes, metrics):
    assert [rule.metric for rule in rules(changes)] == metrics
