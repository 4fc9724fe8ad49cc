"""Rewrites the tables of reference/metrics.md from the catalogue. Run it as `python -m docs.generate_metrics`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from exporter.metrics.catalogue import SECTIONS
from exporter.metrics.measure import UNUSABLE_REASONS
from exporter.metrics.metric_kinds import Metric
from exporter.metrics.results import EXPLANATIONS
from exporter.prometheus.gauges import HELP, METRIC_GAUGES, PREFIX

PAGE = Path(__file__).parent / "reference" / "metrics.md"
MARK = "<!-- The rest is generated: python -m docs.generate_metrics -->\n"


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))
    return f"\n## {title}\n\n{''.join(lines)}"


def _row(metric: Metric) -> list[str]:
    notes = [note for note, applies in (("interval", metric.interval), ("on request", metric.on_request)) if applies]
    return [f"`{metric.name}`", metric.help, ", ".join(metric.needs), metric.worse or "", ", ".join(notes)]


def page() -> str:
    header = ("Metric", "Definition", "Needs", "Worse when", "Notes")
    tables = [_table(title, header, map(_row, metrics)) for title, metrics in SECTIONS.items()]
    others = ((f"`{PREFIX}{name}`", text) for name, text in HELP.items() if name not in METRIC_GAUGES)
    withheld = ((f"`{reason.label}`", text) for reason, text in EXPLANATIONS.items())
    unusable = ((f"`{reason}`", text) for reason, text in UNUSABLE_REASONS.items())
    tables += [
        _table("Other gauges", ("Gauge", "Meaning"), others),
        _table("Reasons in `fairness_withheld`", ("Reason", "Meaning"), withheld),
        _table("Reasons in `fairness_unusable_rows`", ("Reason", "Meaning"), unusable),
    ]
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
