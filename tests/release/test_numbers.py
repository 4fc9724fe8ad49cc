"""Today's code gives the numbers that release 0.1.0 gave, from the same log."""

import json

from exporter.analysis.audit import Period, audit
from exporter.config.load import load_config
from exporter.config.resolve import resolve_models
from exporter.report.audit_records import json_records
from exporter.source.connection import open_sources
from tests.release.frozen import FROZEN, series, started, unintended_changes, unpacked
from tests.stores import NOW

_LABELS = ("model", "metric", "attribute", "segment", "class", "feature", "group")


def fields(document):
    """Each value of an audit, by its section and field, and the labels of its record."""
    return {
        (f"{section}.{field}", tuple((label, record[label]) for label in _LABELS if label in record)): value
        for section in ("groups", "findings", "columns", "models")
        for record in document[section]
        for field, value in record.items()
    }


def test_metrics_hold_every_golden_series():
    publisher, monitors = started(load_config(FROZEN / "fairness.yaml"))
    assert all(monitor.refresh(whole=True) for monitor in monitors.values())
    assert unintended_changes(series(unpacked("metrics.txt")), series(publisher.exposition())) == []


def test_the_audit_holds_every_golden_field():
    config = load_config(FROZEN / "fairness.yaml")
    databases = open_sources(config)
    today = json_records(
        [audit(resolved, databases[name], Period(), NOW, None) for name, resolved in resolve_models(config).items()]
    )
    assert unintended_changes(fields(json.loads(unpacked("audit.json"))), fields(json.loads(json.dumps(today)))) == []
