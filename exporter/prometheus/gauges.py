"""The name and help text of every gauge, without the `fairness_` prefix.

A snapshot as samples. Labels are rendered once for each group, which is most of the cost of an exposition.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from exporter.alarms.episodes import AlarmSubject
from exporter.alarms.evaluation import Evaluation
from exporter.alarms.health import Health
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.results import Reason
from exporter.metrics.spec import Scope

PREFIX = "fairness_"

ALARM_GAUGES = {
    "breach": "1 while a breach is confirmed, outages included; 0 when judged and not; otherwise absent.",
    "suspected": "1 while the whole interval on the rule's window is past the limit.",
    "widening": "1 while the gap is growing.",
    "limit": "The configured limit of a rule.",
    "rule_value": "The value of a rule's metric on the rule's window.",
    "rule_bound": "The 95% interval of fairness_rule_value.",
    "rule_judged": "1 if the rule could be judged for some group of the attribute and segment, and 0 if for none.",
    "feedback_signal": "1 while a trend consistent with a feedback loop holds; 0 where tested and not found.",
    "version_disparate_impact": "Disparate impact of one recent model version, in the longest window.",
    "version_disparate_impact_bound": "95% confidence bounds of fairness_version_disparate_impact.",
    "version_predictions": "Usable predictions of one recent model version, in the longest window.",
}

DATA_GAUGES = {
    "withheld": "1 for each reason why numbers are absent.",
    "unusable_rows": "Rows left out of the longest window, recent or matured.",
    "non_answer_rows": "Rows in the longest window whose value, such as n/a, was taken as (missing).",
    "window_start_timestamp_seconds": "The earliest prediction time in the window.",
    "bucket_seconds": "The length of a bucket.",
    "complete_after_seconds": "How long after its time a prediction may be loaded.",
    "last_prediction_timestamp_seconds": "The time of the latest prediction.",
}

HEALTH_GAUGES = {
    "up": "1 if the last refresh worked, and 0 if it failed; absent until the first one ends.",
    "refresh_duration_seconds": "How long the last refresh took in all.",
    "refresh_interval_seconds": "The time between refreshes.",
    "last_refresh_timestamp_seconds": "When the last refresh that worked began.",
    "recount_age_seconds": "For how long the bucket longest unchecked has not been recounted.",
    "recount_every_seconds": "For how long a bucket should go unchecked at the most.",
    "load_progress_ratio": "How much of a long count is done; absent when none is under way.",
    "state_up": "1 if the state database could last be read and written.",
    "config_last_reload_successful": "0 if the last SIGHUP met a bad config, which left the old one running.",
    "build_info": "Always 1, with the version as a label.",
}

RETRAIN_GAUGES = {
    "retrain_jobs": "Retraining jobs, by their present status.",
    "retrain_last_job_timestamp_seconds": "When the model's newest retraining job reached its present status.",
    "retrain_given_up": "1 while a breach has outlasted three jobs, so that no more start.",
}

METRIC_GAUGES = {name: metric.help for name, metric in CATALOGUE.items()} | {
    f"{name}_bound": f"The 95% interval of {PREFIX}{name}." for name, metric in CATALOGUE.items() if metric.interval
}

HELP = METRIC_GAUGES | ALARM_GAUGES | DATA_GAUGES | HEALTH_GAUGES | RETRAIN_GAUGES

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Gauge(NamedTuple):
    """This is one sample. Its name lacks the `fairness_` prefix, and its labels lack `model`."""

    name: str
    labels: dict[str, str]
    value: float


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


def of_evaluation(evaluation: Evaluation, extra: Mapping[str, str] | None = None) -> Samples:
    common = {"model": evaluation.spec.model, **(extra or {})}
    samples: Samples = defaultdict(Family)
    windows = [label_text({**common, "window": window.name}) for window in evaluation.windows]
    for table in evaluation.tables:
        groups = _group_labels(table.scope, table.groups)
        labels = [f"{window},{group}" for window in windows for group in groups]
        sides = _sides(labels)
        for name, result in table.results.items():
            samples[name].add(labels, result.value)
            if CATALOGUE[name].interval:
                samples[f"{name}_bound"].add(sides, result.published_bounds)
    _add_verdicts(samples, evaluation, common)
    return of_gauges(_other_gauges(evaluation), common, samples)


@lru_cache(1000)
def _group_labels(scope: Scope, groups: tuple[str, ...]) -> list[str]:
    return [label_text({**scope.labels, "group": group}) for group in groups]


def _sides(labels: list[str]) -> list[str]:
    return [text + side for side in (',side="lower"', ',side="upper"') for text in labels]


def _add_verdicts(samples: Samples, evaluation: Evaluation, common: Mapping[str, str]) -> None:
    breaches: dict[tuple[str, str, Scope], set[str]] = defaultdict(set)
    for metric, window, scope, group in (episode.subject for episode in evaluation.breaches):
        breaches[metric, window, scope].add(group)
    for verdict in evaluation.verdicts:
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
        samples["rule_bound"].add(_sides(labels), [bound[verdict.row] * judged for bound in verdict.result.interval()])
    left = sorted(AlarmSubject(*about, group) for about, unseen in breaches.items() for group in unseen)
    of_gauges((Gauge("breach", subject.labels, 1.0) for subject in left), common, samples)


def _rule_gauges(evaluation: Evaluation) -> Iterable[Gauge]:
    """A segment without predictions in a rule's window is dormant, and not unjudged."""
    active = set()
    for verdict in evaluation.verdicts:
        rule, table = verdict.rule, verdict.table
        if (verdict.why != Reason.NOT_PRESENT).any():
            active.add((rule, table.scope.attribute))
            labels = {"metric": rule.metric, "window": rule.window, **table.scope.labels}
            yield Gauge("rule_judged", labels, float(verdict.judged.any()))
    refreshed = evaluation.windows or evaluation.withheld
    for rule in evaluation.rules:
        for attribute in rule.attributes:
            labels = {"metric": rule.metric, "window": rule.window, "attribute": attribute, "class": rule.class_}
            for side, limit in rule.limits.items():
                yield Gauge("limit", labels | {"side": side}, limit)
            if refreshed and (rule, attribute) not in active:
                yield Gauge("rule_judged", labels, 0.0)


def _version_gauges(evaluation: Evaluation) -> Iterable[Gauge]:
    for result in evaluation.versions:
        labels = result.scope.labels | {"group": result.group, "version": result.version}
        yield Gauge("version_predictions", labels, result.predictions)
        yield Gauge("version_disparate_impact", labels, result.disparate_impact)
        yield Gauge("version_disparate_impact_bound", labels | {"side": "lower"}, result.lower)
        yield Gauge("version_disparate_impact_bound", labels | {"side": "upper"}, result.upper)


def _other_gauges(evaluation: Evaluation) -> Iterable[Gauge]:
    yield from _rule_gauges(evaluation)
    for subject, widening in evaluation.widening.items():
        yield Gauge("widening", subject.labels, float(widening))
    for signal in evaluation.signals:
        labels = signal.scope.labels | {"group": signal.group, "signal": signal.name}
        yield Gauge("feedback_signal", labels, float(signal.holds))
    yield from _version_gauges(evaluation)
    for entry in evaluation.withheld:
        labels = {"window": entry.window, **entry.scope.labels, "group": entry.group, "reason": entry.reason.label}
        yield Gauge("withheld", labels, 1.0)
    for reason, rows in evaluation.unusable.items():
        yield Gauge("unusable_rows", {"reason": reason}, rows)
    for scope, by_value in evaluation.non_answers.items():
        yield from (Gauge("non_answer_rows", scope.labels | {"value": value}, rows) for value, rows in by_value.items())
    for window in evaluation.windows:
        yield Gauge("window_start_timestamp_seconds", {"window": window.name}, window.recent[0] * evaluation.width)
    if evaluation.width:
        yield Gauge("bucket_seconds", {}, evaluation.width)
    yield Gauge("complete_after_seconds", {}, evaluation.spec.complete_after)
