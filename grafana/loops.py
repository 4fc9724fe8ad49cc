"""Feedback loops and retraining."""

from .board import ATTRIBUTE, CHOOSE_MODEL, MODEL, SEGMENT, Row, dashboard
from .metrics import metric_chart
from .panels import GREY, WITHHELD, Json, Words, chart, stat, table, timeline
from .promql import gauge

_SCOPE = (MODEL, SEGMENT, ATTRIBUTE)
_FOUND: Words = {0: ("Not found", "green"), 1: ("Found", "orange")}
_GIVEN_UP: Words = {0: ("No", "green"), 1: ("Yes", "red")}
_STATUS_COLOURS = {
    "queued": GREY,
    "running": "blue",
    "accepted": "green",
    "promoted": "green",
    "handed_off": "blue",
    "rejected": "orange",
    "failed": "red",
    "interrupted": "red",
}


def loop_signals() -> list[Json]:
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
            "Whether each rule's gap is growing by more than chance. Orange is bad: it "
            "often comes before a breach. A blank means too little data to test.",
            {"{{group}} {{class}}: {{metric}}": gauge("widening", "group, class, metric", *_SCOPE)},
            _FOUND,
            width=12,
        ),
    ]


def _versions() -> list[Json]:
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
            "The worst-off group under each recent version of the "
            "model. It is bad when each new version is lower than the last.",
            {"{{version}}": f"min by (version) ({impact})"},
            empty=empty,
        ),
        table(
            "Versions by group",
            "Each recent version, in the longest window. It is bad when a newer "
            "version's whole interval is below an older one's.",
            labels,
            columns,
            styles={name: {"decimals": 3, "noValue": WITHHELD} for name in list(columns)[:3]},
            empty=empty,
            width=12,
        ),
    ]


def _retraining() -> list[Json]:
    numbered = " or ".join(
        gauge("retrain_last_job_timestamp_seconds", "model", MODEL, f'status="{status}"') + f" * 0 + {number}"
        for number, status in enumerate(_STATUS_COLOURS)
    )
    statuses: Words = dict(enumerate(_STATUS_COLOURS.items()))
    return [
        stat(
            "Newest job",
            "The status of the model's newest retraining job. Red or orange is bad: the live "
            "model is unchanged, and `fairness-exporter jobs` says why.",
            numbered,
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
            {"job": numbered},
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


def loops() -> Json:
    trends = [
        metric_chart("disparate_impact", hint="In a loop it drifts down, version after version."),
        metric_chart("group_share", hint="In a loop the disfavored group stops applying."),
        metric_chart("base_rate", hint="In a loop refusals harm people's later outcomes."),
    ]
    rows = [
        Row("Signs of a feedback loop", [*loop_signals(), *trends]),
        Row("Model versions", _versions()),
        Row("Retraining", _retraining()),
    ]
    about = "Is the model making its own data worse, and is retraining mending it?"
    return dashboard("loops", "Fairness: feedback loops and retraining", about, rows, CHOOSE_MODEL)
