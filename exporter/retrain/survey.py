"""The counts of the predictions that a job is about."""

from dataclasses import dataclass

import numpy as np

from exporter.counts.between import count_between
from exporter.counts.counts import Counts
from exporter.durations import format_instant
from exporter.retrain.order import Json, Order
from exporter.source.database import open_source
from exporter.source.layout import measures_of, tallies_of
from exporter.source.reader import Reader
from exporter.source.verify import verify_lists
from exporter.tallies import ABSENT_NEGATIVE, Cell, Kind, Measure, Tally


@dataclass(frozen=True)
class Survey:
    reader: Reader
    span: tuple[int, int]
    counts: Counts  # all in bucket 0

    @property
    def period(self) -> Json:
        return {"since": format_instant(self.span[0]), "until": format_instant(self.span[1])}

    @property
    def attributes(self) -> list[str]:
        """Those that are not withheld."""
        return [name for name in self.reader.model.groupings if Tally(Kind.OUTCOMES, name) not in self.counts.crowded]

    def predictions(self) -> tuple[int, int]:
        """Returns the numbers of usable predictions with an outcome and without one."""
        cells = self.cells("")
        labelled = sum(rows for cell, rows, _ in cells if known(cell.outcome) is not None)
        return int(labelled), int(sum(rows for _, rows, _ in cells) - labelled)

    def cells(self, attribute: str) -> list[tuple[Cell, float, float]]:
        """Of usable predictions in all segments, with their rows and the weight that those stand for."""
        weight = Measure.WEIGHT.place_in(measures_of(self.reader.model))
        return [
            (cell, sums[0], sums[weight])
            for (tally, _), sheet in self.counts.sheets.items()
            if tally.attribute == attribute
            for cell, sums in zip(sheet.cells, np.asarray(sheet.total(0, 1)).tolist(), strict=True)
            if known(cell.prediction) is not None
        ]


def known(code: str | int) -> str | int | None:
    """A class: NEGATIVE, POSITIVE or a name. None where the code stands for no usable value."""
    return code if isinstance(code, str) else code % ABSENT_NEGATIVE if code >= 0 else None


def survey(order: Order) -> Survey:
    """Returns the counts of the matured predictions in `history`."""
    config, name, model = order.config, order.wired.name, order.wired.model
    reader = Reader(open_source(config, config.source_of(name)), name, model, cautious=False)
    stop = int(order.job.created) + 1 - max(model.matures_after, model.predictions.complete_after)
    span = stop - (order.retrain.history or model.longest.seconds), stop
    found = survey_span(reader, span)
    verify_lists(reader.mapping, found.counts.sheets, *span)
    return found


def survey_span(reader: Reader, span: tuple[int, int]) -> Survey:
    """Returns the counts of the predictions in any span of time."""
    tallies = [tally for tally in tallies_of(reader.model) if tally.kind is Kind.OUTCOMES]
    return Survey(reader, span, count_between(reader, tallies, span))
