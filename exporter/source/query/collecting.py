"""From the rows of counting statements to sheets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from operator import itemgetter

import numpy as np

from exporter.core.counts import (
    Aggregation,
    BucketCounts,
    Cell,
    CountResult,
    CountsByAggregation,
    CountsKey,
    Entries,
    Floats,
    gather,
    pruned,
)
from exporter.source.connection import Row
from exporter.source.query.counting import CountingStatement
from exporter.source.query.selection import Selection


@dataclass
class PendingCounts:
    """A sheet's cells so far, and which of them each key adds to."""

    cells: dict[Cell, int] = field(default_factory=dict)
    keys: list[int] = field(default_factory=list)
    places: list[int] = field(default_factory=list)


class Collector:
    """Gathers the rows of one or more statements. Each key, a row's dimensions as stored, is read only once."""

    def __init__(self) -> None:
        self.too_many_values: set[Aggregation] = set()
        self.newest: float | None = None
        self.drafts: dict[CountsKey, PendingCounts] = defaultdict(PendingCounts)
        numbers = count()
        self._keys: dict[tuple[Aggregation, ...], dict[Row, int]] = defaultdict(lambda: defaultdict(numbers.__next__))
        self._parts: list[Entries] = []  # with keys in place of cells
        self._ahead: set[int] = set()

    def add(self, statement: CountingStatement, selection: Selection, rows: Sequence[Row], buckets: range) -> None:
        if not rows:
            return
        at = statement.places

        def column(index: int) -> Floats:
            return np.fromiter(map(itemgetter(index), rows), float, len(rows))

        # A float's rounding may carry a time at the very edge of the range over it.
        bucket = column(at.bucket).astype(np.int64).clip(buckets[0], buckets[-1])
        self._ahead.update(bucket[column(at.ahead) > 0].tolist())
        if selection.newest:
            self.newest = max(self.newest or 0, selection.time.seconds(max(map(itemgetter(at.newest), rows))))
        keys = self._keys[tuple(statement.aggregations)]
        known, stored = len(keys), map(tuple, map(itemgetter(slice(at.key, None)), rows))
        key = np.fromiter(map(keys.__getitem__, stored), np.int32, len(rows))
        self._parts.append((bucket, key, np.column_stack([column(index) for index in at.measures])))
        for new, number in islice(keys.items(), known, None):
            for bucket_counts, cell in statement.keys.cells(new):
                draft = self.drafts[bucket_counts]
                draft.keys.append(number)
                draft.places.append(draft.cells.setdefault(cell, len(draft.cells)))

    def result(self) -> CountResult:
        by_aggregation: CountsByAggregation = {}
        if self._parts:
            buckets, keys, values = zip(*self._parts, strict=True)
            self._parts = [(np.concatenate(buckets), np.concatenate(keys), np.concatenate(values))]
            del buckets, keys, values
            for aggregation in dict.fromkeys(
                aggregation for aggregation, _ in self.drafts if aggregation not in self.too_many_values
            ):
                by_aggregation.update(self._by_aggregation(aggregation))
        return CountResult(by_aggregation, frozenset(self.too_many_values), frozenset(self._ahead), self.newest)

    def _by_aggregation(self, aggregation: Aggregation) -> Iterator[tuple[CountsKey, BucketCounts]]:
        [(bucket, key, values)] = self._parts
        drafts = {
            bucket_counts: draft for bucket_counts, draft in self.drafts.items() if bucket_counts[0] == aggregation
        }
        # Segments are few enough for 16 bits, which numpy sorts in linear time.
        segment, cell = np.full(key.max() + 1, -1, np.int16), np.zeros(key.max() + 1, np.int32)
        for number, draft in enumerate(drafts.values()):
            segment[draft.keys], cell[draft.keys] = number, draft.places
        order = segment[key].argsort(kind="stable")
        edges = segment[key[order]].searchsorted(np.arange(len(drafts) + 1, dtype=np.int16))
        for number, (bucket_counts, draft) in enumerate(drafts.items()):
            own = order[edges[number] : edges[number + 1]]
            entries = gather([(bucket[own], cell[key[own]], values[own])], len(draft.cells))
            yield bucket_counts, pruned(list(draft.cells), *entries)
