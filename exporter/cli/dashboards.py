"""`dashboards`."""

from pathlib import Path
from typing import Annotated

import typer

from exporter.errors import ExporterError


def dashboards(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Created if it does not exist.")],
    prometheus_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where Grafana finds Prometheus. Default: http://prometheus:9090."),
    ] = None,
    datasource: Annotated[
        str | None, typer.Option(metavar="UID", help="Use this existing Grafana data source instead.")
    ] = None,
    runbook_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where you publish docs/alerts.md, for alerts to link to.")
    ] = None,
) -> None:
    """Write the Grafana dashboards and the alert rules."""
    # The package is mapped from grafana/ at install time, which mypy cannot follow.
    from exporter.grafana.files import files, write  # type: ignore[import-not-found]

    if prometheus_url and datasource:
        raise ExporterError("--datasource names a data source that has its own URL; leave out --prometheus-url")
    for option, url in (("--prometheus-url", prometheus_url), ("--runbook-url", runbook_url)):
        if url is not None and not url.startswith(("http://", "https://")):
            raise ExporterError(f"{option}: write a URL that starts with http:// or https://")
    texts = files(prometheus_url, datasource, runbook_url)
    try:
        write(texts, folder)
    except OSError as error:
        raise ExporterError(f"cannot write {error.filename}: {error.strerror}; choose another DIR") from None
    for name in texts:
        print(folder / name)
