"""Stores each model's count cache. It is a single value, so that counts and their freshness change together.

The stored names and the order of each list are spelled out here, so that no renaming in the source changes them.
In the stored format, `ledger` is the count cache, `sheets` are the bucket counts, and `crowded` lists the aggregations
with too many values.
"""

import io
import json
from typing import Any

import numpy as np
from sqlalchemy import delete, insert, select

from exporter.core.counts import Aggregation, AggregationKind, BucketCounts, Cell, Counts
from exporter.refresh.cache import CountCache
from exporter.source.query.selection import RowSample
from exporter.state import tables
from exporter.state.database import StateDatabase

_KIND_NAMES = {
    AggregationKind.OUTCOMES: "outcomes",
    AggregationKind.DECISIONS: "decisions",
    AggregationKind.VERSIONS: "versions",
    AggregationKind.STRATA: "strata",
    AggregationKind.FEATURE: "feature",
    AggregationKind.NON_ANSWERS: "non_answers",
}
_KINDS = {name: kind for kind, name in _KIND_NAMES.items()}


def save_count_cache(state: StateDatabase, model: str, fingerprint: str, cache: CountCache) -> int:
    """Replaces the model's stored counts, and returns the number of bytes written."""
    data = encode(cache)
    values = tables.with_checksum(tables.counts, {"model": model, "fingerprint": fingerprint, "ledger": data})
    with state.transaction(lock=f"counts {model}") as connection:
        connection.execute(delete(tables.counts).where(tables.counts.c.model == model))
        connection.execute(insert(tables.counts), values)
    return len(data)


def load_count_cache(state: StateDatabase, model: str, fingerprint: str) -> CountCache | None:
    """Returns the stored counts, unless they are damaged or were counted under settings with another fingerprint."""

    def parse(row: tables.Row) -> CountCache | None:
        return decode(row["ledger"]) if row["fingerprint"] == fingerprint else None

    with state.transaction() as connection:
        found = tables.read_rows(connection, select(tables.counts).where(tables.counts.c.model == model), parse)
    return found[0] if found else None


def encode(cache: CountCache) -> bytes:
    """Returns an .npz archive of the cache's arrays, with everything else in a JSON header.

    The entries of all the bucket counts are laid end to end, and the header says how many belong to each.
    Feature counts are not stored.
    """
    counts = cache.counts
    header = {
        "ledger": {
            "first": cache.first,
            "sample": cache.sample and [cache.sample.period, cache.sample.seconds, cache.sample.modulus],
            "newest": cache.newest,
            "refreshed": cache.refreshed,
            "probed": cache.probed,
            "whole_at": cache.whole_recount_at,
            "whole_seconds": cache.whole_recount_seconds,
        },
        "width": counts.width,
        "closed": counts.closed,
        "without_time": counts.without_time,
        "crowded": sorted(map(_stored_aggregation, counts.too_many_values)),
        "sheets": [
            [_stored_aggregation(aggregation), segment, len(part.bucket), [_stored_cell(cell) for cell in part.cells]]
            for (aggregation, segment), part in counts.by_aggregation.items()
        ],
    }
    arrays: dict[str, Any] = {
        "checked": cache.recounted_at,
        "has_outcomes": cache.has_outcomes,
        "digests": cache.digests,
        "late_outcomes": cache.late_outcomes,
    }
    parts = list(counts.by_aggregation.values())
    if parts:
        arrays["bucket"] = np.concatenate([part.bucket - cache.first for part in parts]).astype(np.uint16)
        arrays["cell"] = _narrowed(np.concatenate([part.cell for part in parts]))
        arrays["rows"] = _narrowed(np.concatenate([part.values[:, 0] for part in parts]).astype(np.int64))
        arrays["sums"] = np.concatenate([part.values[:, 1:] for part in parts])
    archive = io.BytesIO()
    np.savez(archive, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return archive.getvalue()


def _narrowed(numbers: np.typing.NDArray[np.integer]) -> np.typing.NDArray[np.integer]:
    """Returns the numbers in the smallest integer type that holds them all."""
    return numbers.astype(np.result_type(np.min_scalar_type(numbers.min()), np.min_scalar_type(numbers.max())))


def decode(data: bytes) -> CountCache:
    """Returns the count cache in an archive that `encode` wrote.

    One from 0.1.0 has no sample, so its counts are served only until the first refresh has counted them again.
    """
    with np.load(io.BytesIO(data)) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    stored = header["ledger"]
    by_aggregation = {}
    start = 0
    for aggregation, segment, length, cells in header["sheets"]:
        entries = slice(start, start + length)
        by_aggregation[_read_aggregation(aggregation), segment] = BucketCounts(
            cells=tuple(map(_read_cell, cells)),
            bucket=arrays["bucket"][entries].astype(np.int64) + stored["first"],
            cell=arrays["cell"][entries].astype(np.int32),
            values=np.column_stack([arrays["rows"][entries].astype(float), arrays["sums"][entries]]),
        )
        start += length
    counts = Counts(
        width=header["width"],
        by_aggregation=by_aggregation,
        too_many_values=frozenset(map(_read_aggregation, header["crowded"])),
        closed=header["closed"],
        without_time=header.get("without_time", {}),
    )
    nothing = np.zeros(len(arrays["checked"]))
    return CountCache(
        counts=counts,
        first=stored["first"],
        recounted_at=arrays["checked"],
        has_outcomes=arrays.get("has_outcomes", nothing.astype(bool)),
        digests=arrays.get("digests", nothing),
        late_outcomes=arrays.get("late_outcomes", nothing),
        sample=RowSample(*stored["sample"]) if stored.get("sample") else None,
        newest=stored["newest"],
        refreshed=stored["refreshed"],
        probed=stored["probed"],
        whole_recount_at=stored["whole_at"],
        whole_recount_seconds=stored["whole_seconds"],
    )


def _stored_aggregation(aggregation: Aggregation) -> list[str]:
    return [_KIND_NAMES[aggregation.kind], aggregation.attribute, aggregation.feature]


def _read_aggregation(stored: list[str]) -> Aggregation:
    kind, attribute, feature = stored
    return Aggregation(kind=_KINDS[kind], attribute=attribute, feature=feature)


def _stored_cell(cell: Cell) -> list[Any]:
    return [cell.group, cell.level, cell.prediction, cell.outcome]


def _read_cell(stored: list[Any]) -> Cell:
    group, level, prediction, outcome = stored
    return Cell(group=group, level=level, prediction=prediction, outcome=outcome)
