"""The dashboard that shows all models at a glance: is any of them treating a group unfairly?"""

from .layout import Row, dashboard
from .panels import Json, as_words, stat, table, timeline
from .promql import RULE, SUBJECT, gauge
from .status_panels import STATUS_WORDS, DashboardStatus, accepted_table, model_statuses, rules_table

_OPEN_MODEL = {
    "title": "Open this model",
    "url": "/d/fairness-model?var-model=${__data.fields.model:percentencode}"
    "&${datasource:queryparam}&${job:queryparam}&${__url_time_range}",
}


def overview_dashboard() -> Json:
    now = [
        stat("Breaches", "Groups confirmed to be past a rule's limit. Any is bad.", _count_raised("breach"), width=6),
        stat(
            "Suspected",
            "Groups whose whole confidence interval is past a limit. Any deserves a look.",
            _count_raised("suspected"),
            alarm="orange",
            width=3,
        ),
        stat(
            "Accepted",
            "Groups past a rule's limit, but within one that was accepted for them. Accepted does not mean fair.",
            # A model without acceptances has no such gauge, and counts as 0 once it is judged.
            f"{_count_raised('accepted')} or 0 * {_count_raised('breach')}",
            alarm="blue",
            width=3,
        ),
        stat(
            "Widening",
            "Groups whose gap is growing by more than chance. Any may become a breach.",
            _count_raised("widening"),
            alarm="yellow",
            width=3,
        ),
        stat(
            "Loop signals",
            "Trends consistent with a feedback loop. Any deserves a look.",
            f"sum({gauge('feedback_signal', 'model, segment, class, attribute, group, signal')})",
            alarm="yellow",
            width=3,
        ),
        stat(
            "Rules not judged",
            "Rules for which every group is withheld. Any could hide a breach.",
            f"sum(1 - {gauge('rule_judged', f'model, {RULE}')})",
            alarm="orange",
            width=3,
        ),
        stat(
            "Models failing",
            "Models whose last refresh failed. Any is bad: its numbers are going stale.",
            f"sum(1 - {gauge('up', 'model', pick='min')})",
            width=3,
        ),
        table(
            "Models",
            "Each model's worst state. Anything but green needs a look: click the model.",
            "model",
            {
                "State": model_statuses(),
                "Newest prediction": _age("last_prediction_timestamp_seconds"),
                "Last refresh": _age("last_refresh_timestamp_seconds"),
            },
            styles={
                "State": as_words(STATUS_WORDS),
                "model": {"links": [_OPEN_MODEL]},
                "Newest prediction": {"unit": "s"},
                "Last refresh": {"unit": "s"},
            },
            empty="Unknown",
            width=10,
        ),
        timeline(
            "State over time",
            "Each model's worst state. "
            "Red is a breach, grey is withheld, and a blank means that the exporter was not scraped.",
            {"{{model}}": model_statuses()},
            STATUS_WORDS,
            width=14,
        ),
    ]
    attention = rules_table(
        "Rules that need attention",
        "Every rule and group that is not within its limit, worst first. "
        "Any row is worth a look, and a red one is a confirmed breach. An accepted one shows its own limit.",
        above=DashboardStatus.FINE,
        empty="Nothing is reported",
    )
    return dashboard(
        "overview",
        "Fairness: all models",
        "Is any model treating a group unfairly?",
        [Row("Now", now), Row("Rules", [attention, accepted_table()])],
    )


def _count_raised(name: str) -> str:
    """Returns an expression for the number of rules and groups whose gauge `name` is 1."""
    return f"sum({gauge(name, f'model, {SUBJECT}')})"


def _age(name: str) -> str:
    """Returns an expression for the seconds since the timestamp in the gauge `name`, for each model."""
    return f"time() - {gauge(name, 'model')}"
