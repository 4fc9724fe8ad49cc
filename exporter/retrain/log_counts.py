"""Counts the logged predictions that a job is about, before any row is fetched."""

from dataclasses import dataclass, replace

import numpy as np

from exporter.config.model import aggregations_of, measures_of
from exporter.core.counts import ABSENT_NEGATIVE, Aggregation, AggregationKind, Cell, Counts, Measure
from exporter.core.durations import format_instant
from exporter.retrain.request import JobRequest, Json
from exporter.source.connection import open_source
from exporter.source.people import with_people
from exporter.source.query.validation import verify_values_and_rates
from exporter.source.reader import Reader, count_between


@dataclass(frozen=True)
class LogCounts:
    """Log counts are a model's confusion counts over one span of time, with the reader that counted them."""

    reader: Reader
    span: tuple[int, int]
    counts: Counts  # all in bucket 0

    @property
    def period(self) -> Json:
        """Returns the span as the JSON fields `since` and `until`."""
        return {"since": format_instant(self.span[0]), "until": format_instant(self.span[1])}

    @property
    def attributes(self) -> list[str]:
        """Returns the attributes and intersections that are not withheld for having too many values."""
        return [
            name
            for name in self.reader.model.groupings
            if Aggregation(AggregationKind.OUTCOMES, name) not in self.counts.too_many_values
        ]

    def predictions(self) -> tuple[int, int]:
        """Returns the numbers of usable predictions with an outcome and without one."""
        cells = self.cells("")
        labelled = sum(rows for cell, rows, _ in cells if known_class(cell.outcome) is not None)
        return int(labelled), int(sum(rows for _, rows, _ in cells) - labelled)

    def has_enough_people(self, attribute: str, group: str) -> bool:
        """Returns whether `predictions.person` leaves a group enough people to be named. Without it, any group has.

        One person may be in several segments, so a single segment must have enough.
        """
        people = self.counts.people
        if people is None:
            return True
        by_segment = (people.by_group(attribute, segment) or {} for segment in self.counts.segments)
        return any(by_group.get(group, 0) >= self.reader.model.min_group_size for by_group in by_segment)

    def cells(self, attribute: str) -> list[tuple[Cell, float, float]]:
        """Returns an attribute's cells of usable predictions, each with its rows and the weight that they stand for.

        The cells are those of all segments. The attribute "" stands for everyone.
        """
        weight = Measure.WEIGHT.index_in(measures_of(self.reader.model))
        return [
            (cell, sums[0], sums[weight])
            for (aggregation, _), bucket_counts in self.counts.by_aggregation.items()
            if aggregation.attribute == attribute
            for cell, sums in zip(bucket_counts.cells, np.asarray(bucket_counts.total(0, 1)).tolist(), strict=True)
            if known_class(cell.prediction) is not None
        ]


def known_class(code: str | int) -> str | int | None:
    """Returns the class that a code stands for (NEGATIVE, POSITIVE or a name), or None for no usable value."""
    if isinstance(code, str):
        return code
    # An outcome that is implied by its absence has the same class as one that is stored.
    return code % ABSENT_NEGATIVE if code >= 0 else None


def count_log(request: JobRequest) -> LogCounts:
    """Returns the counts of the matured predictions in `history`, with their people."""
    config, name, model = request.config, request.resolved.name, request.resolved.model
    reader = Reader(open_source(config, config.source_of(name)), name, model, start_small=False)
    stop = int(request.job.created) + 1 - max(model.matures_after, model.predictions.complete_after)
    span = stop - (request.retrain.history or model.longest_window.seconds), stop
    log_counts = count_log_between(reader, span)
    verify_values_and_rates(reader.schema, log_counts.counts.by_aggregation, *span)
    return replace(log_counts, counts=with_people(reader, log_counts.counts, [span], [span], stop))


def count_log_between(reader: Reader, span: tuple[int, int]) -> LogCounts:
    """Returns the counts of the predictions in any span of time."""
    aggregations = [
        aggregation for aggregation in aggregations_of(reader.model) if aggregation.kind is AggregationKind.OUTCOMES
    ]
    return LogCounts(reader, span, count_between(reader, aggregations, span))
