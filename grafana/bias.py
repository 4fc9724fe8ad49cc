"""Where bias comes from: a row for each of its six sources."""

from exporter.report.bias_sources import FEEDBACK, MEASURED

from .board import CHOOSE_MODEL, Row, dashboard
from .loops import loop_signals
from .metrics import metric_chart
from .panels import Json

SHOWN = frozenset(name for source in MEASURED for name in source.hints)


def bias() -> Json:
    rows = []
    for name, meaning, hints in MEASURED:
        width = 24 // len(hints)
        charts = [metric_chart(metric, hint=f"{hint.capitalize()}.", width=width) for metric, hint in hints.items()]
        rows.append(Row(f"{name}: {meaning}", charts))
    rows.append(Row(f"{FEEDBACK.name}: {FEEDBACK.meaning}", loop_signals()))
    about = "Six ways in which bias enters a system, each with a signal that points to it."
    return dashboard("bias", "Where bias comes from", about, rows, CHOOSE_MODEL)
