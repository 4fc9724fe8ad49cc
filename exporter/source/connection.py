"""Opens read-only sessions on a source, and turns its driver's errors into messages that name the config key."""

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
from exporter.source.dialects import dialect_of
from exporter.source.dialects.base import Dialect
from exporter.source.urls import make_engine, parse_url, require_file, scrub, without_secrets

Row = Sequence[Any]

_MAX_RESTARTS = 3  # how often a session begins again because a table was reloaded while it waited


class Database:
    """A database is one of the config's sources, with its dialect and its pool of connections.

    Nothing connects until the first session, so it can be made while the server is down.
    """

    def __init__(self, key: str, source: SourceConfig, folder: Path) -> None:
        """`key` is the source's place in the config, or "" for a URL from the command line."""
        self.key = key
        self.timeout = source.timeout
        self._source = source
        self._folder = folder
        self._url = self._read_url()
        self._engine_url: URL | None = None  # the URL that the present engine was made from
        self._lock = threading.Lock()
        self.dialect = dialect_of(self._url)(source.timeout, folder)
        self._ensure_engine()

    @property
    def safe_url(self) -> str:
        """The URL without its secrets, which tells the user where the data is."""
        return without_secrets(self._url).render_as_string()

    @contextmanager
    def session(self, key: str = "") -> Iterator[Session]:
        """Holds a session on a pooled connection. `key` is the config key to blame if a statement is refused."""
        try:
            self._ensure_engine()
            require_file(self._url)
            pooled = self.dialect.engine.raw_connection()
        except UnreachableError as error:
            raise UnreachableError(f"{self.key or 'URL'}: {error}") from None
        except ExporterError:
            raise
        except Exception as error:  # noqa: BLE001 - drivers share no base class
            raise self._connection_error(error) from None
        try:
            with Session(self.dialect, pooled.dbapi_connection, key or self.key) as session:
                yield session
        except BaseException as error:
            pooled.invalidate()  # closing it is the one sure way to leave no transaction behind
            if self.dialect.raised_by_driver(error):
                raise self._statement_error(key or self.key, error) from None  # type: ignore[arg-type]
            raise
        finally:
            pooled.close()

    def rows(self, sql: str, key: str = "") -> list[Row]:
        """Returns the rows of one statement, which runs in a session of its own."""
        with self.session(key) as session:
            return session.rows(sql)

    def table_names(self, schema: str | None) -> list[str]:
        """Returns a schema's tables and views, or none if the catalogue cannot be read: they are only suggestions."""
        try:
            inspector = sqlalchemy.inspect(self.dialect.engine)
            return inspector.get_table_names(schema) + inspector.get_view_names(schema)
        except sqlalchemy.exc.SQLAlchemyError:
            return []

    def close(self) -> None:
        """Closes the pooled connections. A later session opens new ones."""
        if self._engine_url is not None:
            self.dialect.engine.dispose()

    def _read_url(self) -> URL:
        key = f"{self.key}.url" if self.key else "URL"
        return parse_url(key, self._source.url.get_secret_value(), self._folder, self._source.password_file)

    def _ensure_engine(self) -> None:
        """Makes the engine, or makes it anew when the password file has been rotated."""
        with self._lock:
            if self._source.password_file:
                self._url = self._read_url()
            if self._url != self._engine_url:
                self.close()
                self.dialect.engine = make_engine(self.key or "URL", self._url, self.dialect.engine_options)
                self._engine_url = self._url
                weakref.finalize(self, self.dialect.engine.dispose)  # at exit too, or a server logs an aborted client

    def _driver_message(self, error: Exception) -> str:
        original = getattr(error, "orig", None) or error  # SQLAlchemy wraps some errors
        return scrub(self.dialect.error_message(original), self._url)

    def _connection_error(self, error: Exception) -> UnreachableError:
        message = self._driver_message(error)
        if self.dialect.means_login_refused(message):
            fix = "check the user, and the password or password_file"
        else:
            fix = "check the url, and that the server is up"
        return UnreachableError(f"{self.key or 'URL'}: cannot connect to {self.safe_url}: {message.rstrip('.')}; {fix}")

    def _statement_error(self, key: str, error: Exception) -> SourceError:
        if self.dialect.timed_out(error):
            return StatementTimeoutError(
                f"{key}: the server ended a statement early ({self._driver_message(error)}); the timeout is "
                f'{format_duration(self.timeout)}. "fairness-exporter check" names missing indexes'
            )
        if self.dialect.unreachable(error):
            return self._connection_error(error)
        return SourceError(f"{key}: {self._driver_message(error)}")


class Session:
    """A session is one read-only transaction.

    It never returns rows from a table that was replaced after its snapshot was taken.
    """

    def __init__(self, dialect: Dialect, connection: Any, key: str) -> None:
        self._dialect = dialect
        self._connection = connection
        self._key = key
        self._transaction = ExitStack()
        self._has_returned_rows = False
        # A restart must repeat these two.
        self._lock_statement: str | None = None
        self._prefers_hashing: bool | None = None

    def __enter__(self) -> Self:
        self._transaction.enter_context(self._dialect.transaction(self._connection))
        return self

    def __exit__(self, *error: Any) -> None:
        self._transaction.__exit__(*error)

    def rows(self, sql: str) -> list[Row]:
        """Returns the rows of a statement.

        If a table that it read has been reloaded, the session begins again. That is an error once the session has
        returned rows, since those came from the earlier snapshot.
        """
        for _ in range(1 + _MAX_RESTARTS):
            rows = list(self._dialect.execute(self._connection, sql).rows)
            reloaded = self._dialect.reloaded_tables(self._connection)
            if not reloaded:
                self._has_returned_rows = True
                return rows
            if self._has_returned_rows:
                break
            self._restart()
        raise SourceError(f"{self._key}: {reloaded[0]} was reloaded while it was being read; try again")

    def _restart(self) -> None:
        self._transaction.close()
        self.__enter__()
        if self._prefers_hashing is not None:
            self.prefer_hashing(on=self._prefers_hashing)
        if self._lock_statement:
            self._dialect.execute(self._connection, self._lock_statement)

    def describe(self, sql: str) -> list[Row]:
        """Returns the DB-API description of each column of a statement."""
        return list(self._dialect.execute(self._connection, sql).description)

    def lock(self, selects: Sequence[str]) -> None:
        """Keeps the tables of these SELECTs, which return no rows, from being replaced until the session ends.

        Call it first in a session whose later statements read tables that its first one does not.
        """
        if self._dialect.locks_tables:
            self._lock_statement = " UNION ALL ".join(selects)
            self._dialect.execute(self._connection, self._lock_statement)

    def prefer_hashing(self, *, on: bool) -> None:
        """Tells the planner whether to group by hashing in the statements that follow."""
        self._prefers_hashing = on
        self._dialect.prefer_hashing(self._connection, on=on)


def open_source(config: Config, name: str) -> Database:
    """Returns the source that the config lists under `name`."""
    return Database(f"sources.{name}", config.sources[name], config.folder)


def open_sources(config: Config) -> dict[str, Database]:
    """Returns each model's source, by the model's name. Models that share a source share its connections."""
    used = {config.source_of(model) for model in config.models}
    sources = {name: open_source(config, name) for name in sorted(used)}
    return {model: sources[config.source_of(model)] for model in config.models}
