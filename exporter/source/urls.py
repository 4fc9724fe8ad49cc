"""Database URLs as people write them, and the secrets that they hold."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, NoSuchModuleError

from exporter.core.errors import ConfigError, UnreachableError, masked

_DRIVERS = {
    **dict.fromkeys(("postgres", "postgresql"), "postgresql+psycopg"),
    **dict.fromkeys(("mariadb", "mysql"), "mysql+pymysql"),
    **dict.fromkeys(("sqlite", "sqlite3"), "sqlite"),
}
_EXTRAS = {"postgresql": "postgres", "mysql": "mysql", "duckdb": "duckdb", "trino": "trino"}
_FILE_BACKENDS = ("sqlite", "duckdb")
_SECRET_PARAMETER = re.compile("pass|pwd|secret|token|key|cred|header|odbc_connect", re.IGNORECASE)
_EXAMPLE = "postgresql://user@host:5432/database, sqlite:///file.db, or duckdb:// for Parquet and CSV files"


def parse_url(key: str, text: str, folder: Path, password_file: Path | None = None) -> URL:
    """The URL with our driver, a path made absolute, and the password from its file. No error quotes it."""
    scheme, slashes, rest = text.strip().partition("://")
    backend = scheme.lower().partition("+")[0]
    if not slashes or not re.fullmatch(r"[\w+]+", scheme):
        raise ConfigError(f"{key}: not a database URL; write {_EXAMPLE}")
    try:
        url = make_url(f"{_DRIVERS.get(backend, scheme.lower())}://{_escape_at_signs(key, rest)}")
    except (ArgumentError, ValueError):
        raise ConfigError(f"{key}: cannot be parsed, or its port is not a number; write {_EXAMPLE}") from None
    if url.get_backend_name() in _FILE_BACKENDS:
        if url.host or url.username:
            raise ConfigError(f"{key}: write {backend}:///relative.db, or {backend}:////absolute/path.db")
        # SQLite's own form, file:log.db?mode=ro&uri=true, names the same file.
        path = str(url.database).removeprefix("file:" if "uri" in url.query else "")
        url = url.difference_update_query(["uri", "mode"])
        return url if in_memory(url) else url.set(database=str(folder / Path(path).expanduser()))
    if url.port is not None and not 0 < url.port < 65536:
        raise ConfigError(f"{key}: its port is not between 1 and 65535; write {_EXAMPLE}")
    if password_file is None:
        return url
    try:
        password = password_file.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, ValueError) as error:
        # The path is not shown, since the likeliest wrong one is the password itself.
        cause = getattr(error, "strerror", "not UTF-8 text")
        place = "--password-file" if key == "URL" else f"{key.removesuffix('url')}password_file"
        raise ConfigError(
            f"{place}: cannot be read ({cause}); give the path of a file that holds the password"
        ) from None
    return url.difference_update_query(["password"]).set(password=password)


def _escape_at_signs(key: str, rest: str) -> str:
    """All but the one before the host. Otherwise the end of a password would be looked up as the host."""
    start = re.search(r"\?\w+=", rest)
    head, query = (rest[: start.start()], rest[start.start() :]) if start else (rest, "")
    for name, value in re.findall(r"(\w+)=([^&]*)", query):
        if "@" in value and name != "user" and not _SECRET_PARAMETER.search(name):
            raise ConfigError(f"{key}: unclear where the password ends; write ? in it as %3F, or use password_file")
    if not head.startswith("/"):
        head = head.replace("@", "%40", max(0, head.count("@") - 1))
    return head + query.replace("@", "%40")


def with_variables(text: str, *, has_password_file: bool) -> tuple[str, list[str]]:
    """A valid URL as it was written, with an environment variable in place of each secret, and their names."""
    scheme, _, rest = text.strip().partition("://")
    url = make_url(f"{scheme}://{_escape_at_signs('URL', rest)}")
    hidden = [name for name in url.query if _SECRET_PARAMETER.search(name)]
    variables = {name: "DB_" + re.sub(r"\W", "_", name).upper() for name in hidden}
    if url.get_backend_name() in _FILE_BACKENDS and not hidden:
        return text.strip(), []
    safe = without_secrets(url).render_as_string()
    if has_password_file:
        variables.pop("password", None)
    for name, variable in variables.items():
        safe += f"{'&' if '?' in safe else '?'}{name}=${{{variable}}}"
    if url.password and not has_password_file:
        variables["password"] = "DB_PASSWORD"
        safe = safe.replace("@", ":${DB_PASSWORD}@", 1)
    return safe, list(variables.values())


def in_memory(url: URL) -> bool:
    return url.database in (None, "", ":memory:")


def require_file(url: URL) -> None:
    """A database file may be yet to appear, so this is asked at each connection."""
    if url.get_backend_name() in _FILE_BACKENDS and not in_memory(url) and not Path(str(url.database)).is_file():
        raise UnreachableError(f"no database file {url.database}; a relative path starts at the config's folder")


def without_secrets(url: URL) -> URL:
    hidden = [name for name in url.query if _SECRET_PARAMETER.search(name)]
    return url.difference_update_query(hidden)._replace(password=None)


def secrets_of(url: URL) -> list[str]:
    hidden = (values for name, values in url.normalized_query.items() if _SECRET_PARAMETER.search(name))
    return [url.password or "", *(value for values in hidden for value in values)]


def scrub(message: str, url: URL) -> str:
    """A driver's message on one line, without the URL's secrets."""
    return " ".join(masked(message, secrets_of(url)).split())[:600]


def make_engine(key: str, written: URL, options: Callable[[URL], dict[str, Any]]) -> Engine:
    """`options` may import the driver, and have it read the URL."""
    backend = written.get_backend_name()
    try:
        return create_engine(**options(written))
    except (NoSuchModuleError, ImportError):
        if backend in _EXTRAS:
            raise ConfigError(
                f"{key}: the driver for {backend} is not installed; "
                f'in the checkout, run pip install ".[{_EXTRAS[backend]}]"'
            ) from None
        raise ConfigError(
            f'{key}: no driver for "{written.drivername}"; check the spelling (postgresql, mysql, mariadb, sqlite, '
            "duckdb, trino), or install its SQLAlchemy dialect"
        ) from None
    except (ArgumentError, TypeError, ValueError) as error:
        raise ConfigError(f"{key}: {scrub(str(error), written)}") from None
