"""Stored counts. Each model's are one value, so that counts and watermark change together, whoever writes them."""

import io
import json
import zipfile
from dataclasses import fields

import numpy as np
from sqlalchemy import delete, insert, select

from exporter.counts.counts import Counts
from exporter.counts.ledger import Ledger
from exporter.state import tables
from exporter.state.database import State
from exporter.tallies import Cell, Kind, Sheet, Tally

_ARRAYS = ("checked", "moved", "ahead")
_SCALARS = [field.name for field in fields(Ledger) if field.name not in ("counts", *_ARRAYS)]


def encode(ledger: Ledger) -> bytes:
    """An .npz archive of the arrays, with everything else as JSON. The profile is not kept."""
    counts = ledger.counts
    sheets = list(counts.sheets.values())
    header = {
        "ledger": {name: getattr(ledger, name) for name in _SCALARS},
        "width": counts.width,
        "closed": counts.closed,
        "crowded": sorted(counts.crowded),
        "sheets": [(*key, len(sheet.bucket), sheet.cells) for key, sheet in counts.sheets.items()],
    }
    arrays = {name: getattr(ledger, name) for name in _ARRAYS}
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


def _tally(parts: list[str]) -> Tally:
    return Tally(Kind(parts[0]), *parts[1:])


def decode(data: bytes) -> Ledger:
    with np.load(io.BytesIO(data)) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    sheets, start = {}, 0
    for tally, segment, entries, cells in header["sheets"]:
        part = slice(start, start + entries)
        sheets[_tally(tally), segment] = Sheet(
            tuple(Cell(*cell) for cell in cells),
            arrays["bucket"][part].astype(np.int64) + header["ledger"]["first"],
            arrays["cell"][part].astype(np.int32),
            np.column_stack([arrays["rows"][part].astype(float), arrays["sums"][part]]),
        )
        start += entries
    counts = Counts(header["width"], sheets, frozenset(map(_tally, header["crowded"])), header["closed"])
    return Ledger(counts, **header["ledger"], **{name: arrays[name] for name in _ARRAYS})


def save_ledger(state: State, model: str, fingerprint: str, ledger: Ledger) -> int:
    """Returns the bytes written."""
    data = encode(ledger)
    with state.transaction(lock=f"counts {model}") as connection:
        connection.execute(delete(tables.counts).where(tables.counts.c.model == model))
        connection.execute(insert(tables.counts), {"model": model, "fingerprint": fingerprint, "ledger": data})
    return len(data)


def load_ledger(state: State, model: str, fingerprint: str) -> Ledger | None:
    """The stored counts, unless they mean something else now. They are a cache, so damaged ones are dropped."""
    stored = tables.counts.c
    with state.transaction() as connection:
        data = connection.scalar(select(stored.ledger).where(stored.model == model, stored.fingerprint == fingerprint))
    try:
        return None if data is None else decode(data)
    except (ValueError, EOFError, zipfile.BadZipFile):
        return None
