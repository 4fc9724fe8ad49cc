"""The committed files, parsed."""

import json
from pathlib import Path

from ruamel.yaml import YAML

ROOT = Path(__file__).parents[2]
RULES_FILE = ROOT / "deploy/prometheus/rules.yml"


def read_yaml(path):
    return YAML(typ="safe").load(ROOT / path)


def alertmanager_config(exporter, model, token_file):
    """Returns the shipped example, set to retrain this exporter's model, and to notify within seconds."""
    text = (ROOT / "deploy/prometheus/alertmanager.yml").read_text()
    text = text.replace("fairness-exporter:19780", exporter.address).replace("loans", model)
    config = YAML(typ="safe").load(text.replace("/run/secrets/retrain-token", str(token_file)))
    config["route"] |= {"group_wait": "1s", "group_interval": "1s"}
    return config


def rules_of(document):
    return [rule for group in document["groups"] for rule in group["rules"]]


def panels_of(dashboard):
    """Lists every panel that is not a row, including those inside collapsed rows."""
    nested = [inner for panel in dashboard["panels"] for inner in panel.get("panels", [])]
    return [panel for panel in [*dashboard["panels"], *nested] if panel["type"] != "row"]


DASHBOARDS = {
    path.stem: json.loads(path.read_text(encoding="utf-8")) for path in sorted(ROOT.glob("grafana/dashboards/*.json"))
}
GRAFANA_ALERTS = read_yaml("grafana/provisioning/alerting/fairness.yaml")
PROMETHEUS_RULES = rules_of(read_yaml(RULES_FILE))
