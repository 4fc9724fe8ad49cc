"""The format number of a state database.

From format 0002 on it has a checksum, so that a damaged number is not mistaken for that of a newer release.

Transactions on the state database, which is migrated before the first of them.
"""

import hashlib
import logging
import re
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, NullPool, column, event, func, inspect, literal_column, select, table, update
from sqlalchemy.exc import SQLAlchemyError

from exporter.core.errors import ConfigError, StateError
from exporter.source.dialects.postgresql import connect_arguments
from exporter.source.urls import in_memory, make_engine, parse_url, scrub, without_secrets
from exporter.state import sqlite_file, tables
from exporter.state.tables import REVISION, VERSION_TABLE

_FIRST = "0001"

log = logging.getLogger(__name__)

_WAIT = 15  # seconds, for a lock or a statement
_SLOW_FAILURE = 1  # seconds
_REST = 5  # times as long as a slow failure to connect took, before the next try


class StoredRevision(NamedTuple):
    number: str | None  # None for a database without our tables
    damaged: bool = False  # the number or its checksum has to be written again


def _checksum(number: str) -> str:
    return hashlib.sha256(number.encode()).hexdigest()


def read(connection: Connection) -> StoredRevision:
    """Returns the format that the database is in."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return StoredRevision(None)
    row = connection.execute(select(literal_column("*")).select_from(table(VERSION_TABLE))).mappings().first()
    if row is None:
        return StoredRevision(None)
    written = str(row.get("version_num"))
    if "checksum" in row:
        numbers = (f"{number:04}" for number in range(2, 10_000))
        confirmed = next((number for number in numbers if _checksum(number) == row["checksum"]), None)
    else:
        confirmed = _FIRST
    # Where the checksum is what is damaged, or the number is more than a digit away, a newer one is believed.
    newer = re.fullmatch("[0-9]{4}", written) and written > REVISION
    if newer and (confirmed is None or sum(map(str.__ne__, written, confirmed)) > 1):
        return StoredRevision(written)
    if confirmed is None:
        return StoredRevision(written if re.fullmatch("[0-9]{4}", written) and written > _FIRST else REVISION, True)
    return StoredRevision(confirmed, damaged=written != confirmed)


def write(connection: Connection, number: str) -> None:
    """Record the format number, with its checksum where that format has one."""
    values = {"version_num": number} | ({} if number == _FIRST else {"checksum": _checksum(number)})
    connection.execute(update(table(VERSION_TABLE, *map(column, values))).values(values))


class NewerStateError(StateError):
    """The state was written by a later release."""


class _CorruptFileError(StateError):
    """An SQLite file is not a sound database, or lacks part of the tables that its format has."""


class StateDatabase:
    """The state database. `losses` counts the times that this process has set something damaged aside."""

    def __init__(self, url: str, folder: Path) -> None:
        self._url = parse_url("state", url, folder)
        self._sqlite = self._url.get_backend_name() == "sqlite"
        options: dict[str, Any] = {"url": self._url, "hide_parameters": True}
        if self._sqlite and not in_memory(self._url):
            options |= {"poolclass": NullPool, "connect_args": {"timeout": _WAIT, "isolation_level": None}}
        elif self._url.get_backend_name() == "postgresql":
            options |= {"connect_args": connect_arguments(self._url), "pool_pre_ping": True, "pool_size": 2}
            # Under a stricter default, a transaction would not see what was written while it waited for its lock.
            options["isolation_level"] = "READ COMMITTED"
        else:
            raise ConfigError("state: give an SQLite file (sqlite:///fairness-state.db) or a PostgreSQL URL")
        self._engine = make_engine("state", self._url, lambda _: options)
        if self._sqlite:
            event.listen(self._engine, "connect", lambda connection, _: sqlite_file.accept_any_text(connection))
        self.losses = 0
        self._reported: set[int] = set()  # hashes of the damaged rows that could not be moved
        self._migrating = threading.Lock()
        self._migrated = False
        self._resting = 0.0, ""  # until when, and after what error

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self, lock: str | None = None) -> Iterator[Connection]:
        """A transaction that writes must name a `lock`. Those with the same name run one at a time, on any replica.

        The damaged rows that `rows.read` meets in it are set aside when it has ended.
        """
        self.migrate()
        try:
            with self._begin(lock) as connection:
                damaged = tables.watch_for_damage(connection)
                yield connection
        except StateError:
            self._migrated = False  # the database may come back empty, or its file may be corrupt
            raise
        for row in damaged:
            self._set_aside(row)

    def check_rows(self) -> None:
        """Set aside every row that fails its checksum. No query by model would find one whose model is damaged."""
        with self.transaction() as connection:
            for stored in (tables.counts, tables.alarms, tables.episodes, tables.jobs):
                tables.read(connection, stored.select(), lambda _: None)

    def migrate(self) -> None:
        """Bring the database to the present format. A corrupt SQLite file is set aside, and a new one begun."""
        with self._migrating:
            if self._migrated:
                return
            path = Path(str(self._url.database))
            opened = sqlite_file.identity(path) if self._sqlite else None
            try:
                self._prepare()
            except _CorruptFileError as error:
                if sqlite_file.identity(path) == opened:  # otherwise another process has replaced it already
                    self._set_file_aside(path, error)
                self._prepare()
            self._migrated = True

    def _prepare(self) -> None:
        with self._begin(None) as connection:
            if self._sqlite:
                sqlite_file.check_integrity(connection)
            stored = self._revision(connection)
        if stored.number != REVISION or stored.damaged:
            with self._begin("migrations") as connection:
                self._upgrade(connection)
        with self._begin(None) as connection:
            for ours in tables.metadata.sorted_tables:
                connection.execute(ours.select().limit(0))  # fails if the name of a column is damaged

    def _set_file_aside(self, path: Path, error: StateError) -> None:
        try:
            kept = sqlite_file.set_aside(path)
        except OSError:
            kept = None
        if kept is None:
            raise error
        self.losses += 1
        log.error(
            "%s. The file is kept as %s, and a new one is begun. Counts and breaches are worked out again from the "
            "source; the history of breaches and of jobs is lost",
            error,
            kept,
        )

    def _set_aside(self, row: tables.DamagedRow) -> None:
        """Where the database cannot be written, the row stays in place and every reader passes over it."""
        with suppress(StateError):
            with self._begin("damaged") as connection:
                moved = row.move(connection, time.time())
            if moved:
                self.losses += 1
                log.error("state: %s. The row is kept in %s", row.describe(), tables.damaged.name)
            return
        if hash(row.content) not in self._reported:
            self._reported.add(hash(row.content))
            log.error("state: %s. The row cannot be moved at present, and is ignored", row.describe())

    @contextmanager
    def _begin(self, lock: str | None) -> Iterator[Connection]:
        """A server that does not answer holds up one caller, and not every model in its turn."""
        began, connection = time.monotonic(), None
        if began < self._resting[0]:
            raise StateError(self._resting[1])
        try:
            if self._sqlite:
                path = Path(str(self._url.database))
                path.parent.mkdir(parents=True, exist_ok=True)
                if not path.exists():
                    path.touch(mode=0o600)  # it holds the counts of groups too rare to serve
            with self._engine.begin() as connection:
                if self._sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if lock else "BEGIN")
                else:
                    connection.exec_driver_sql(
                        f"SET LOCAL statement_timeout = '{_WAIT}s';"
                        " SET LOCAL extra_float_digits = 3;"  # a rounded time would fail its row's checksum
                        f" SET LOCAL idle_in_transaction_session_timeout = '{4 * _WAIT}s'"
                    )
                    if lock:
                        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(f"fairness {lock}".encode()))))
                yield connection
        except (SQLAlchemyError, OSError, UnicodeDecodeError, sqlite_file.IntegrityCheckError) as error:
            original = getattr(error, "orig", None) or error
            cause = scrub(str(original), self._url)
            message, seconds = f"state: cannot use {without_secrets(self._url)}: {cause}", time.monotonic() - began
            if connection is None and seconds > _SLOW_FAILURE:
                self._resting = time.monotonic() + _REST * seconds, message
            corrupt = self._sqlite and sqlite_file.shows_corruption(original)
            raise (_CorruptFileError if corrupt else StateError)(message) from None

    def _revision(self, connection: Connection) -> StoredRevision:
        found = read(connection)
        if found.number is not None and found.number > REVISION:
            raise NewerStateError(
                f"state: {without_secrets(self._url)} was written by a newer version of fairness-exporter "
                f"(format {found.number}, and this one reads up to {REVISION}); upgrade, or name another state database"
            )
        return found

    def _upgrade(self, connection: Connection) -> None:
        from alembic import command, config  # only a start that migrates pays for the import

        stored = self._revision(connection)  # another replica may have held the lock first
        if stored.number and stored.damaged:
            write(connection, stored.number)
            log.error("state: its format number was damaged, and is %s again; nothing is lost", stored.number)
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(files("exporter.migrations")).replace("%", "%%"))
        command.upgrade(settings, "head")
        write(connection, REVISION)
