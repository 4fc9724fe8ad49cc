"""Reads database URLs as people write them, and keeps the secrets in them out of messages.

A `key` is the place where a URL was written, such as `sources.db.url`. Each error starts with it.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, NoSuchModuleError

from exporter.core.errors import ConfigError, UnreachableError, masked
from exporter.source.dialects import DIALECTS, dialect_of

_SECRET_PARAMETER = re.compile("pass|pwd|secret|token|key|cred|header|odbc_connect", re.IGNORECASE)
_MAX_MESSAGE = 600  # characters of a driver's message


def parse_url(key: str, text: str, folder: Path, password_file: Path | None = None) -> URL:
    """Returns the URL with its dialect's driver, its path made absolute, and the password from `password_file`.

    No error quotes the URL, since it may hold a password.
    """
    scheme, slashes, rest = text.strip().partition("://")
    if not slashes or not re.fullmatch(r"[\w+]+", scheme):
        raise ConfigError(f"{key}: not a database URL; write {_example_urls()}")
    scheme = scheme.lower()
    backend = scheme.partition("+")[0]
    try:
        url = make_url(f"{_driver_for(backend) or scheme}://{_escape_at_signs(key, rest)}")
    except ArgumentError, ValueError:
        raise ConfigError(f"{key}: cannot be parsed, or its port is not a number; write {_example_urls()}") from None

    dialect = dialect_of(url)
    if dialect.stored_in_file:
        if url.host or url.username:
            raise ConfigError(f"{key}: write {backend}:///relative.db, or {backend}:////absolute/path.db")
        return dialect.with_absolute_path(url, folder)
    if url.port is not None and not 0 < url.port < 65536:
        raise ConfigError(f"{key}: its port is not between 1 and 65535; write {_example_urls()}")
    if password_file is None:
        return url
    return url.difference_update_query(["password"]).set(password=_read_password(key, password_file))


def _example_urls() -> str:
    *others, last = (dialect.example_url for dialect in DIALECTS if dialect.example_url)
    return f"{', '.join(others)}, or {last}"


def _driver_for(backend: str) -> str:
    """Returns the scheme that SQLAlchemy is given for an engine as the user named it, or "" to keep the user's."""
    for dialect in DIALECTS:
        if backend in (dialect.name, *dialect.other_names, *dialect.other_spellings):
            return dialect.driver
    return ""


def _escape_at_signs(key: str, rest: str) -> str:
    """Returns what follows `://`, with every @ escaped but the one before the host.

    Otherwise the end of a password would be looked up as the host.
    """
    first_parameter = re.search(r"\?\w+=", rest)
    query_start = first_parameter.start() if first_parameter else len(rest)
    head, query = rest[:query_start], rest[query_start:]
    for name, value in re.findall(r"(\w+)=([^&]*)", query):
        if "@" in value and name != "user" and not _SECRET_PARAMETER.search(name):
            raise ConfigError(f"{key}: unclear where the password ends; write ? in it as %3F, or use password_file")
    if not head.startswith("/"):
        head = head.replace("@", "%40", max(0, head.count("@") - 1))
    return head + query.replace("@", "%40")


def _read_password(key: str, password_file: Path) -> str:
    try:
        return password_file.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, ValueError) as error:
        # The path is not shown, since the likeliest wrong one is the password itself.
        cause = getattr(error, "strerror", "not UTF-8 text")
        place = "--password-file" if key == "URL" else f"{key.removesuffix('url')}password_file"
        raise ConfigError(
            f"{place}: cannot be read ({cause}); give the path of a file that holds the password"
        ) from None


def make_engine(key: str, written: URL, options: Callable[[URL], dict[str, Any]]) -> Engine:
    """Returns the SQLAlchemy engine for a URL, or raises a ConfigError that says which driver to install.

    `options` returns the arguments of `create_engine`. It is called here because it may import the driver and have it
    read the URL, which can fail in the same ways.
    """
    try:
        return create_engine(**options(written))
    except NoSuchModuleError, ImportError:
        raise ConfigError(f"{key}: {_no_driver_message(written)}") from None
    except (ArgumentError, TypeError, ValueError) as error:
        raise ConfigError(f"{key}: {scrub(str(error), written)}") from None


def _no_driver_message(url: URL) -> str:
    dialect = dialect_of(url)
    if dialect.extra:
        return f'the driver for {dialect.name} is not installed; in the checkout, run pip install ".[{dialect.extra}]"'
    names = ", ".join(name for known in DIALECTS for name in (known.name, *known.other_names))
    return f'no driver for "{url.drivername}"; check the spelling ({names}), or install its SQLAlchemy dialect'


def in_memory(url: URL) -> bool:
    """Returns whether the URL of an engine that keeps its database in a file names no file."""
    return dialect_of(url).in_memory(url)


def require_file(url: URL) -> None:
    """Raises if the URL names a database file that does not exist. It may yet appear, so each connection asks."""
    if dialect_of(url).stored_in_file and not in_memory(url) and not Path(str(url.database)).is_file():
        raise UnreachableError(f"no database file {url.database}; a relative path starts at the config's folder")


def _secret_parameters(url: URL) -> list[str]:
    return [name for name in url.query if _SECRET_PARAMETER.search(name)]


def without_secrets(url: URL) -> URL:
    """Returns the URL without its password, and without the parameters that hold secrets."""
    return url.difference_update_query(_secret_parameters(url))._replace(password=None)


def secrets_of(url: URL) -> list[str]:
    """Returns the URL's password, or "" if it has none, and then the values of the parameters that hold secrets."""
    values = [value for name in _secret_parameters(url) for value in url.normalized_query[name]]
    return [url.password or "", *values]


def scrub(message: str, url: URL) -> str:
    """Returns a driver's message on one line, without the URL's secrets."""
    return " ".join(masked(message, secrets_of(url)).split())[:_MAX_MESSAGE]


def with_variables(text: str, *, has_password_file: bool) -> tuple[str, list[str]]:
    """Returns a valid URL as written, but with an environment variable for each secret, and the variables' names."""
    scheme, _, rest = text.strip().partition("://")
    url = make_url(f"{scheme}://{_escape_at_signs('URL', rest)}")
    variables = {name: "DB_" + re.sub(r"\W", "_", name).upper() for name in _secret_parameters(url)}
    if dialect_of(url).stored_in_file and not variables:
        return text.strip(), []
    if has_password_file:
        variables.pop("password", None)
    safe = without_secrets(url).render_as_string()
    for name, variable in variables.items():
        separator = "&" if "?" in safe else "?"
        safe += f"{separator}{name}=${{{variable}}}"
    if url.password and not has_password_file:
        variables["password"] = "DB_PASSWORD"
        safe = safe.replace("@", ":${DB_PASSWORD}@", 1)
    return safe, list(variables.values())
