"""The daemon's episodes over thousands of looks, without paying for a whole evaluation at each."""

from collections.abc import Sequence

import numpy as np

from exporter.counts.counts import Counts
from exporter.drift.alarms import Alarms, Episode
from exporter.drift.episodes import Episodes
from exporter.drift.history import History
from exporter.fairness.panel import View, panels
from exporter.fairness.spec import closed_windows
from exporter.tallies import Floats, Ints, Sheet
from exporter.wiring import Wired


def view_of_spans(counts: Counts, model: Wired, starts: Ints, stops: Ints) -> View:
    """Thousands of spans at once, from running totals."""

    def summer(sheet: Sheet, _matured: bool) -> Floats:
        running = np.cumsum(sheet.series(-1, counts.closed), axis=0)
        return running[stops.ravel()] - running[starts.ravel()]

    return View(next(panels(counts, model.spec)), summer)


@np.errstate(all="ignore")
def episodes_during(counts: Counts, model: Wired, looks: Sequence[int]) -> list[Episode]:
    """The episodes of every look from the first of these to the last, with none open before."""
    now = int(looks[-1]) * counts.width
    episodes = Episodes(Alarms(scanned=(looks[0] - 1) * counts.width, rules=model.rules), model.spec, model.rules, now)
    history = History(next(panels(counts, model.spec)), closed_windows(model.spec, counts.width, int(looks[-1]), now))
    for rule in model.rules:
        episodes.follow_scans(history, rule)
    return episodes.found


def first_breach(counts: Counts, model: Wired, looks: Sequence[int]) -> int | None:
    """The first look at which `evaluate` opens an episode."""
    return min((int(e.started) // counts.width for e in episodes_during(counts, model, looks)), default=None)
