"""Read-only sessions on one source, and its errors in words."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import sqlalchemy
from sqlalchemy import URL

from exporter.config.schema import Config, SourceConfig
from exporter.core.durations import format_duration
from exporter.core.errors import ExporterError, SourceError, StatementTimeoutError, UnreachableError
from exporter.source.dialects import ADAPTERS
from exporter.source.dialects.base import Dialect
from exporter.source.urls import make_engine, parse_url, require_file, scrub, without_secrets

Row = Sequence[Any]

_MAX_RESTARTS = 3  # of one session, for tables that were reloaded while it waited


class Session:
    """One read-only transaction. It never returns rows from a table that was replaced after its snapshot was taken."""

    def __init__(self, dialect: Dialect, connection: Any, key: str) -> None:
        self._dialect = dialect
        self._connection = connection
        self._key = key
        self._transaction = ExitStack()
        self._locking: str | None = None  # the statement that `lock` ran
        self._hashing: bool | None = None
        self._answered = False

    def __enter__(self) -> Self:
        self._transaction.enter_context(self._dialect.transaction(self._connection))
        return self

    def __exit__(self, *error: Any) -> None:
        self._transaction.__exit__(*error)

    def lock(self, selects: Sequence[str]) -> None:
        """Keep the tables of these SELECTs, which return no rows, from being replaced until the session ends.

        Call it first in a session whose later statements read tables that its first one does not.
        """
        if self._dialect.locks_tables:
            self._locking = " UNION ALL ".join(selects)
            self._dialect.execute(self._connection, self._locking)

    def rows(self, sql: str) -> list[Row]:
        """Returns the rows of a statement. After a reload the session begins again, unless it has answered before."""
        for _ in range(1 + _MAX_RESTARTS):
            rows = list(self._dialect.execute(self._connection, sql).rows)
            if not (reloaded := self._dialect.reloaded(self._connection)):
                self._answered = True
                return rows
            if self._answered:
                break
            self._restart()
        raise SourceError(f"{self._key}: {reloaded[0]} was reloaded while it was being read; try again")

    def _restart(self) -> None:
        self._transaction.close()
        self.__enter__()
        if self._hashing is not None:
            self.prefer_hashing(on=self._hashing)
        if self._locking:
            self._dialect.execute(self._connection, self._locking)

    def prefer_hashing(self, *, on: bool) -> None:
        self._hashing = on
        self._dialect.prefer_hashing(self._connection, on=on)

    def describe(self, sql: str) -> list[Row]:
        return list(self._dialect.execute(self._connection, sql).description)


class Database:
    """A source. Nothing connects until the first session, so it can be made while the server is down."""

    def __init__(self, key: str, source: SourceConfig, folder: Path) -> None:
        self.key = key
        self._source = source
        self._folder = folder
        self._url = self._read_url()
        self._lock = threading.Lock()
        self._opened_with: URL | None = None
        self.backend = self._url.get_backend_name()
        self.timeout = source.timeout
        self.dialect = ADAPTERS.get(self.backend, Dialect)(source.timeout, folder)
        self._open()

    @property
    def place(self) -> str:
        """Where the data is, without secrets."""
        return without_secrets(self._url).render_as_string()

    def _read_url(self) -> URL:
        key = f"{self.key}.url" if self.key else "URL"
        return parse_url(key, self._source.url.get_secret_value(), self._folder, self._source.password_file)

    def _open(self) -> None:
        """Make the engine, or make it anew when the password file has been rotated."""
        with self._lock:
            if self._source.password_file:
                self._url = self._read_url()
            if self._url != self._opened_with:
                self.close()
                self.dialect.engine = make_engine(self.key or "URL", self._url, self.dialect.engine_options)
                self._opened_with = self._url
                weakref.finalize(self, self.dialect.engine.dispose)  # at exit too, or a server logs an aborted client

    def close(self) -> None:
        if self._opened_with is not None:
            self.dialect.engine.dispose()

    @contextmanager
    def session(self, key: str = "") -> Iterator[Session]:
        """`key` is the config key to blame if a statement is refused."""
        try:
            self._open()
            require_file(self._url)
            pooled = self.dialect.engine.raw_connection()
        except UnreachableError as error:
            raise UnreachableError(f"{self.key or 'URL'}: {error}") from None
        except ExporterError:
            raise
        except Exception as error:  # noqa: BLE001 - drivers share no base class
            raise self._unreachable(error) from None
        try:
            with Session(self.dialect, pooled.dbapi_connection, key or self.key) as session:
                yield session
        except BaseException as error:
            pooled.invalidate()  # closing it is the one sure way to leave no transaction behind
            if self._from_driver(error):
                raise self._translate(key or self.key, error) from None  # type: ignore[arg-type]
            raise
        finally:
            pooled.close()

    def rows(self, sql: str, key: str = "") -> list[Row]:
        with self.session(key) as session:
            return session.rows(sql)

    def table_names(self, schema: str | None) -> list[str]:
        """For suggestions only, so a catalogue that cannot be read gives none."""
        try:
            inspector = sqlalchemy.inspect(self.dialect.engine)
            return inspector.get_table_names(schema) + inspector.get_view_names(schema)
        except sqlalchemy.exc.SQLAlchemyError:
            return []

    def _from_driver(self, error: BaseException) -> bool:
        package = type(error).__module__.partition(".")[0].lstrip("_")
        dbapi = self.dialect.engine.dialect.loaded_dbapi
        return isinstance(error, dbapi.Error) or package in (self.backend, dbapi.__name__, "requests")

    def _words(self, error: Exception) -> str:
        return scrub(self.dialect.explain(getattr(error, "orig", None) or error), self._url)

    def _unreachable(self, error: Exception) -> UnreachableError:
        words = self._words(error)
        refused = any(sign in words.lower() for sign in ("password", "access denied", "authenticat", "error 401"))
        fix = (
            "check the user, and the password or password_file"
            if refused
            else "check the url, and that the server is up"
        )
        return UnreachableError(f"{self.key or 'URL'}: cannot connect to {self.place}: {words.rstrip('.')}; {fix}")

    def _translate(self, key: str, error: Exception) -> SourceError:
        if self.dialect.timed_out(error):
            return StatementTimeoutError(
                f"{key}: the server ended a statement early ({self._words(error)}); the timeout is "
                f'{format_duration(self.timeout)}. "fairness-exporter check" names missing indexes'
            )
        if self.dialect.unreachable(error):
            return self._unreachable(error)
        return SourceError(f"{key}: {self._words(error)}")


def open_source(config: Config, name: str) -> Database:
    return Database(f"sources.{name}", config.sources[name], config.folder)


def open_sources(config: Config) -> dict[str, Database]:
    """Each model's source, by the model's name. Models that share a source share its connections."""
    used = {config.source_of(model) for model in config.models}
    sources = {name: open_source(config, name) for name in sorted(used)}
    return {model: sources[config.source_of(model)] for model in config.models}
