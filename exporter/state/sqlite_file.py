"""Tells a corrupt SQLite state file from one that is locked, read-only or someone else's, and sets it aside."""

import os
import re
import sqlite3
import time
from contextlib import suppress
from difflib import get_close_matches
from itertools import count
from pathlib import Path

from sqlalchemy import Connection

from exporter.state import tables

_OUR_TABLES = (*tables.metadata.tables, tables.VERSION_TABLE)
_HEADER = b"SQLite format 3\0"
_PAGE = 4096  # bytes; the first page of a database holds the definitions of its tables, and no rows
_SEARCHED = 16 * 2**20  # bytes of a corrupt file in which its tables are looked for
_DEFINITION = re.compile(rb'CREATE TABLE ["`\[]?(?!sqlite_)(?:_alembic_tmp_)?([^\s"`\]]{1,100})')
_DAMAGED_DEFINITION = re.compile("no such (column|table)|has no column|already exists|unsupported file format")


class IntegrityCheckError(Exception):
    """SQLite's own check of the file found a fault."""


def accept_any_text(connection: sqlite3.Connection) -> None:
    """Have text that is not UTF-8 fail the checksum of its row, and not the whole query."""
    connection.text_factory = lambda data: data.decode(errors="surrogateescape")


def _all_ours(names: list[str]) -> bool:
    """Returns whether these are all state tables, allowing for a damaged letter."""
    return all(get_close_matches(name, _OUR_TABLES, cutoff=0.85) for name in names)


def check_integrity(connection: Connection) -> None:
    """Raise if the file is corrupt. One that also holds other tables may be large, and is not checked."""
    listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    if _all_ours([str(name) for name in connection.exec_driver_sql(listing).scalars()]):
        verdict = str(connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar())
        if verdict != "ok":
            raise IntegrityCheckError(f"the file is corrupt ({verdict.splitlines()[-1]})")


def shows_corruption(error: BaseException) -> bool:
    """Returns whether an error is due to the file's content, and not to a lock, a permission or the disk."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return (
        isinstance(error, IntegrityCheckError | UnicodeDecodeError)  # the driver decodes messages that quote the file
        or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        or (code == sqlite3.SQLITE_ERROR and bool(_DAMAGED_DEFINITION.search(str(error))))
    )


def identity(path: Path) -> int | None:
    """Returns a number that changes when the file is replaced."""
    with suppress(OSError):
        return path.stat().st_ino
    return None


def _held_only_state(content: bytes) -> bool:
    if len(content) <= _PAGE and _HEADER.startswith(content[: len(_HEADER)]):
        return True  # it was cut off before its first row
    names = [name.decode(errors="replace") for name in _DEFINITION.findall(content)]
    stored_counts = b"header.npy" in content and b"checked.npy" in content
    was_database = content.startswith(_HEADER) or (len(content) % _PAGE == 0 and b"\0" in content)
    return was_database and _all_ours(names) and bool(names or stored_counts)


def set_aside(path: Path) -> Path | None:
    """Rename a corrupt state file and return its new path. A read-only file, or one with other content, stays."""
    path = path.resolve()
    if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        return None
    with path.open("rb") as file:
        if not _held_only_state(file.read(_SEARCHED)):
            return None
    name = f"{path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
    candidates = (path.with_name(f"{name}-{number}" if number else name) for number in count())
    kept = next(candidate for candidate in candidates if not candidate.exists())
    for suffix in ("-journal", "-wal", "-shm"):  # they belong to the old file, and would be applied to the new one
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{kept}{suffix}")
    return path.rename(kept)
