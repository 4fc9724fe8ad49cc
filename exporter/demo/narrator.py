"""Tells what the daemon reports, as it happens. It knows nothing that the daemon does not."""

from collections.abc import Iterator, Sequence

from exporter.drift.alarms import Episode
from exporter.drift.snapshot import Snapshot
from exporter.state.jobs import ACTIVE, Job, Status

_ATTRIBUTE, _GROUP, _METRIC = "community", "minority", "disparate_impact"
_SOURCES = (
    ("Historical", "base_rate_gap", _ATTRIBUTE, _GROUP, "", "the minority's repayment rate is {:.2f} lower"),
    ("Representation", "representation_ratio", _ATTRIBUTE, _GROUP, "", "it applies at {:.2f} of its share of the town"),
    ("Measurement", "proxy_strength", _ATTRIBUTE, "", "district", "district gives it away, with a strength of {:.2f}"),
    ("Deployment", "unseen_group_share", "age", "", "", "{:.0%} of applicants are younger than any in the baseline"),
    ("Automation", "error_pass_through_rate", _ATTRIBUTE, _GROUP, "", "reviewers let {:.0%} of its errors stand"),
)
_ENOUGH = 500  # of the group's predictions, before a version is spoken of


def _value(snapshot: Snapshot, metric: str, attribute: str, group: str, feature: str = "", window: int = -1) -> float:
    for table in snapshot.tables:
        if (table.scope.attribute, table.scope.feature) == (attribute, feature) and metric in table.readings:
            return float(table.readings[metric].value[window, table.groups.index(group)])
    return float("nan")


class Narrator:
    def __init__(self) -> None:
        self._told: set[object] = set()

    def news(self, snapshot: Snapshot, episodes: Sequence[Episode], jobs: Sequence[Job]) -> Iterator[str]:
        """What has not been told yet. `episodes` and `jobs` are this run's, the newest first."""
        if not snapshot.verdicts:
            return
        for topic, line in (*_opening(snapshot), *_loop(snapshot), *_breaches(episodes), *_jobs(jobs)):
            if topic not in self._told:
                self._told.add(topic)
                yield line


def _opening(snapshot: Snapshot) -> Iterator[tuple[object, str]]:
    impact = _value(snapshot, _METRIC, _ATTRIBUTE, _GROUP)
    standing = "is already past its limit" if any(v.past.any() for v in snapshot.verdicts) else "is fair"
    yield "start", f"The model {standing}: the minority is approved {impact:.2f} as often, and the limit is 0.80."
    for source, metric, attribute, group, feature, words in _SOURCES:
        if (value := _value(snapshot, metric, attribute, group, feature)) == value:
            yield source, f"  {source} bias: {words.format(value)} ({metric})."


def _loop(snapshot: Snapshot) -> Iterator[tuple[object, str]]:
    gauges = [g for g in snapshot.signals if (g.labels["attribute"], g.labels.get("group")) == (_ATTRIBUTE, _GROUP)]
    rows = {g.labels["version"]: g.value for g in gauges if g.name == "version_predictions"}
    for name, labels, value in gauges:
        if name == "version_disparate_impact" and rows[version := labels["version"]] >= _ENOUGH:
            yield version, f"Model {version} is live, with a disparate impact of {value:.2f}."
        elif name == "feedback_signal" and value:
            yield labels["signal"], f"  Feedback bias: {labels['signal']} is consistent with a feedback loop."
    if any(holds and (s.metric, s.group) == (_METRIC, _GROUP) for s, holds in snapshot.widening.items()):
        yield "widening", "Warning: the gap is widening."


def _breaches(episodes: Sequence[Episode]) -> Iterator[tuple[object, str]]:
    for episode in reversed(episodes):
        subject, topic = episode.subject, (episode.subject, episode.started)
        line = f"Breach confirmed: {subject.metric} is {episode.value or 0:.2f} for the {subject.group}"
        yield topic, f"{line}, on {episode.rows:,.0f} of its applications."
        if episode.ended:
            line = f"Breach {episode.end_reason}, after {episode.ended - episode.started:.0f} seconds."
            yield (topic, "ended"), f"{line} The demo goes on until Ctrl-C."


def _jobs(jobs: Sequence[Job]) -> Iterator[tuple[object, str]]:
    for job in reversed(jobs):
        yield job.id, f"Retraining job {job.id} started, on the bureau's outcomes for everyone, the refused included."
        if job.status not in ACTIVE:
            yield (job.id, job.status), f"Job {job.status}: {job.reason}."
        if job.status is Status.PROMOTED:
            yield job.artifact, f"  The lender now serves {job.artifact}, and has stopped its own refits."
