"""Opens the state database, migrates it to the present format, and runs transactions on it.

Whatever is found damaged on the way, be it a row, the format number or a whole file, is set aside or mended.
"""

import hashlib
import logging
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, column, inspect, literal_column, select, table, update
from sqlalchemy.exc import SQLAlchemyError

from exporter.core.errors import StateError
from exporter.source.urls import parse_url, scrub, without_secrets
from exporter.state import tables
from exporter.state.engines import IntegrityCheckError, state_engine
from exporter.state.tables import REVISION, VERSION_TABLE

log = logging.getLogger(__name__)

_FIRST_REVISION = "0001"  # the only format whose number has no checksum
_SLOW_FAILURE_SECONDS = 1
_BACKOFF_FACTOR = 5  # after a slow failure to connect, the next try waits this many times as long as the failure took


class NewerStateError(StateError):
    """The state was written by a later release."""


class _CorruptFileError(StateError):
    """The database's file is corrupt, or lacks part of the tables that its format has."""


class StateDatabase:
    """The state database. `losses` counts the times that this process has set something damaged aside."""

    def __init__(self, url: str, folder: Path) -> None:
        self._url = parse_url("state", url, folder)
        self._engine = state_engine(self._url)
        self.losses = 0
        self._unmovable_rows: set[int] = set()  # hashes of the damaged rows that were logged but could not be moved
        self._migrating = threading.Lock()
        self._migrated = False
        self._backoff_error = ""
        self._backoff_until = 0.0

    def close(self) -> None:
        self._engine.pool.dispose()

    @contextmanager
    def transaction(self, lock: str | None = None) -> Iterator[Connection]:
        """Yields a connection in a transaction, after migrating the database if that is needed.

        A transaction that writes must name a `lock`. Those with the same name run one at a time, on any replica.
        The damaged rows that `tables.read_rows` meets in a transaction are set aside when it has ended.
        """
        self.migrate()
        try:
            with self._begin(lock) as connection:
                damaged_rows = tables.watch_for_damage(connection)
                yield connection
        except StateError:
            self._migrated = False  # the database may come back empty, or its file may be corrupt
            raise
        for row in damaged_rows:
            self._set_row_aside(row)

    def check_rows(self) -> None:
        """Sets aside every row that fails its checksum. No query by model would find one whose model is damaged."""
        with self.transaction() as connection:
            for checked in (tables.counts, tables.alarms, tables.episodes, tables.jobs):
                tables.read_rows(connection, checked.select(), lambda _: None)

    def migrate(self) -> None:
        """Brings the database to the present format. A corrupt file is set aside, and a new one is begun."""
        with self._migrating:
            if self._migrated:
                return
            identity = self._engine.file_identity()
            try:
                self._check_and_upgrade()
            except _CorruptFileError as error:
                if self._engine.file_identity() == identity:  # otherwise another process has replaced it already
                    self._set_file_aside(error)
                self._check_and_upgrade()
            self._migrated = True

    @contextmanager
    def _begin(self, lock: str | None) -> Iterator[Connection]:
        """Yields a connection in a transaction, and turns any failure of the database into a StateError.

        After a slow failure to connect, callers fail at once for a while. A server that does not answer thus holds up
        one caller, and not every model in its turn.
        """
        began = time.monotonic()
        if began < self._backoff_until:
            raise StateError(self._backoff_error)
        connected = False
        try:
            self._engine.create_if_missing()
            with self._engine.pool.begin() as connection:
                connected = True
                self._engine.begin(connection, lock)
                yield connection
        except (SQLAlchemyError, OSError, UnicodeDecodeError, IntegrityCheckError) as error:
            cause = getattr(error, "orig", None) or error
            message = f"state: cannot use {without_secrets(self._url)}: {scrub(str(cause), self._url)}"
            seconds = time.monotonic() - began
            if not connected and seconds > _SLOW_FAILURE_SECONDS:
                self._backoff_error = message
                self._backoff_until = time.monotonic() + _BACKOFF_FACTOR * seconds
            if self._engine.shows_corruption(cause):
                raise _CorruptFileError(message) from None
            raise StateError(message) from None

    def _check_and_upgrade(self) -> None:
        with self._begin(None) as connection:
            self._engine.check_integrity(connection)
            stored = self._supported_revision(connection)
        if stored.number != REVISION or stored.damaged:
            with self._begin("migrations") as connection:
                self._upgrade(connection)
        with self._begin(None) as connection:
            for expected in tables.metadata.sorted_tables:
                connection.execute(expected.select().limit(0))  # this fails if the name of a column is damaged

    def _supported_revision(self, connection: Connection) -> StoredRevision:
        """Returns the format that the database is in, or raises if it is newer than this release can read."""
        stored = read_revision(connection)
        if stored.number is not None and stored.number > REVISION:
            raise NewerStateError(
                f"state: {without_secrets(self._url)} was written by a newer version of fairness-exporter (format "
                f"{stored.number}, and this one reads up to {REVISION}); upgrade, or name another state database"
            )
        return stored

    def _upgrade(self, connection: Connection) -> None:
        from alembic import command, config  # only a start that migrates pays for the import

        stored = self._supported_revision(connection)  # another replica may have held the lock first
        if stored.number and stored.damaged:
            write_revision(connection, stored.number)
            log.error("state: its format number was damaged, and is %s again; nothing is lost", stored.number)
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(files("exporter.migrations")).replace("%", "%%"))
        command.upgrade(settings, "head")
        write_revision(connection, REVISION)

    def _set_file_aside(self, error: StateError) -> None:
        """Moves a corrupt file out of the way, or raises `error` if the file has to stay."""
        try:
            kept = self._engine.set_file_aside()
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

    def _set_row_aside(self, row: tables.DamagedRow) -> None:
        """Moves a row to the table of damaged rows. If that cannot be written, it stays and every reader skips it."""
        try:
            with self._begin("damaged") as connection:
                moved = row.move(connection, self._engine.key_equals, time.time())
        except StateError:
            if hash(row.content) not in self._unmovable_rows:
                self._unmovable_rows.add(hash(row.content))
                log.error("state: %s. The row cannot be moved at present, and is ignored", row.describe())
            return
        if moved:
            self.losses += 1
            log.error("state: %s. The row is kept in %s", row.describe(), tables.damaged.name)


class StoredRevision(NamedTuple):
    """The format that a state database is in."""

    number: str | None  # None for a database without our tables
    damaged: bool = False  # the number or its checksum has to be written again


def read_revision(connection: Connection) -> StoredRevision:
    """Returns the format that the database is in.

    From format 0002 on the number has a checksum, so that a damaged number is not mistaken for a newer release's.
    """
    if not inspect(connection).has_table(VERSION_TABLE):
        return StoredRevision(None)
    row = connection.execute(select(literal_column("*")).select_from(table(VERSION_TABLE))).mappings().first()
    if row is None:
        return StoredRevision(None)
    written = str(row.get("version_num"))
    well_formed = re.fullmatch("[0-9]{4}", written) is not None
    confirmed = _revision_with_checksum(row["checksum"]) if "checksum" in row else _FIRST_REVISION
    if confirmed is None:
        # The checksum is what is damaged, so the number is believed if it can be right.
        if well_formed and written > _FIRST_REVISION:
            return StoredRevision(written, damaged=written <= REVISION)
        return StoredRevision(REVISION, damaged=True)
    if well_formed and written > REVISION:
        # A newer number that is more than one digit away from the confirmed one is not put down to damage.
        differing_digits = sum(one != other for one, other in zip(written, confirmed, strict=True))
        if differing_digits > 1:
            return StoredRevision(written)
    return StoredRevision(confirmed, damaged=written != confirmed)


def write_revision(connection: Connection, number: str) -> None:
    """Records the format number, with its checksum where that format has one."""
    values = {"version_num": number}
    if number != _FIRST_REVISION:
        values["checksum"] = _revision_checksum(number)
    connection.execute(update(table(VERSION_TABLE, *map(column, values))).values(values))


def _revision_with_checksum(checksum: object) -> str | None:
    """Returns the format number that has this checksum, or None if none has."""
    numbers = (f"{number:04}" for number in range(2, 10_000))
    return next((number for number in numbers if _revision_checksum(number) == checksum), None)


def _revision_checksum(number: str) -> str:
    return hashlib.sha256(number.encode()).hexdigest()
