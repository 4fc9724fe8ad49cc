"""The format number of a state database.

From format 0002 on it has a checksum, so that a damaged number is not mistaken for that of a newer release.
"""

import hashlib
import re
from typing import NamedTuple

from sqlalchemy import Connection, column, inspect, literal_column, select, table, update

from exporter.state.tables import REVISION, VERSION_TABLE

_FIRST = "0001"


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
