"""Database URLs as people write them, and the secrets that they hold."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

from sqlalchemy import URL, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, NoSuchModuleError

from exporter.errors import ConfigError, UnreachableError

_DRIVERS = {
    **dict.fromkeys(("postgres", "postgresql"), "postgresql+psycopg"),
    **dict.fromkeys(("mariadb", "mysql"), "mysql+pymysql"),
    **dict.fromkeys(("sqlite", "sqlite3"), "sqlite"),
}
_EXTRAS = {"postgresql": "postgres", "mysql": "mysql", "duckdb": "duckdb", "trino": "trino"}
_FILE_BACKENDS = ("sqlite", "duckdb")
_SECRET_PARAMETER = re.compile("pass|pwd|secret|token|key|cred", re.IGNORECASE)
_EXAMPLE = "postgresql://user@host:5432/database or sqlite:///file.db"


def parse_url(key: str, text: str, folder: Path, password_file: Path | None = None) -> URL:
    """The URL with our driver, a path made absolute, and the password from its file. No error quotes it."""
    scheme, slashes, rest = text.strip().partition("://")
    backend = scheme.lower().partition("+")[0]
    if not slashes or not re.fullmatch(r"[\w+]+", scheme):
        raise ConfigError(f"{key}: not a database URL; write {_EXAMPLE}")
    if rest.count("@") > 1 and not rest.startswith("/"):
        rest = _escape_password(key, rest)
    try:
        url = make_url(f"{_DRIVERS.get(backend, scheme.lower())}://{rest}")
    except (ArgumentError, ValueError):
        raise ConfigError(f"{key}: cannot be parsed, or its port is not a number; write {_EXAMPLE}") from None
    if url.get_backend_name() in _FILE_BACKENDS:
        if url.host or url.username:
            raise ConfigError(f"{key}: write {backend}:///relative.db, or {backend}:////absolute/path.db")
        return url if in_memory(url) else url.set(database=str(folder / Path(str(url.database)).expanduser()))
    if password_file is None:
        return url
    try:
        return url.set(password=password_file.read_text(encoding="utf-8-sig").rstrip("\r\n"))
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "not UTF-8 text")
        raise ConfigError(f"{key.removesuffix('url')}password_file: cannot read {password_file}: {cause}") from None


def _escape_password(key: str, rest: str) -> str:
    """With the host after the last @. Otherwise the end of such a password would be looked up as the host."""
    login, _, place = rest.rpartition("@")
    if re.search(r"\?(\w+=[^&]*&)*\w+=[^&]*$", login):
        raise ConfigError(f"{key}: unclear which @ ends the password; write the others as %40, or use password_file")
    return f"{login.replace('@', '%40')}@{place}"


def in_memory(url: URL) -> bool:
    return url.database in (None, "", ":memory:")


def existing_file(url: URL) -> Path:
    """Connecting to a mistyped path would create an empty database."""
    path = Path(url.database or "")
    if not path.is_file():
        raise UnreachableError(f"no database file {path}; a relative path starts at the config's folder")
    return path


def without_secrets(url: URL) -> URL:
    hidden = [name for name in url.query if _SECRET_PARAMETER.search(name)]
    return url.difference_update_query(hidden)._replace(password=None)


def scrub(message: str, url: URL) -> str:
    """A driver's message on one line, without the URL's secrets."""
    secrets = [url.password or ""]
    secrets += [v for name, values in url.normalized_query.items() if _SECRET_PARAMETER.search(name) for v in values]
    for secret in filter(None, secrets):
        for spelling in (secret, quote(secret, safe=""), quote_plus(secret)):
            # A very short password is hidden only as a word, or no message would be left.
            edge = r"\b" if len(secret) < 4 and secret.isalnum() else ""
            message = re.sub(edge + re.escape(spelling) + edge, "***", message)
    return " ".join(message.split())[:600]


def make_engine(key: str, written: URL, options: dict[str, Any]) -> Engine:
    backend = written.get_backend_name()
    try:
        return create_engine(**options)
    except (NoSuchModuleError, ImportError):
        if backend in _EXTRAS:
            raise missing_driver(key, backend) from None
        raise ConfigError(
            f'{key}: no driver for "{written.drivername}"; check the spelling (postgresql, mysql, mariadb, sqlite, '
            "duckdb, trino), or install its SQLAlchemy dialect"
        ) from None
    except (ArgumentError, TypeError, ValueError) as error:
        raise ConfigError(f"{key}: {scrub(str(error), written)}") from None


def missing_driver(key: str, backend: str) -> ConfigError:
    return ConfigError(
        f'{key}: the driver for {backend} is not installed; in the checkout, run pip install ".[{_EXTRAS[backend]}]"'
    )
