"""Keeps the config's secrets out of whatever a job says, which may quote a user's program."""

import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from sqlalchemy import URL

from exporter.config.schema import Config
from exporter.errors import ConfigError
from exporter.source.urls import parse_url, without_secrets

_SHORTEST_PART = 8  # of a URL or header; shorter ones are words such as "api" and "Bearer"


def _of_database(url: URL) -> Iterator[str]:
    yield url.password or ""
    for name in url.query.keys() - without_secrets(url).query.keys():
        yield from url.normalized_query[name]


def _secrets(config: Config) -> Iterator[str]:
    # What cannot be read here cannot have been read by the job either.
    for url, file in [(config.state, None), *((s.url, s.password_file) for s in config.sources.values())]:
        with suppress(ConfigError):
            yield from _of_database(parse_url("", url.get_secret_value(), config.folder, file))
    with suppress(ConfigError):
        yield config.read_retrain_token() or ""
    for model in config.models.values():
        if webhook := model.retrain and model.retrain.webhook:
            parts = urlsplit(webhook.url.get_secret_value())
            pieces = [*parts.path.split("/"), *(value for _, value in parse_qsl(parts.query))]
            for value in webhook.headers.values():
                pieces += [value.get_secret_value(), *value.get_secret_value().split()]
            yield from (webhook.url.get_secret_value(), unquote(parts.password or ""))
            yield from (piece for piece in pieces if len(piece) >= _SHORTEST_PART)


def hidden(text: str, config: Config) -> str:
    spellings = {form for s in _secrets(config) if s for form in (s, quote(s, safe=""), quote_plus(s))}
    for secret in sorted(spellings, key=len, reverse=True):
        # A very short password is hidden only as a word, or no message would be left.
        edge = r"\b" if len(secret) < 4 and secret.isalnum() else ""
        text = re.sub(edge + re.escape(secret) + edge, "***", text)
    return text
