"""Prometheus's text format, in pieces that are rendered once and joined for a scrape."""

from collections.abc import Iterable

from exporter.web.gauges import HELP, PREFIX
from exporter.web.samples import Samples

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Rendered = dict[str, bytes]  # each gauge's lines


def header(name: str) -> str:
    return f"# HELP {PREFIX}{name} {HELP[name]}\n# TYPE {PREFIX}{name} gauge\n"


def render(samples: Samples) -> Rendered:
    rendered = {}
    for name, rows in samples.items():
        if rows:
            opening, closing = (f"{PREFIX}{name}{{", "} ") if rows[0][0] else (PREFIX + name, " ")
            lines = [f"{opening}{labels}{closing}{value:.15g}\n" for labels, value in rows]
            rendered[name] = "".join(lines).encode(errors="replace")
    return rendered


def join(pieces: Iterable[Rendered]) -> bytes:
    """The format wants all of a gauge's lines together, whichever model they are from."""
    families: dict[str, list[bytes]] = {}
    for piece in pieces:
        for name, lines in piece.items():
            families.setdefault(name, []).append(lines)
    return b"".join(part for name in sorted(families) for part in (header(name).encode(), *families[name]))
