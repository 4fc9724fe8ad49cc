"""The two dashboards on why a model is unfair.

One has a row for each of the six sources of bias. The other follows the last of those, a feedback loop, through the
model's versions and its retraining.
"""

from exporter.report.bias_sources import FEEDBACK, MEASURED

from .layout import CHOOSE_MODEL, Row, dashboard
from .panels import GREY, WITHHELD, Json, Words, chart, metric_chart, stat, table, timeline
from .promql import ATTRIBUTE, MODEL, SEGMENT, gauge

BIAS_METRICS = frozenset(name for source in MEASURED for name in source.hints)

_SCOPE = (MODEL, SEGMENT, ATTRIBUTE)
_FOUND: Words = {0: ("Not found", "green"), 1: ("Found", "orange")}
_GIVEN_UP: Words = {0: ("No", "green"), 1: ("Yes", "red")}
_JOB_STATUS_COLOURS = {
    "queued": GREY,
    "running": "blue",
    "accepted": "green",
    "promoted": "green",
    "handed_off": "blue",
    "rejected": "orange",
    "failed": "red",
    "interrupted": "red",
}


def bias_dashboard() -> Json:
    rows = []
    for name, meaning, hints in MEASURED:
        width = 24 // len(hints)
        charts = [metric_chart(metric, hint=f"{hint.capitalize()}.", width=width) for metric, hint in hints.items()]
        rows.append(Row(f"{name}: {meaning}", charts))
    rows.append(Row(f"{FEEDBACK.name}: {FEEDBACK.meaning}", _loop_signal_panels()))
    about = "Six ways in which bias enters a system, each with a signal that points to it."
    return dashboard("bias", "Where bias comes from", about, rows, CHOOSE_MODEL)


def feedback_dashboard() -> Json:
    trends = [
        metric_chart("disparate_impact", hint="In a loop it drifts down, version after version."),
        metric_chart("group_share", hint="In a loop the disfavored group stops applying."),
        metric_chart("base_rate", hint="In a loop refusals harm people's later outcomes."),
    ]
    rows = [
        Row("Signs of a feedback loop", [*_loop_signal_panels(), *trends]),
        Row("Model versions", _version_panels()),
        Row("Retraining", _retraining_panels()),
    ]
    about = "Is the model making its own data worse, and is retraining mending it?"
    return dashboard("loops", "Fairness: feedback loops and retraining", about, rows, CHOOSE_MODEL)


def _loop_signal_panels() -> list[Json]:
    return [
        timeline(
            "Signals of a loop",
            "Trends that a feedback loop leaves behind. Orange is bad, though a change "
            "in the outside world can look the same. A blank means too little data to test.",
            {"{{group}} {{class}}: {{signal}}": gauge("feedback_signal", "group, class, signal", *_SCOPE)},
            _FOUND,
            width=12,
        ),
        timeline(
            "Widening gaps",
            "Whether each rule's gap is growing by more than chance. "
            "Orange is bad: it often comes before a breach. A blank means too little data to test.",
            {"{{group}} {{class}}: {{metric}}": gauge("widening", "group, class, metric", *_SCOPE)},
            _FOUND,
            width=12,
        ),
    ]


def _version_panels() -> list[Json]:
    empty = f"{WITHHELD}, or not configured: needs predictions.version"
    labels = "version, group"
    impact = gauge("version_disparate_impact", labels, *_SCOPE)
    columns = {
        "Disparate impact": impact,
        "95% from": gauge("version_disparate_impact_bound", labels, *_SCOPE, 'side="lower"'),
        "95% to": gauge("version_disparate_impact_bound", labels, *_SCOPE, 'side="upper"'),
        "Predictions": gauge("version_predictions", labels, *_SCOPE),
    }
    return [
        chart(
            "Worst disparate impact of each version",
            "The worst-off group under each recent version of the model. "
            "It is bad when each new version is lower than the last.",
            {"{{version}}": f"min by (version) ({impact})"},
            empty=empty,
        ),
        table(
            "Versions by group",
            "Each recent version, in the longest window. "
            "It is bad when a newer version's whole interval is below an older one's.",
            labels,
            columns,
            styles={name: {"decimals": 3, "noValue": WITHHELD} for name in ("Disparate impact", "95% from", "95% to")},
            empty=empty,
            width=12,
        ),
    ]


def _retraining_panels() -> list[Json]:
    # A job's status is a label, and a panel colours only values, so each status is given a number.
    newest_status = " or ".join(
        gauge("retrain_last_job_timestamp_seconds", "model", MODEL, f'status="{status}"') + f" * 0 + {number}"
        for number, status in enumerate(_JOB_STATUS_COLOURS)
    )
    statuses: Words = dict(enumerate(_JOB_STATUS_COLOURS.items()))
    return [
        stat(
            "Newest job",
            "The status of the model's newest retraining job. "
            "Red or orange is bad: the live model is unchanged, and `fairness-exporter jobs` says why.",
            newest_status,
            words=statuses,
            width=12,
        ),
        stat(
            "Given up",
            "Whether three jobs have failed to end this breach. Yes is bad: no more will start.",
            gauge("retrain_given_up", "model", MODEL),
            words=_GIVEN_UP,
            width=12,
        ),
        timeline(
            "Newest job over time",
            "When jobs ran and how they ended. It is bad when they keep coming.",
            {"job": newest_status},
            statuses,
            width=12,
        ),
        chart(
            "Jobs by status",
            "How many jobs the model has had. Rising failed or rejected lines are bad.",
            {"{{status}}": gauge("retrain_jobs", "status", MODEL)},
            unit="short",
            empty="Not configured: needs retrain",
        ),
    ]
