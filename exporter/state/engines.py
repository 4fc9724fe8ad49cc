"""What is particular to each engine that can hold the state: SQLite and PostgreSQL."""

import os
import re
import sqlite3
import time
import zlib
from abc import ABC, abstractmethod
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Column, ColumnElement, Connection, Engine, LargeBinary, NullPool, cast, event, func, select

from exporter.core.errors import ConfigError
from exporter.source.dialects.postgresql import connect_arguments
from exporter.source.urls import in_memory, make_engine
from exporter.state import tables

_TIMEOUT_SECONDS = 15  # for a lock or a statement


class IntegrityCheckError(Exception):
    """The engine's own check of the database found a fault."""


def state_engine(url: URL) -> StateEngine:
    """Returns the engine for the `state` URL."""
    if url.get_backend_name() == "sqlite" and not in_memory(url):
        return SQLiteState(url)
    if url.get_backend_name() == "postgresql":
        return PostgreSQLState(url)
    raise ConfigError("state: give an SQLite file (sqlite:///fairness-state.db) or a PostgreSQL URL")


class StateEngine(ABC):
    """How to connect to one kind of database, lock it, and deal with its corruption.

    The defaults suit a server, which looks after its own files.
    """

    def __init__(self, url: URL, **options: Any) -> None:
        self.pool: Engine = make_engine("state", url, lambda _: {"url": url, "hide_parameters": True, **options})

    @abstractmethod
    def begin(self, connection: Connection, lock: str | None) -> None:
        """Sets up a new transaction. With a `lock`, it waits for the other transactions that hold the same one."""

    def create_if_missing(self) -> None:
        """Creates an empty database if there is none, where that is ours to do."""
        return

    def key_equals(self, key: Column[Any], value: Any) -> ColumnElement[bool]:
        """Returns the condition that finds a row by its primary key, even if the key is damaged."""
        return key == value  # type: ignore[no-any-return]

    def check_integrity(self, connection: Connection) -> None:
        """Raises IntegrityCheckError if the database is corrupt."""
        return

    def shows_corruption(self, error: BaseException) -> bool:
        """Returns whether an error is due to the database's content, and not to a lock, a permission or the disk."""
        return False

    def file_identity(self) -> int | None:
        """Returns a number that changes when the database's file is replaced, or None if there is no file."""
        return None

    def set_file_aside(self) -> Path | None:
        """Renames the file of a corrupt database and returns its new path, or returns None if it has to stay."""
        return None


class PostgreSQLState(StateEngine):
    """State on a PostgreSQL server, which replicas can share."""

    def __init__(self, url: URL) -> None:
        super().__init__(
            url,
            connect_args=connect_arguments(url),
            pool_pre_ping=True,
            pool_size=2,
            # Under a stricter default, a transaction would not see what was written while it waited for its lock.
            isolation_level="READ COMMITTED",
        )

    def begin(self, connection: Connection, lock: str | None) -> None:
        connection.exec_driver_sql(
            f"SET LOCAL statement_timeout = '{_TIMEOUT_SECONDS}s';"
            " SET LOCAL extra_float_digits = 3;"  # a rounded time would fail its row's checksum
            f" SET LOCAL idle_in_transaction_session_timeout = '{4 * _TIMEOUT_SECONDS}s'"
        )
        if lock:
            connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(f"fairness {lock}".encode()))))


class SQLiteState(StateEngine):
    """State in an SQLite file. A corrupt file is set aside, unless it is read-only or also holds something else."""

    def __init__(self, url: URL) -> None:
        super().__init__(url, poolclass=NullPool, connect_args={"timeout": _TIMEOUT_SECONDS, "isolation_level": None})
        self._path = Path(str(url.database))
        event.listen(self.pool, "connect", _accept_any_text)

    def begin(self, connection: Connection, lock: str | None) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if lock else "BEGIN")

    def create_if_missing(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if not self._path.exists():
            self._path.touch(mode=0o600)  # it holds the counts of groups too rare to serve

    def key_equals(self, key: Column[Any], value: Any) -> ColumnElement[bool]:
        if isinstance(value, int):
            return key == value
        # A damaged key may not be valid text, so its bytes are compared.
        stored: bytes = value.encode(errors="surrogateescape") if isinstance(value, str) else value
        return cast(key, LargeBinary) == stored

    def check_integrity(self, connection: Connection) -> None:
        listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        if not _are_state_tables([str(name) for name in connection.exec_driver_sql(listing).scalars()]):
            return  # a file that also holds other tables may be too large to check
        verdict = str(connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar())
        if verdict != "ok":
            raise IntegrityCheckError(f"the file is corrupt ({verdict.splitlines()[-1]})")

    def shows_corruption(self, error: BaseException) -> bool:
        # The driver fails to decode an error message that quotes damaged bytes of the file.
        if isinstance(error, IntegrityCheckError | UnicodeDecodeError):
            return True
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if primary_code == sqlite3.SQLITE_ERROR:
            return bool(_DAMAGED_SCHEMA_MESSAGE.search(str(error)))
        return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

    def file_identity(self) -> int | None:
        with suppress(OSError):
            return self._path.stat().st_ino
        return None

    def set_file_aside(self) -> Path | None:
        path = self._path.resolve()
        writable = path.stat().st_mode & 0o222 and os.access(path, os.W_OK)
        if not writable:
            return None
        with path.open("rb") as file:
            if not _held_only_state(file.read(_SEARCHED_BYTES)):
                return None
        kept = _unused_path(path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"))
        for suffix in ("-journal", "-wal", "-shm"):  # they belong to the old file, and would be applied to the new one
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").rename(f"{kept}{suffix}")
        return path.rename(kept)


_STATE_TABLES = (*tables.metadata.tables, tables.VERSION_TABLE)
_FILE_HEADER = b"SQLite format 3\0"
_PAGE_BYTES = 4096  # the first page of a database holds the definitions of its tables, and no rows
_SEARCHED_BYTES = 16 * 2**20  # how much of a corrupt file is searched for the names of its tables
_TABLE_DEFINITION = re.compile(rb'CREATE TABLE ["`\[]?(?!sqlite_)(?:_alembic_tmp_)?([^\s"`\]]{1,100})')
_DAMAGED_SCHEMA_MESSAGE = re.compile("no such (column|table)|has no column|already exists|unsupported file format")


def _accept_any_text(connection: sqlite3.Connection, _pool_entry: object) -> None:
    """Makes text that is not UTF-8 fail the checksum of its row, and not the whole query."""
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")


def _are_state_tables(names: list[str]) -> bool:
    """Returns whether these are all names of state tables, allowing for a damaged letter."""
    return all(get_close_matches(name, _STATE_TABLES, cutoff=0.85) for name in names)


def _held_only_state(content: bytes) -> bool:
    """Returns whether the bytes of a corrupt file show that it was a state database and nothing else."""
    if len(content) <= _PAGE_BYTES and _FILE_HEADER.startswith(content[: len(_FILE_HEADER)]):
        return True  # it was cut off before its first row
    table_names = [name.decode(errors="replace") for name in _TABLE_DEFINITION.findall(content)]
    has_stored_counts = b"header.npy" in content and b"checked.npy" in content
    has_whole_pages = len(content) % _PAGE_BYTES == 0 and b"\0" in content
    was_database = content.startswith(_FILE_HEADER) or has_whole_pages
    return was_database and _are_state_tables(table_names) and bool(table_names or has_stored_counts)


def _unused_path(wanted: Path) -> Path:
    """Returns the wanted path, followed by -1, -2 and so on if it is taken."""
    path, number = wanted, 0
    while path.exists():
        number += 1
        path = Path(f"{wanted}-{number}")
    return path
