"""The totals that bucket counts keep are always those of their entries."""

import numpy as np
import pytest

from exporter.core.counts import Cell, bucket_counts_from_entries

CELLS = [Cell(group) for group in "abcd"]


def sparse(dense, start=0):
    """Returns the bucket counts of rows by [bucket, cell], whose first bucket is `start`."""
    bucket, cell = dense.nonzero()
    return bucket_counts_from_entries(CELLS, bucket + start, cell, dense[bucket, cell, None].astype(float))


def test_totals_follow_any_series_of_replacements():
    rng = np.random.default_rng(0)
    dense = np.zeros((6, len(CELLS)), int)
    counts = sparse(dense)
    for _ in range(300):
        start, stop = sorted(rng.integers(0, 7, 2).tolist())
        dense[start:stop] = rng.poisson([3, 1, 0.3, 0.1], (stop - start, len(CELLS)))
        counts = counts.replacing(start, stop, sparse(dense[start:stop], start))
        assert counts.rows_by_cell() == {cell: rows for cell, rows in zip(CELLS, dense.sum(0), strict=True) if rows}
        spans = [sorted(span) for span in rng.integers(0, 7, (3, 2)).tolist()]
        columns = [CELLS.index(cell) for cell in counts.cells]
        expected = [dense[first:last, columns].sum(axis=0).tolist() for first, last in spans]
        assert counts.totals(spans)[..., 0].tolist() == expected


def test_a_total_outlasts_a_change_to_other_buckets_and_cannot_be_altered():
    counts = sparse(np.ones((3, 4)))
    total = counts.total(0, 2)
    assert counts.replacing(2, 3, sparse(np.full((1, 4), 5), start=2)).total(0, 2) is total
    with pytest.raises(ValueError, match="read-only"):
        total += 1


def test_totals_are_not_kept_without_limit():
    counts = sparse(np.ones((3, 4)))
    first = counts.total(0, 1)
    for stop in range(2, 100):
        counts.total(0, stop)
    assert counts.total(0, 1) is not first
