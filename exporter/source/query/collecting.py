"""Turns the rows that counting statements return into bucket counts."""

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
    bucket_counts_from_entries,
    sum_entries,
)
from exporter.source.connection import Row
from exporter.source.query.counting import CountingStatement
from exporter.source.query.selection import Selection


@dataclass
class PendingCounts:
    """The cells that one aggregation has so far in one segment, and the cell that each fetched key adds to."""

    cells: dict[Cell, int] = field(default_factory=dict)  # the index of each cell
    key_numbers: list[int] = field(default_factory=list)
    cell_indexes: list[int] = field(default_factory=list)  # one for each of `key_numbers`


class Collector:
    """Gathers the rows of one or more counting statements into a `CountResult`.

    A row's key is its dimensions as they are stored. The same key recurs in many buckets, so each is given a number and
    decoded only once, and the rest of the work is done on arrays.
    """

    def __init__(self) -> None:
        self.too_many_values: set[Aggregation] = set()
        self.newest: float | None = None  # the time of the latest prediction
        self.pending: dict[CountsKey, PendingCounts] = defaultdict(PendingCounts)
        # A key's meaning depends on its statement's aggregations. Looking up a new key gives it the next number.
        next_number = count().__next__
        self._key_numbers: dict[tuple[Aggregation, ...], dict[Row, int]] = defaultdict(lambda: defaultdict(next_number))
        self._entries: list[Entries] = []  # one for each statement, with the numbers of keys in place of cells

    def add(self, statement: CountingStatement, selection: Selection, rows: Sequence[Row], buckets: range) -> None:
        """Takes in the rows that a statement returned for a selection, which spans `buckets`."""
        if not rows:
            return
        positions = statement.positions

        def column(position: int) -> Floats:
            return np.fromiter(map(itemgetter(position), rows), float, len(rows))

        # A float's rounding may carry a time at the very edge of the range over it.
        bucket = column(positions.bucket).astype(np.int64).clip(buckets[0], buckets[-1])
        if selection.finds_newest:
            newest = selection.time.seconds(max(map(itemgetter(positions.newest), rows)))
            self.newest = max(self.newest or 0, newest)

        numbers = self._key_numbers[tuple(statement.aggregations)]
        already_known = len(numbers)
        keys = map(tuple, map(itemgetter(slice(positions.key, None)), rows))
        key_number = np.fromiter(map(numbers.__getitem__, keys), np.int32, len(rows))
        values = np.column_stack([column(position) for position in positions.measures])
        self._entries.append((bucket, key_number, values))

        for new_key, number in islice(numbers.items(), already_known, None):
            for counts_key, cell in statement.grouping.cells_of(new_key):
                pending = self.pending[counts_key]
                pending.key_numbers.append(number)
                pending.cell_indexes.append(pending.cells.setdefault(cell, len(pending.cells)))

    def result(self) -> CountResult:
        """Returns all that was added, without the aggregations that have too many values."""
        by_aggregation: CountsByAggregation = {}
        if self._entries:
            buckets, key_numbers, values = zip(*self._entries, strict=True)
            self._entries = [(np.concatenate(buckets), np.concatenate(key_numbers), np.concatenate(values))]
            del buckets, key_numbers, values  # frees the parts before the counts are built
            for aggregation in dict.fromkeys(aggregation for aggregation, _ in self.pending):
                if aggregation not in self.too_many_values:
                    by_aggregation.update(self._counts_by_segment(aggregation))
        return CountResult(by_aggregation, frozenset(self.too_many_values), self.newest)

    def _counts_by_segment(self, aggregation: Aggregation) -> Iterator[tuple[CountsKey, BucketCounts]]:
        """Yields the bucket counts of one aggregation in each segment."""
        [(bucket, key_number, values)] = self._entries  # each has one entry for each fetched row
        segments = {counts_key: pending for counts_key, pending in self.pending.items() if counts_key[0] == aggregation}

        # Segments are few enough for 16 bits, which NumPy sorts in linear time. A key of another aggregation keeps -1.
        segment_of_key = np.full(key_number.max() + 1, -1, np.int16)
        cell_of_key = np.zeros(key_number.max() + 1, np.int32)
        for index, pending in enumerate(segments.values()):
            segment_of_key[pending.key_numbers] = index
            cell_of_key[pending.key_numbers] = pending.cell_indexes

        by_segment = segment_of_key[key_number].argsort(kind="stable")
        edges = segment_of_key[key_number[by_segment]].searchsorted(np.arange(len(segments) + 1, dtype=np.int16))
        for index, (counts_key, pending) in enumerate(segments.items()):
            rows = by_segment[edges[index] : edges[index + 1]]
            entries = sum_entries([(bucket[rows], cell_of_key[key_number[rows]], values[rows])], len(pending.cells))
            yield counts_key, bucket_counts_from_entries(list(pending.cells), *entries)
