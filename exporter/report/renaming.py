"""After many of an attribute's rows were renamed, its groups are compared only from then on. This says where."""

from exporter.alarms.evaluation import Evaluation
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.measure import MetricTable, compares_groups
from exporter.metrics.metric_kinds import GroupMetric
from exporter.metrics.spec import Scope, Window
from exporter.report.wording import instant, place


def compared_from(table: MetricTable, metric: str, window: Window) -> int | None:
    """Returns the bucket of a renaming that cuts a metric's window short, or None if it has the whole window."""
    entry = CATALOGUE[metric]
    renamed_at = table.attribute_counts.timeline.shared_from if table.attribute_counts else None
    if renamed_at is None or not (isinstance(entry, GroupMetric) and compares_groups(entry)):
        return None
    start, stop = window.matured if entry.reads.matured else window.recent
    return renamed_at if start < renamed_at < stop else None


def period_of(table: MetricTable, metric: str, window: Window) -> str:
    """Returns the time that a metric covers: the window's name, or else "the time since the renaming"."""
    return window.name if compared_from(table, metric, window) is None else "the time since the renaming"


def _any_compared_from(table: MetricTable, evaluation: Evaluation) -> int | None:
    found = (compared_from(table, metric, window) for metric in table.results for window in evaluation.windows)
    return next((bucket for bucket in found if bucket is not None), None)


def note_for_page(table: MetricTable, evaluation: Evaluation) -> str:
    """Returns what a renaming means for an attribute's numbers on the status page, or nothing if there was none."""
    bucket = _any_compared_from(table, evaluation)
    if bucket is None:
        return ""
    return (
        f"Groups seem to have been renamed at {instant(bucket * evaluation.width)}. A gap or ratio whose window spans "
        "that time uses only the predictions since then. Each group's own rates and counts cover the whole window."
    )


def notes_for_audit(evaluation: Evaluation) -> dict[Scope, str]:
    """Returns what a renaming means for an audit's numbers, for each attribute that had one in the period."""
    return {
        table.scope: f"In {place(table.scope)}, groups seem to have been renamed during the period, so gaps and ratios "
        "against a reference use only the predictions since then. Every other figure covers the whole period."
        for table in evaluation.tables
        if _any_compared_from(table, evaluation) is not None
    }
