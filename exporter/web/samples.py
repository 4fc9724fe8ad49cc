"""A snapshot as samples. Labels are rendered once for each group, which is most of the cost of an exposition."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from exporter.drift.alarms import Subject
from exporter.drift.snapshot import Gauge, Snapshot
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.measure import Table
from exporter.tallies import Floats
from exporter.web.report import Health

# By gauge name without the prefix: the text between the braces, and the value.
Samples = defaultdict[str, list[tuple[str, float]]]

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def label_text(labels: Mapping[str, str]) -> str:
    """Empty labels are left out, as Prometheus would drop them."""
    return ",".join([f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels.items() if value])


def of_gauges(gauges: Iterable[Gauge], common: Mapping[str, str], samples: Samples | None = None) -> Samples:
    samples = defaultdict(list) if samples is None else samples
    for name, labels, value in gauges:
        if math.isfinite(value):
            samples[name].append((label_text({**common, **labels}), value))
    return samples


def of_health(model: str, health: Health) -> Samples:
    values = {
        "up": health.up,
        "refresh_duration_seconds": health.duration,
        "refresh_interval_seconds": health.interval,
        "last_refresh_timestamp_seconds": health.last_refresh,
        "last_prediction_timestamp_seconds": health.last_prediction,
        "recount_age_seconds": health.recount_age,
        "recount_every_seconds": health.recount_every,
        "load_progress_ratio": health.progress,
        "state_up": health.state_up,
    }
    return of_gauges((Gauge(n, {}, float(v)) for n, v in values.items() if v is not None), {"model": model})


def of_snapshot(snapshot: Snapshot, extra: Mapping[str, str] | None = None) -> Samples:
    common = {"model": snapshot.spec.model, **(extra or {})}
    samples: Samples = defaultdict(list)
    windows = [label_text({**common, "window": window.name}) for window in snapshot.windows]
    for table in snapshot.tables:
        groups = _group_labels(table)
        labels = [f"{window},{group}" for window in windows for group in groups]
        for name, reading in table.readings.items():
            _add(samples, name, labels, reading.value)
            if CATALOGUE[name].interval:
                _add_bounds(samples, f"{name}_bound", labels, reading.interval(), reading.why == 0)
    _add_verdicts(samples, snapshot, common)
    return of_gauges(_other_gauges(snapshot), common, samples)


def _group_labels(table: Table) -> list[str]:
    scope = table.scope.labels
    return [label_text({**scope, "group": group}) for group in table.groups]


def _add(samples: Samples, name: str, labels: list[str], values: Floats, suffix: str = "") -> None:
    """What is not a finite number is left out."""
    present = [(text + suffix, v) for text, v in zip(labels, values.ravel().tolist(), strict=True) if v - v == 0]
    samples[name] += present


def _add_bounds(samples: Samples, name: str, labels: list[str], bounds: Iterable[Floats], shown: object) -> None:
    for side, bound in zip(("lower", "upper"), bounds, strict=True):
        _add(samples, name, labels, np.where(shown, bound, np.nan), f',side="{side}"')  # type: ignore[call-overload]


def _add_verdicts(samples: Samples, snapshot: Snapshot, common: Mapping[str, str]) -> None:
    rows = {window.name: row for row, window in enumerate(snapshot.windows)}
    unjudged = {episode.subject for episode in snapshot.breaches}
    for verdict in snapshot.verdicts:
        rule, table = verdict.rule, verdict.table
        prefix = label_text({**common, "metric": rule.metric, "window": rule.window})
        labels = [f"{prefix},{group}" for group in _group_labels(table)]
        subjects = [Subject(rule.metric, rule.window, table.scope, group) for group in table.groups]
        breached = np.array([subject in unjudged for subject in subjects], dtype=bool)
        unjudged.difference_update(subjects)
        _add(samples, "breach", labels, np.where(verdict.judged | breached, breached, np.nan))
        _add(samples, "suspected", labels, np.where(verdict.judged, verdict.suspected, np.nan))
        _add(samples, "rule_value", labels, verdict.value)
        bounds = (bound[rows[rule.window]] for bound in table.readings[rule.metric].interval())
        _add_bounds(samples, "rule_bound", labels, bounds, verdict.judged)
    of_gauges((Gauge("breach", subject.labels, 1.0) for subject in sorted(unjudged)), common, samples)


def _other_gauges(snapshot: Snapshot) -> Iterable[Gauge]:
    for rule in snapshot.rules:
        for attribute in rule.attributes:
            labels = {
                "metric": rule.metric,
                "window": rule.window,
                "attribute": attribute,
                "class": rule.class_,
            }
            for side, limit in (("min", rule.min), ("max", rule.max)):
                if limit is not None:
                    yield Gauge("limit", labels | {"side": side}, limit)
            verdicts = (v for v in snapshot.verdicts if v.rule == rule and v.table.scope.attribute == attribute)
            yield Gauge("rule_judged", labels, float(any(verdict.judged.any() for verdict in verdicts)))
    for subject, widening in snapshot.widening.items():
        yield Gauge("widening", subject.labels, float(widening))
    yield from snapshot.signals
    for entry in snapshot.withheld:
        labels = {
            "window": entry.window,
            **entry.scope.labels,
            "group": entry.group,
            "reason": entry.reason.label,
        }
        yield Gauge("withheld", labels, 1.0)
    for reason, rows in snapshot.unusable.items():
        yield Gauge("unusable_rows", {"reason": reason}, rows)
    for window in snapshot.windows:
        yield Gauge("window_start_timestamp_seconds", {"window": window.name}, window.recent[0] * snapshot.width)
    if snapshot.width:
        yield Gauge("bucket_seconds", {}, snapshot.width)
    yield Gauge("complete_after_seconds", {}, snapshot.spec.complete_after)
