"""The dashboard of the exporter's health and the quality of the data: can the numbers be trusted?"""

from exporter.core.values import MISSING

from .layout import Row, dashboard
from .panels import Json, Words, as_words, chart, stat, table, timeline
from .promql import TARGET, gauge, select
from .status_panels import withheld_table

_WORKS: Words = {0: ("Failed", "red"), 1: ("Worked", "green")}
_UNKNOWN = "Unknown: nothing was scraped"


def health_dashboard() -> Json:
    rows = [
        Row("Refreshing", _refresh_panels()),
        Row("Data quality", _data_quality_panels()),
        Row("The process", _process_panels()),
    ]
    return dashboard("health", "Fairness: health and data quality", "Can the numbers be trusted?", rows)


def _refresh_panels() -> list[Json]:
    def seconds_chart(title: str, about: str, expression: str, limit_gauge: str) -> Json:
        queries = {"{{model}}": expression, "limit: {{model}}": gauge(limit_gauge, "model")}
        return chart(title, about, queries, unit="s", empty=_UNKNOWN, width=8)

    return [
        stat(
            "Replicas down",
            "Exporters that Prometheus cannot scrape. Any is bad.",
            f"sum(1 - up{{{TARGET}}})",
            width=8,
        ),
        stat(
            "Last config load",
            "Whether every replica accepted its config. "
            "Failed is bad: the old config is still running, and a restart may fail.",
            f"min({select('config_last_reload_successful')})",
            words=_WORKS,
            width=8,
        ),
        stat(
            "State database",
            "Whether every replica can read and write its state. Failed is bad: no job can start.",
            f"min({select('state_up')})",
            words=_WORKS,
            width=8,
        ),
        timeline(
            "Refreshes",
            "Whether each replica could read each model. Red is bad: the log gives the error.",
            {"{{model}} on {{instance}}": gauge("up", "model, instance")},
            _WORKS,
            width=12,
        ),
        timeline(
            "Catching up",
            "Whether many past rows are changing, as during a reload of the table. "
            "It is bad when it lasts: the numbers may be half loaded, and no breach opens or ends.",
            {"{{model}}": gauge("catching_up", "model")},
            {0: ("Caught up", "green"), 1: ("Catching up", "orange")},
            width=12,
        ),
        seconds_chart(
            "Refresh time",
            "How long a refresh takes. It is bad near the dashed interval.",
            gauge("refresh_duration_seconds", "model"),
            "refresh_interval_seconds",
        ),
        seconds_chart(
            "Age of the numbers",
            "Time since the last good refresh. It is bad far above the dashed interval.",
            f"time() - {gauge('last_refresh_timestamp_seconds', 'model', pick='min')}",
            "refresh_interval_seconds",
        ),
        seconds_chart(
            "Oldest unchecked count",
            "Time since the least recent recount. "
            "It is bad far above the dashed recount_every: late changes to old rows may be missing.",
            gauge("recount_age_seconds", "model"),
            "recount_every_seconds",
        ),
    ]


def _data_quality_panels() -> list[Json]:
    group = "model, segment, window, attribute, group"
    missing = gauge("group_share", "model, segment, attribute, window", f'group="{MISSING}"')
    return [
        chart(
            "Age of the newest prediction",
            "Whether data is arriving. A line that keeps climbing is bad.",
            {"{{model}}": f"time() - {gauge('last_prediction_timestamp_seconds', 'model')}"},
            unit="s",
            empty="No predictions are reported",
        ),
        chart(
            "Unusable rows",
            "Rows left out of the longest window, by reason. A rise is bad: the data no longer fits the config. "
            "A few of duplicate_id are harmless retries.",
            {"{{model}}: {{reason}}": f"{gauge('unusable_rows', 'model, reason')} > 0"},
            unit="short",
            empty="None are reported",
        ),
        chart(
            "Predictions with no group",
            "The share whose attribute is NULL or blank, in the worst window. "
            "A rise is bad: no rule covers those people.",
            {"{{model}} {{segment}}: {{attribute}}": f"max without (window) ({missing})"},
            unit="percentunit",
            empty="None are reported",
        ),
        chart(
            "Outcome coverage",
            "The share of matured predictions with an outcome, in the worst group and window. "
            "A fall is bad: outcomes are late or lost.",
            {"{{model}}": gauge("outcome_coverage", "model", pick="min")},
            unit="percentunit",
            empty="Withheld, or not configured: needs outcomes",
        ),
        chart(
            "Predictions per person",
            "How often the same person is scored, in the group and window where that is most. "
            "A jump is bad: rows are being repeated, or many people share one value of predictions.person.",
            {"{{model}}": f"max by (model) ({gauge('predictions', group)} / ({gauge('people', group)} > 0))"},
            unit="short",
            empty="Not configured: needs predictions.person",
            width=8,
        ),
        table(
            "People who seem to repeat",
            "Models whose counts show that the same people are scored again and again. "
            "Any row is bad: only one round's rows count as evidence until predictions.person is set.",
            "model",
            {"State": gauge("people_repeat", "model")},
            styles={"State": as_words({1: ("Set predictions.person", "orange")})},
            empty="None are reported",
            width=8,
        ),
        table(
            "Groups that seem renamed",
            "Groups that vanished as others like them appeared. "
            "Any row is bad: the old name is withheld as vanished until the attribute's map joins it to the new one.",
            "model, attribute, was, group",
            {"State": gauge("group_renamed", "model, attribute, was, group")},
            styles={"State": as_words({1: ("Join with map", "orange")})},
            empty="None are reported",
            width=8,
        ),
        withheld_table(),
    ]


def _process_panels() -> list[Json]:
    return [
        chart(
            "Memory",
            "The daemon's resident memory, without retraining jobs. Endless growth is bad.",
            {"{{instance}}": f"process_resident_memory_bytes{{{TARGET}}}"},
            unit="bytes",
            empty=_UNKNOWN,
            width=8,
        ),
        chart(
            "CPU",
            "The share of one core that the daemon uses. Near 100% is bad: refreshes will be late.",
            # $__rate_interval assumes a scrape every 15 s, and would hold one sample of those a minute apart.
            {"{{instance}}": f"rate(process_cpu_seconds_total{{{TARGET}}}[5m])"},
            unit="percentunit",
            empty=_UNKNOWN,
            width=8,
        ),
        chart(
            "Series",
            "How many series each scrape stores. A jump is bad: an attribute has gained many groups.",
            {"{{instance}}": f"scrape_samples_scraped{{{TARGET}}}"},
            unit="short",
            empty=_UNKNOWN,
            width=8,
        ),
    ]
