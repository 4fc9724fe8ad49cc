"""Each alert under `promtool test rules`. Two replicas must raise one alert."""

import json
import subprocess

import pytest

from tests.grafana.alert_cases import CASES
from tests.grafana.generated import PROMETHEUS_RULES, RULES_FILE
from tests.grafana.series import MINUTES
from tests.servers import find_program

RULES = {rule["alert"]: rule for rule in PROMETHEUS_RULES}


def test_each_alert_has_a_firing_and_a_quiet_case():
    covered = {("Fairness" + case.alert, bool(case.summary)) for case in CASES}
    assert covered == {(name, fires) for name in RULES for fires in (True, False)}


@pytest.mark.parametrize("case", CASES, ids=lambda c: f"{c.alert} {'fires' if c.summary else 'is quiet'}: {c.when}")
def test_an_alert_fires_or_stays_quiet_as_its_case_says(case, tmp_path):
    rule = RULES["Fairness" + case.alert]
    labels = {"job": "fx", "model": "loans", **rule["labels"], **case.labels}
    texts = {"summary": case.summary, "description": case.description or rule["annotations"]["description"]}
    alert = {
        "exp_labels": {name: value for name, value in labels.items() if value},
        "exp_annotations": rule["annotations"] | texts,
    }
    check = {
        "eval_time": f"{MINUTES}m",
        "alertname": rule["alert"],
        "exp_alerts": [alert] if case.summary else [],
    }
    test = {"interval": "1m", "input_series": case.given, "alert_rule_test": [check]}
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES_FILE)], "tests": [test]}))
    command = [find_program("promtool"), "test", "rules", tmp_path / "test.yml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
