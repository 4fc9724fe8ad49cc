"""What the commands share: options, exit statuses and logs."""

import logging
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from exporter.errors import ConfigError, suggest
from exporter.values import printable

T = TypeVar("T")

FINDING, ERROR, NOT_JUDGED = 1, 2, 3
DEFAULT_CONFIG = Path("fairness.yaml")

ConfigFile = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The config file.")]
OneModel = Annotated[str | None, typer.Option("--model", metavar="NAME", help="Only this model.")]


class _Formatter(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


def start_logging() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("exporter").setLevel(logging.INFO)
    logging.getLogger("sqlalchemy").setLevel(logging.CRITICAL)  # it logs drivers' errors unscrubbed
    logging.getLogger("trino").propagate = False  # it sets its own level, and logs each retry unscrubbed


def parsed(option: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise ConfigError(f"{option}: {error}") from None


def chosen(models: Mapping[str, T], name: str | None) -> dict[str, T]:
    if name is not None and name not in models:
        raise ConfigError(f'no model "{name}" in the config; {suggest(name, models)}')
    return {key: model for key, model in models.items() if name in (None, key)}
