"""The daemon's episodes over thousands of looks, without paying for a whole evaluation at each."""

from collections.abc import Sequence

import numpy as np

from exporter.alarms.episodes import Alarms, Episode, EpisodeTracker
from exporter.alarms.history import History
from exporter.config.resolve import ResolvedModel
from exporter.core.counts import BucketCounts, Counts, Floats, Ints
from exporter.metrics.attribute_counts import CountsView, counts_by_attribute
from exporter.metrics.spec import closed_windows


def view_of_spans(counts: Counts, model: ResolvedModel, starts: Ints, stops: Ints) -> CountsView:
    """Returns the counts of thousands of spans at once, from running totals."""

    def summer(bucket_counts: BucketCounts, _matured: bool) -> Floats:
        running = np.cumsum(bucket_counts.series(-1, counts.closed), axis=0)
        return running[stops.ravel()] - running[starts.ravel()]

    return CountsView(next(counts_by_attribute(counts, model.spec)), summer)


@np.errstate(all="ignore")
def episodes_during(counts: Counts, model: ResolvedModel, looks: Sequence[int]) -> list[Episode]:
    """Returns the episodes of every look from the first of these to the last, with none open before."""
    now = int(looks[-1]) * counts.width
    episodes = EpisodeTracker(
        Alarms(scanned=(looks[0] - 1) * counts.width, rules=model.rules), model.spec, model.rules, now
    )
    history = History(
        next(counts_by_attribute(counts, model.spec)), closed_windows(model.spec, counts.width, int(looks[-1]), now)
    )
    for rule in model.rules:
        episodes.follow_scans(history, rule)
    return episodes.found


def first_breach(counts: Counts, model: ResolvedModel, looks: Sequence[int]) -> int | None:
    """Returns the first look at which `evaluate` opens an episode."""
    return min((int(e.started) // counts.width for e in episodes_during(counts, model, looks)), default=None)
