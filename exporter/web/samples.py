"""A snapshot as samples. Labels are rendered once for each group, which is most of the cost of an exposition."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress, starmap

import numpy as np
from numpy.typing import ArrayLike

from exporter.drift.alarms import Subject
from exporter.drift.snapshot import Gauge, Snapshot
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.reading import Reason
from exporter.fairness.spec import Scope
from exporter.web.report import Health

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


@dataclass
class Family:
    """The series of one gauge. A series' labels are the text between its braces."""

    _labels: list[str] = field(default_factory=list)
    _values: list[ArrayLike] = field(default_factory=list)

    def add(self, labels: list[str], values: ArrayLike) -> None:
        self._labels += labels
        self._values.append(values)

    def present(self) -> tuple[list[str], list[float]]:
        """Labels and values. What is not a finite number is left out."""
        values = np.concatenate(self._values, axis=None, dtype=float)
        finite = np.isfinite(values)
        return list(compress(self._labels, finite.tolist())), values[finite].tolist()


Samples = defaultdict[str, Family]  # by gauge name without the prefix


@lru_cache(10_000)
def _label(name: str, value: str) -> str:
    """An empty one is left out, as Prometheus would drop it."""
    return value and f'{name}="{value.translate(_ESCAPES)}"'


def label_text(labels: Mapping[str, str]) -> str:
    return ",".join(filter(None, starmap(_label, labels.items())))


def of_gauges(gauges: Iterable[Gauge], common: Mapping[str, str], samples: Samples | None = None) -> Samples:
    samples = defaultdict(Family) if samples is None else samples
    columns: dict[str, tuple[list[str], list[float]]] = defaultdict(lambda: ([], []))
    for name, labels, value in gauges:
        texts, values = columns[name]
        texts.append(label_text({**common, **labels}))
        values.append(value)
    for name, column in columns.items():
        samples[name].add(*column)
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
    samples: Samples = defaultdict(Family)
    windows = [label_text({**common, "window": window.name}) for window in snapshot.windows]
    for table in snapshot.tables:
        groups = _group_labels(table.scope, table.groups)
        labels = [f"{window},{group}" for window in windows for group in groups]
        sides = _sides(labels)
        for name, reading in table.readings.items():
            samples[name].add(labels, reading.value)
            if CATALOGUE[name].interval:
                samples[f"{name}_bound"].add(sides, reading.published_bounds)
    _add_verdicts(samples, snapshot, common)
    return of_gauges(_other_gauges(snapshot), common, samples)


@lru_cache(1000)
def _group_labels(scope: Scope, groups: tuple[str, ...]) -> list[str]:
    return [label_text({**scope.labels, "group": group}) for group in groups]


def _sides(labels: list[str]) -> list[str]:
    return [text + side for side in (',side="lower"', ',side="upper"') for text in labels]


def _add_verdicts(samples: Samples, snapshot: Snapshot, common: Mapping[str, str]) -> None:
    breaches: dict[tuple[str, str, Scope], set[str]] = defaultdict(set)
    for metric, window, scope, group in (episode.subject for episode in snapshot.breaches):
        breaches[metric, window, scope].add(group)
    for verdict in snapshot.verdicts:
        rule, table = verdict.rule, verdict.table
        prefix = label_text({**common, "metric": rule.metric, "window": rule.window})
        labels = [f"{prefix},{group}" for group in _group_labels(table.scope, table.groups)]
        unseen = breaches[rule.metric, rule.window, table.scope]
        breached = [group in unseen for group in table.groups]
        unseen.difference_update(table.groups)
        judged = np.where(verdict.judged, 1, np.nan)
        samples["breach"].add(labels, np.where(breached, 1, 0 * judged))
        samples["suspected"].add(labels, verdict.suspected * judged)
        samples["rule_value"].add(labels, verdict.value)
        samples["rule_bound"].add(_sides(labels), [bound[verdict.row] * judged for bound in verdict.reading.interval()])
    left = sorted(Subject(*about, group) for about, unseen in breaches.items() for group in unseen)
    of_gauges((Gauge("breach", subject.labels, 1.0) for subject in left), common, samples)


def _rule_gauges(snapshot: Snapshot) -> Iterable[Gauge]:
    """A segment without predictions in a rule's window is dormant, and not unjudged."""
    active = set()
    for verdict in snapshot.verdicts:
        rule, table = verdict.rule, verdict.table
        if (verdict.why != Reason.NOT_PRESENT).any():
            active.add((rule, table.scope.attribute))
            labels = {"metric": rule.metric, "window": rule.window, **table.scope.labels}
            yield Gauge("rule_judged", labels, float(verdict.judged.any()))
    refreshed = snapshot.windows or snapshot.withheld
    for rule in snapshot.rules:
        for attribute in rule.attributes:
            labels = {"metric": rule.metric, "window": rule.window, "attribute": attribute, "class": rule.class_}
            for side, limit in rule.limits.items():
                yield Gauge("limit", labels | {"side": side}, limit)
            if refreshed and (rule, attribute) not in active:
                yield Gauge("rule_judged", labels, 0.0)


def _other_gauges(snapshot: Snapshot) -> Iterable[Gauge]:
    yield from _rule_gauges(snapshot)
    for subject, widening in snapshot.widening.items():
        yield Gauge("widening", subject.labels, float(widening))
    yield from snapshot.signals
    for entry in snapshot.withheld:
        labels = {"window": entry.window, **entry.scope.labels, "group": entry.group, "reason": entry.reason.label}
        yield Gauge("withheld", labels, 1.0)
    for reason, rows in snapshot.unusable.items():
        yield Gauge("unusable_rows", {"reason": reason}, rows)
    for scope, by_value in snapshot.non_answers.items():
        yield from (Gauge("non_answer_rows", scope.labels | {"value": value}, rows) for value, rows in by_value.items())
    for window in snapshot.windows:
        yield Gauge("window_start_timestamp_seconds", {"window": window.name}, window.recent[0] * snapshot.width)
    if snapshot.width:
        yield Gauge("bucket_seconds", {}, snapshot.width)
    yield Gauge("complete_after_seconds", {}, snapshot.spec.complete_after)
