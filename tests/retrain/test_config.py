"""Which `retrain` settings are refused, and with what message."""

import re
from dataclasses import replace

import pytest

from exporter.core.errors import ConfigError
from tests.retrain.lending import RULE, request_for

COMMAND = {"features": None, "max_accuracy_loss": None, "command": ["train"]}
HOOK = {"features": None, "max_accuracy_loss": None}
UNSUPPORTED = {
    "task: regression": {
        "task": "regression",
        "outcomes": {"favorable": None},
        "rules": [{"metric": "mean_error_gap", "max": 1}],
    },
    "task: multiclass": {"task": "multiclass", "outcomes": {"favorable": None}, "rules": None},
    "split_by judges": {"split_by": "area"},
    "needs outcomes": {"outcomes": None},
    "cannot be tuned for accuracy_gap": {"rules": [{"metric": "accuracy_gap", "max": 0.1}, RULE]},
    "towards parity": {"rules": [RULE | {"min": 1.1}]},
}


@pytest.mark.parametrize("reason", UNSUPPORTED)
def test_what_the_trainer_cannot_do_is_refused_and_left_to_a_command(sqlite, reason):
    with pytest.raises(ConfigError, match=f"models.m.retrain.*{reason}"):
        request_for(sqlite, UNSUPPORTED[reason])
    assert request_for(sqlite, UNSUPPORTED[reason] | {"retrain": COMMAND}).resolved.targets


@pytest.mark.parametrize(
    ("retrain", "message"),
    [
        ({"target": "disparate_impakt"}, 'target: no rule on "disparate_impakt"; did you mean "disparate_impact"'),
        ({"command": ["train"]}, "give one of features"),
        ({"features": ["x", "label"]}, '"label" is the label'),
        ({"weights": "heavy"}, "weights: write tuned, balanced"),
        ({"weights": {"fixed": {"sex": {"f": 2}}}}, 'no attribute "sex"'),
        ({"weights": {"fixed": {"g": {"b": 0}}}}, "weights.fixed.g.b: must be greater"),
        ({"estimator": "models.py"}, "estimator: write MODULE:FUNCTION"),
        ({"max_rows": 10**9}, "max_rows: must be less than or equal to 5000000"),
        ({"promote": "sh deploy.sh"}, "promote: no shell is used"),
        (COMMAND | {"promote": ["deploy"]}, "promote: applies only to the built-in trainer"),
        (COMMAND | {"weights": "tuned"}, "only the built-in trainer can tune"),
        (HOOK | {"webhook": {"url": "file:///canary"}}, "webhook.url: write an http"),
        (HOOK | {"webhook": {"url": "http://host:canary/"}}, "webhook.url: write an http"),
        (HOOK | {"webhook": {"url": "http://host/", "headers": {"A": "canary\nB: c"}}}, "headers: write Name"),
    ],
)
def test_a_mistake_is_named(sqlite, retrain, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as raised:
        request_for(sqlite, {"retrain": retrain})
    assert "canary" not in str(raised.value)


@pytest.mark.parametrize("weights", ["tuned", "balanced"])
@pytest.mark.parametrize(("limits", "target"), [({}, None), ({"min": 0.8}, "disparate_impact_worsening")])
def test_max_worsening_is_no_target_for_the_trainer(sqlite, weights, limits, target):
    changes = {
        "baseline": {"since": "2026-01-01", "until": "2026-02-01"},
        "rules": [{"metric": "disparate_impact", "max_worsening": 0.05, **limits}],
        "retrain": {"weights": weights} | ({"target": target} if target else {}),
    }
    with pytest.raises(ConfigError, match=r"retrain\.target: .*worsening.*use command or webhook"):
        request_for(sqlite, changes)


def test_a_short_token_is_refused_without_being_shown(sqlite):
    with pytest.raises(ConfigError, match="retrain_token: needs 16") as raised:
        request_for(sqlite, retrain_token="canary")
    assert "canary" not in str(raised.value)


def test_any_model_name_gives_a_file_of_its_own_inside_the_output(sqlite):
    request, names = request_for(sqlite), ["../../x", "/x", "_x", "-rf", "a.b", "a b", "ü" * 200]
    paths = {replace(request, resolved=replace(request.resolved, name=name)).artifact for name in names}
    assert len(paths) == len(names)
    assert all(
        path.parent == sqlite.folder / "models" and re.fullmatch(r"\w[\w-]{,99}\.skops", path.name) for path in paths
    )
