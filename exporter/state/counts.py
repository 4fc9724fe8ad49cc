"""Stored counts. Each model's are one value, so that counts and watermark change together, whoever writes them.

The stored names and the order of each list are spelled out here, so that no renaming in the source changes them.
"""

import io
import json
from typing import Any

import numpy as np
from sqlalchemy import delete, insert, select

from exporter.core.counts import Aggregation, AggregationKind, BucketCounts, Cell, Counts
from exporter.refresh.cache import CountCache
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


def encode(count_cache: CountCache) -> bytes:
    """An .npz archive of the arrays, with everything else as JSON. The profile is not kept."""
    counts = count_cache.counts
    by_aggregation = list(counts.by_aggregation.values())
    header = {
        "ledger": {
            "first": count_cache.first,
            "watermark": count_cache.watermark,
            "rewritten": count_cache.rewritten,
            "newest": count_cache.newest,
            "refreshed": count_cache.refreshed,
            "probed": count_cache.probed,
            "whole_at": count_cache.whole_at,
            "whole_seconds": count_cache.whole_seconds,
        },
        "width": counts.width,
        "closed": counts.closed,
        "crowded": sorted(map(_stored_aggregation, counts.too_many_values)),
        "sheets": [
            [
                _stored_aggregation(aggregation),
                segment,
                len(bucket_counts.bucket),
                [[cell.group, cell.level, cell.prediction, cell.outcome] for cell in bucket_counts.cells],
            ]
            for (aggregation, segment), bucket_counts in counts.by_aggregation.items()
        ],
    }
    arrays: dict[str, Any] = {"checked": count_cache.checked, "moved": count_cache.moved, "ahead": count_cache.ahead}
    if by_aggregation:
        arrays["bucket"] = np.concatenate(
            [bucket_counts.bucket - count_cache.first for bucket_counts in by_aggregation]
        ).astype(np.uint16)
        arrays["cell"] = _narrowed(np.concatenate([bucket_counts.cell for bucket_counts in by_aggregation]))
        arrays["rows"] = _narrowed(
            np.concatenate([bucket_counts.values[:, 0] for bucket_counts in by_aggregation]).astype(np.int64)
        )
        arrays["sums"] = np.concatenate([bucket_counts.values[:, 1:] for bucket_counts in by_aggregation])
    archive = io.BytesIO()
    np.savez(archive, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return archive.getvalue()


def _narrowed(numbers: np.typing.NDArray[np.integer]) -> np.typing.NDArray[np.integer]:
    return numbers.astype(np.result_type(np.min_scalar_type(numbers.min()), np.min_scalar_type(numbers.max())))


def _stored_aggregation(aggregation: Aggregation) -> list[str]:
    return [_KIND_NAMES[aggregation.kind], aggregation.attribute, aggregation.feature]


def _aggregation(stored: list[str]) -> Aggregation:
    kind, attribute, feature = stored
    return Aggregation(kind=_KINDS[kind], attribute=attribute, feature=feature)


def _cell(stored: list[Any]) -> Cell:
    group, level, prediction, outcome = stored
    return Cell(group=group, level=level, prediction=prediction, outcome=outcome)


def decode(data: bytes) -> CountCache:
    """The counts in an archive that `encode` wrote."""
    with np.load(io.BytesIO(data)) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    stored, by_aggregation, start = header["ledger"], {}, 0
    for aggregation, segment, entries, cells in header["sheets"]:
        part = slice(start, start + entries)
        by_aggregation[_aggregation(aggregation), segment] = BucketCounts(
            cells=tuple(map(_cell, cells)),
            bucket=arrays["bucket"][part].astype(np.int64) + stored["first"],
            cell=arrays["cell"][part].astype(np.int32),
            values=np.column_stack([arrays["rows"][part].astype(float), arrays["sums"][part]]),
        )
        start += entries
    too_many_values = frozenset(map(_aggregation, header["crowded"]))
    return CountCache(
        counts=Counts(
            width=header["width"],
            by_aggregation=by_aggregation,
            too_many_values=too_many_values,
            closed=header["closed"],
        ),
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


def save_count_cache(state: StateDatabase, model: str, fingerprint: str, count_cache: CountCache) -> int:
    """Returns the bytes written."""
    data = encode(count_cache)
    values = tables.with_checksum(tables.counts, {"model": model, "fingerprint": fingerprint, "ledger": data})
    with state.transaction(lock=f"counts {model}") as connection:
        connection.execute(delete(tables.counts).where(tables.counts.c.model == model))
        connection.execute(insert(tables.counts), values)
    return len(data)


def load_count_cache(state: StateDatabase, model: str, fingerprint: str) -> CountCache | None:
    """The stored counts, unless they are damaged or mean something else now."""

    def parse(row: tables.Row) -> CountCache | None:
        return decode(row["ledger"]) if row["fingerprint"] == fingerprint else None

    with state.transaction() as connection:
        found = tables.read(connection, select(tables.counts).where(tables.counts.c.model == model), parse)
    return found[0] if found else None
