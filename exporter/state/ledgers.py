"""Stored counts. Each model's are one value, so that counts and watermark change together, whoever writes them.

The stored names and the order of each list are spelled out here, so that no renaming in the source changes them.
"""

import io
import json
from typing import Any

import numpy as np
from sqlalchemy import delete, insert, select

from exporter.counts.counts import Counts
from exporter.counts.ledger import Ledger
from exporter.state import rows, tables
from exporter.state.database import State
from exporter.tallies import Cell, Kind, Sheet, Tally

_KIND_NAMES = {
    Kind.OUTCOMES: "outcomes",
    Kind.DECISIONS: "decisions",
    Kind.VERSIONS: "versions",
    Kind.STRATA: "strata",
    Kind.FEATURE: "feature",
    Kind.NON_ANSWERS: "non_answers",
}
_KINDS = {name: kind for kind, name in _KIND_NAMES.items()}


def encode(ledger: Ledger) -> bytes:
    """An .npz archive of the arrays, with everything else as JSON. The profile is not kept."""
    counts = ledger.counts
    sheets = list(counts.sheets.values())
    header = {
        "ledger": {
            "first": ledger.first,
            "watermark": ledger.watermark,
            "rewritten": ledger.rewritten,
            "newest": ledger.newest,
            "refreshed": ledger.refreshed,
            "probed": ledger.probed,
            "whole_at": ledger.whole_at,
            "whole_seconds": ledger.whole_seconds,
        },
        "width": counts.width,
        "closed": counts.closed,
        "crowded": sorted(map(_stored_tally, counts.crowded)),
        "sheets": [
            [
                _stored_tally(tally),
                segment,
                len(sheet.bucket),
                [[cell.group, cell.level, cell.prediction, cell.outcome] for cell in sheet.cells],
            ]
            for (tally, segment), sheet in counts.sheets.items()
        ],
    }
    arrays: dict[str, Any] = {"checked": ledger.checked, "moved": ledger.moved, "ahead": ledger.ahead}
    if sheets:
        arrays["bucket"] = np.concatenate([sheet.bucket - ledger.first for sheet in sheets]).astype(np.uint16)
        arrays["cell"] = _narrowed(np.concatenate([sheet.cell for sheet in sheets]))
        arrays["rows"] = _narrowed(np.concatenate([sheet.values[:, 0] for sheet in sheets]).astype(np.int64))
        arrays["sums"] = np.concatenate([sheet.values[:, 1:] for sheet in sheets])
    archive = io.BytesIO()
    np.savez(archive, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return archive.getvalue()


def _narrowed(numbers: np.typing.NDArray[np.integer]) -> np.typing.NDArray[np.integer]:
    return numbers.astype(np.result_type(np.min_scalar_type(numbers.min()), np.min_scalar_type(numbers.max())))


def _stored_tally(tally: Tally) -> list[str]:
    return [_KIND_NAMES[tally.kind], tally.attribute, tally.feature]


def _tally(stored: list[str]) -> Tally:
    kind, attribute, feature = stored
    return Tally(kind=_KINDS[kind], attribute=attribute, feature=feature)


def _cell(stored: list[Any]) -> Cell:
    group, level, prediction, outcome = stored
    return Cell(group=group, level=level, prediction=prediction, outcome=outcome)


def decode(data: bytes) -> Ledger:
    """The counts in an archive that `encode` wrote."""
    with np.load(io.BytesIO(data)) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    stored, sheets, start = header["ledger"], {}, 0
    for tally, segment, entries, cells in header["sheets"]:
        part = slice(start, start + entries)
        sheets[_tally(tally), segment] = Sheet(
            cells=tuple(map(_cell, cells)),
            bucket=arrays["bucket"][part].astype(np.int64) + stored["first"],
            cell=arrays["cell"][part].astype(np.int32),
            values=np.column_stack([arrays["rows"][part].astype(float), arrays["sums"][part]]),
        )
        start += entries
    crowded = frozenset(map(_tally, header["crowded"]))
    return Ledger(
        counts=Counts(width=header["width"], sheets=sheets, crowded=crowded, closed=header["closed"]),
        first=stored["first"],
        checked=arrays["checked"],
        moved=arrays["moved"],
        ahead=arrays["ahead"],
        watermark=stored["watermark"],
        rewritten=stored["rewritten"],
        newest=stored["newest"],
        refreshed=stored["refreshed"],
        probed=stored["probed"],
        whole_at=stored["whole_at"],
        whole_seconds=stored["whole_seconds"],
    )


def save_ledger(state: State, model: str, fingerprint: str, ledger: Ledger) -> int:
    """Returns the bytes written."""
    data = encode(ledger)
    values = rows.with_checksum(tables.counts, {"model": model, "fingerprint": fingerprint, "ledger": data})
    with state.transaction(lock=f"counts {model}") as connection:
        connection.execute(delete(tables.counts).where(tables.counts.c.model == model))
        connection.execute(insert(tables.counts), values)
    return len(data)


def load_ledger(state: State, model: str, fingerprint: str) -> Ledger | None:
    """The stored counts, unless they are damaged or mean something else now."""

    def parse(row: rows.Row) -> Ledger | None:
        return decode(row["ledger"]) if row["fingerprint"] == fingerprint else None

    with state.transaction() as connection:
        found = rows.read(connection, select(tables.counts).where(tables.counts.c.model == model), parse)
    return found[0] if found else None
