"""One count between given times, for the commands that keep no counts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from exporter.counts.counts import Counts
from exporter.source.crowding import crowded_tallies
from exporter.source.reader import Progress, Reader
from exporter.tallies import Tally


def count_between(
    reader: Reader, tallies: Sequence[Tally], edges: Sequence[int], progress: Progress | None = None
) -> Counts:
    """Bucket i holds the predictions from edge i up to the next."""
    counted = reader.count(tallies, edges[0], edges[-1], edges[1:-1], progress=progress)
    return Counts(0, counted.sheets).without(counted.crowded | crowded_tallies(reader.mapping, counted.sheets))


def count_both_ways(
    reader: Reader, tallies: Sequence[Tally], edges: Sequence[int], progress: Progress | None = None
) -> tuple[Counts, Counts]:
    """What `count_between` gives, and from the same reading of the rows, their counts in the model's own buckets."""
    width, splits = reader.width, edges[1:-1]
    counted = reader.count(tallies, edges[0], edges[-1], width, splits=splits, progress=progress)
    firsts = np.array([split // width + number for number, split in enumerate(splits, 1)])
    between, by_bucket = {}, {}
    for key, sheet in counted.sheets.items():
        reached = firsts.searchsorted(sheet.bucket, side="right")
        between[key], by_bucket[key] = replace(sheet, bucket=reached), replace(sheet, bucket=sheet.bucket - reached)
    crowded = counted.crowded | crowded_tallies(reader.mapping, counted.sheets)
    return Counts(0, between).without(crowded), Counts(width, by_bucket).without(crowded)
