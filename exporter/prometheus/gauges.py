"""The name and help text of every gauge, and the samples that an evaluation or a model's health gives them.

Names are written here without the `fairness_` prefix. Rendering labels is most of the cost of an exposition, so they
are rendered once for each group and shared between the gauges.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from exporter.alarms.episodes import AlarmSubject, following_others, judged_subjects
from exporter.alarms.evaluation import Evaluation
from exporter.alarms.health import Health
from exporter.core.counts import Floats
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.results import Reason
from exporter.metrics.spec import Scope

PREFIX = "fairness_"

ALARM_GAUGES = {
    "breach": "1 while a breach is confirmed, outages included; 0 when judged and not; otherwise absent.",
    "breach_follows": "For each open breach, 1 if it is another view of an earlier one's disparity, and 0 if it leads.",
    "accepted": "1 while a group is past its rule's limit, and within the limit that was accepted for it.",
    "accepted_limit": "The limit of an accepted disparity, while it is in force.",
    "accepted_until_timestamp_seconds": "When the acceptance of a disparity expires, or expired.",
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
    "unusable_rows": "Rows left out of the longest window. A fault in an outcome counts once the outcome has matured.",
    "non_answer_rows": "Rows in the longest window whose value, such as n/a, was taken as (missing).",
    "window_start_timestamp_seconds": "The earliest prediction time in the window.",
    "people_repeat": "1 while the counts show that the same people are scored repeatedly, and no person is named.",
    "group_renamed": "1 while a group seems to be the new name of the group in the label was.",
    "bucket_seconds": "The length of a bucket.",
    "complete_after_seconds": "How long after its time a prediction may be loaded.",
    "last_prediction_timestamp_seconds": "The time of the latest prediction.",
}

HEALTH_GAUGES = {
    "up": "1 if the last refresh worked, and 0 if it failed; absent until the first one ends.",
    "refresh_duration_seconds": "How long the last refresh took in all.",
    "refresh_interval_seconds": "The time between refreshes.",
    "last_refresh_timestamp_seconds": "When the last refresh that worked began.",
    "recount_age_seconds": "The time since the least recent recount of any bucket.",
    "recount_every_seconds": "The longest time that a bucket should go without a recount.",
    "catching_up": "1 while many past rows are changing. The numbers may be half loaded, and no breach opens or ends.",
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
class MetricFamily:
    """A family holds the series of one gauge. A series' labels are kept as the text between its braces."""

    _labels: list[str] = field(default_factory=list)
    _values: list[ArrayLike] = field(default_factory=list)

    def add(self, labels: list[str], values: ArrayLike) -> None:
        """Adds some series. `values` may have any shape, and lines up with `labels` once it is flattened."""
        self._labels += labels
        self._values.append(values)

    def present(self) -> tuple[list[str], list[float]]:
        """Returns the labels and the values of the series, without those whose value is NaN or infinite."""
        values = self._flat_values()
        finite = np.isfinite(values)
        return list(compress(self._labels, finite.tolist())), values[finite].tolist()

    def same_as(self, other: MetricFamily) -> bool:
        """Returns whether both families have the same series in the same order, with the same values to the bit."""
        return self._flat_values().tobytes() == other._flat_values().tobytes() and self._labels == other._labels

    def _flat_values(self) -> Floats:
        """Returns the values as one array, which is then kept in place of its parts."""
        values: Floats = np.concatenate(self._values, axis=None, dtype=float)
        self._values = [values]
        return values


Samples = defaultdict[str, MetricFamily]  # By the gauge's name.


def evaluation_samples(evaluation: Evaluation, extra: Mapping[str, str] | None = None) -> Samples:
    """Returns every sample of an evaluation, each with the `model` label and the `extra` ones."""
    common = {"model": evaluation.spec.model, **(extra or {})}
    samples: Samples = defaultdict(MetricFamily)
    _add_metrics(samples, evaluation, common)
    _add_verdicts(samples, evaluation, common)
    _add_trends(samples, evaluation, common)
    for gauges in (_rule_gauges, _breach_gauges, _acceptance_gauges, _version_gauges, _data_gauges):
        _add_gauges(samples, gauges(evaluation), common)
    return samples


def health_samples(model: str, health: Health) -> Samples:
    """Returns the samples of a model's health. What is not known yet has none."""
    values = {
        "up": health.up,
        "refresh_duration_seconds": health.duration,
        "refresh_interval_seconds": health.interval,
        "last_refresh_timestamp_seconds": health.last_refresh,
        "last_prediction_timestamp_seconds": health.last_prediction,
        "recount_age_seconds": health.recount_age,
        "recount_every_seconds": health.recount_every,
        "catching_up": health.catching_up,
        "load_progress_ratio": health.progress,
        "state_up": health.state_up,
    }
    gauges = [Gauge(name, {}, float(value)) for name, value in values.items() if value is not None]
    return gauge_samples(gauges, {"model": model})


def gauge_samples(gauges: Iterable[Gauge], common: Mapping[str, str]) -> Samples:
    """Returns these gauges as samples, each with the `common` labels before its own."""
    samples: Samples = defaultdict(MetricFamily)
    _add_gauges(samples, gauges, common)
    return samples


def _add_gauges(samples: Samples, gauges: Iterable[Gauge], common: Mapping[str, str]) -> None:
    by_name: dict[str, tuple[list[str], list[float]]] = defaultdict(lambda: ([], []))
    for gauge in gauges:
        labels, values = by_name[gauge.name]
        labels.append(_label_text({**common, **gauge.labels}))
        values.append(gauge.value)
    for name, (labels, values) in by_name.items():
        samples[name].add(labels, values)


def _add_metrics(samples: Samples, evaluation: Evaluation, common: Mapping[str, str]) -> None:
    """Adds each metric of the catalogue and its bounds, for every window and group."""
    windows = tuple(_label_text({**common, "window": window.name}) for window in evaluation.windows)
    for table in evaluation.tables:
        labels, bound_labels = _series_labels(windows, table.scope, table.groups)
        for name, result in table.results.items():
            samples[name].add(labels, result.value)
            if CATALOGUE[name].interval:
                samples[f"{name}_bound"].add(bound_labels, result.published_bounds)


def _add_verdicts(samples: Samples, evaluation: Evaluation, common: Mapping[str, str]) -> None:
    """Adds each rule's value, bounds and alarms, for every group."""
    # The groups in breach, by metric, window and scope. Each is struck off once a verdict has given it a sample.
    pending: dict[tuple[str, str, Scope], set[str]] = defaultdict(set)
    for episode in evaluation.breaches:
        subject = episode.subject
        pending[subject.metric, subject.window, subject.scope].add(subject.group)
    for verdict in evaluation.verdicts:
        rule, table = verdict.rule, verdict.table
        rule_labels = _label_text({**common, "metric": rule.metric, "window": rule.window})
        labels, bound_labels = _series_labels((rule_labels,), table.scope, table.groups)
        breached_groups = pending[rule.metric, rule.window, table.scope]
        is_breached = [group in breached_groups for group in table.groups]
        breached_groups.difference_update(table.groups)
        # Multiplying by this leaves out the samples of the groups that were not judged.
        if_judged = np.where(verdict.judged, 1, np.nan)
        bounds = [bound[verdict.row] * if_judged for bound in verdict.result.interval()]
        samples["breach"].add(labels, np.where(is_breached, 1, 0 * if_judged))
        samples["suspected"].add(labels, verdict.suspected * if_judged)
        samples["rule_value"].add(labels, verdict.value)
        samples["rule_bound"].add(bound_labels, bounds)
    # A breach outlasts its numbers, as in an outage.
    without_verdict = sorted(AlarmSubject(*key, group) for key, groups in pending.items() for group in groups)
    _add_gauges(samples, (Gauge("breach", subject.labels, 1.0) for subject in without_verdict), common)


def _add_trends(samples: Samples, evaluation: Evaluation, common: Mapping[str, str]) -> None:
    """Adds the results of the trend tests."""
    first = _label_text(common)
    if widening := evaluation.widening:
        labels = [
            f"{first},{_label('metric', metric)},{_label('window', window)},{_group_text(scope, group)}"
            for metric, window, scope, group in widening
        ]
        samples["widening"].add(labels, list(widening.values()))
    if signals := evaluation.signals:
        labels = [f"{first},{_group_text(each.scope, each.group)},{_label('signal', each.name)}" for each in signals]
        samples["feedback_signal"].add(labels, [each.holds for each in signals])


def _rule_gauges(evaluation: Evaluation) -> Iterable[Gauge]:
    """Yields each rule's limits, and whether it could be judged.

    A segment without predictions in a rule's window is dormant and not unjudged, so it gets no `rule_judged`.
    """
    active = set()
    for verdict in evaluation.verdicts:
        rule, table = verdict.rule, verdict.table
        if (verdict.why != Reason.NOT_PRESENT).any():
            active.add((rule, table.scope.attribute))
            labels = {"metric": rule.metric, "window": rule.window, **table.scope.labels}
            yield Gauge("rule_judged", labels, float(verdict.judged.any()))
    is_refreshed = evaluation.windows or evaluation.withheld
    for rule in evaluation.rules:
        for attribute in rule.attributes:
            labels = {"metric": rule.metric, "window": rule.window, "attribute": attribute, "class": rule.class_}
            for side, limit in rule.limits.items():
                yield Gauge("limit", labels | {"side": side}, limit)
            if is_refreshed and (rule, attribute) not in active:
                yield Gauge("rule_judged", labels, 0.0)


def _breach_gauges(evaluation: Evaluation) -> Iterable[Gauge]:
    followers = following_others(evaluation.breaches, evaluation.rules)
    for episode in evaluation.breaches:
        yield Gauge("breach_follows", episode.subject.labels, float(episode.subject in followers))


def _acceptance_gauges(evaluation: Evaluation) -> Iterable[Gauge]:
    """Yields each acceptance's date and limits, and the groups whose disparity it covers at present."""
    dates = {}  # rules on different attributes may share an acceptance
    for rule, acceptance in evaluation.accepted:
        scope = Scope(acceptance.attribute, acceptance.segment or "", rule.class_)
        dates[AlarmSubject(rule.metric, rule.window, scope, acceptance.group)] = acceptance.until
    for subject, until in dates.items():
        yield Gauge("accepted_until_timestamp_seconds", subject.labels, until)
    for verdict in evaluation.verdicts:
        rule, table = verdict.rule, verdict.table
        for index, subject in judged_subjects(verdict) if rule.accepted else ():
            if rule.acceptance_of(table.scope, subject.group):
                yield Gauge("accepted", subject.labels, float(verdict.accepted[index]))
                for side, limit in rule.for_group(table.scope, subject.group).limits.items():
                    yield Gauge("accepted_limit", subject.labels | {"side": side}, limit)


def _version_gauges(evaluation: Evaluation) -> Iterable[Gauge]:
    for result in evaluation.versions:
        labels = result.scope.labels | {"group": result.group, "version": result.version}
        yield Gauge("version_predictions", labels, result.predictions)
        yield Gauge("version_disparate_impact", labels, result.disparate_impact)
        yield Gauge("version_disparate_impact_bound", labels | {"side": "lower"}, result.lower)
        yield Gauge("version_disparate_impact_bound", labels | {"side": "upper"}, result.upper)


def _data_gauges(evaluation: Evaluation) -> Iterable[Gauge]:
    """Yields what was withheld or left out, and the times that the numbers cover."""
    for entry in evaluation.withheld:
        labels = {"window": entry.window, **entry.scope.labels, "group": entry.group, "reason": entry.reason.label}
        yield Gauge("withheld", labels, 1.0)
    for reason, rows in evaluation.unusable.items():
        yield Gauge("unusable_rows", {"reason": reason}, rows)
    for scope, by_value in evaluation.non_answers.items():
        for value, rows in by_value.items():
            yield Gauge("non_answer_rows", scope.labels | {"value": value}, rows)
    if evaluation.panels:
        yield Gauge("people_repeat", {}, 1.0)
    for scope, names in evaluation.renamed.items():
        for old, new in names.items():
            yield Gauge("group_renamed", scope.labels | {"group": new, "was": old}, 1.0)
    for window in evaluation.windows:
        yield Gauge("window_start_timestamp_seconds", {"window": window.name}, window.recent[0] * evaluation.width)
    if evaluation.width:
        yield Gauge("bucket_seconds", {}, evaluation.width)
    yield Gauge("complete_after_seconds", {}, evaluation.spec.complete_after)


def _label_text(labels: Mapping[str, str]) -> str:
    """Returns labels as they stand between the braces of a sample."""
    return ",".join(filter(None, starmap(_label, labels.items())))


@lru_cache(10_000)
def _label(name: str, value: str) -> str:
    """Returns `name="value"` with the value escaped. An empty value gives nothing, as Prometheus would drop it."""
    return f'{name}="{value.translate(_ESCAPES)}"' if value else ""


@lru_cache(10_000)
def _group_text(scope: Scope, group: str) -> str:
    """Returns the labels of one group in its scope."""
    return _label_text({**scope.labels, "group": group})


@lru_cache(1000)
def _series_labels(beginnings: tuple[str, ...], scope: Scope, groups: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Returns the labels of some values by [beginning, group], and those of their bounds by [side, beginning, group].

    Each beginning is the text of the labels that come before the scope's, such as the model and a window.
    """
    labels = [f"{beginning},{_group_text(scope, group)}" for beginning in beginnings for group in groups]
    return labels, [text + side for side in (',side="lower"', ',side="upper"') for text in labels]
