"""Past breaches and jobs, from a state database that may be slow or down.

The status page: every model at a glance, or one in detail.
"""

import contextlib
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlencode

from exporter.alarms.episodes import Episode
from exporter.alarms.evaluation import Evaluation
from exporter.alarms.health import ModelState
from exporter.core.errors import StateError
from exporter.daemon.publisher import Publisher
from exporter.report.html import render
from exporter.report.model_detail import DetailCache, ModelDetail, PageChoice
from exporter.report.status import Headline, describe, headline
from exporter.state.alarms import recent_episodes
from exporter.state.database import StateDatabase
from exporter.state.jobs import Job, recent_jobs

MAX_ENTRIES = 8
PATIENCE = 1  # seconds

MAX_DETAILED = 3  # with more models than this, the front page only lists them
_RELOAD_SECONDS = 5, 60  # the least and the most
_PARAMETERS = "model", "segment", "attribute", "class"


@dataclass(frozen=True)
class PastEvents:
    """The newest first."""

    ended: list[Episode]
    jobs: list[Job]


class PastEventsReader:
    def __init__(self, state: StateDatabase) -> None:
        self._state = state
        self._reader: threading.Thread | None = None

    def read(self, models: Sequence[str]) -> dict[str, PastEvents]:
        """Without the models that could not be read in time. While one read hangs, no other is begun."""
        if not models or (self._reader and self._reader.is_alive()):
            return {}
        found: dict[str, PastEvents] = {}
        self._reader = threading.Thread(target=self._read, args=(models, found), name="history", daemon=True)
        self._reader.start()
        self._reader.join(PATIENCE)
        return dict(found)

    def _read(self, models: Sequence[str], found: dict[str, PastEvents]) -> None:
        with contextlib.suppress(StateError):  # the monitors log it
            for model in models:
                ended = [episode for episode in recent_episodes(self._state, model) if episode.ended is not None]
                found[model] = PastEvents(ended[:MAX_ENTRIES], recent_jobs(self._state, model, MAX_ENTRIES))


@dataclass(frozen=True)
class ModelOverview:
    name: str
    report: ModelState
    headline: Headline


def link(model: str, choice: PageChoice | None = None) -> str:
    """Relative, so that it holds behind a proxy that adds a prefix."""
    given = zip(_PARAMETERS, (model, *(choice or PageChoice())), strict=True)
    return "?" + urlencode({name: value for name, value in given if value}, errors="replace")


class StatusPage:
    """Works only when a page is asked for. Call it from one thread at a time."""

    def __init__(self, publisher: Publisher, state: StateDatabase, clock: Callable[[], float]) -> None:
        self._publisher, self._archive, self._clock = publisher, PastEventsReader(state), clock
        self._digests: dict[int, DetailCache] = {}  # by the identity of a snapshot, while that lives

    def page(self, query: Mapping[str, str]) -> tuple[HTTPStatus, bytes]:
        model, *chosen = (query.get(name, "") for name in _PARAMETERS)
        choice, reports, now = PageChoice(*chosen) if model else PageChoice(), self._publisher.reports(), self._clock()
        if model and model not in reports:
            return HTTPStatus.NOT_FOUND, render("missing.html")
        cards = [
            ModelOverview(name, report, headline(report, self._digest(report.evaluation).standing, now))
            for name, report in reports.items()
            if model in ("", name)
        ]
        cards.sort(key=lambda card: -card.headline.level)
        details = {card.name: self._detail(card, choice) for card in cards if len(cards) <= MAX_DETAILED}
        if any(choice) and details[model] is None and reports[model].evaluation.tables:
            return HTTPStatus.NOT_FOUND, render("missing.html")
        least, most = _RELOAD_SECONDS
        return HTTPStatus.OK, render(
            "status.html",
            cards=cards,
            details=details,
            histories=self._archive.read(list(details)),
            is_front=not model,
            now=now,
            reload=round(max(least, min([most, *(card.report.health.interval for card in cards)]))),
            link=link,
            describe=describe,
            max_entries=MAX_ENTRIES,
        )

    def _detail(self, card: ModelOverview, choice: PageChoice) -> ModelDetail | None:
        return self._digest(card.report.evaluation).detail(card.report.evaluation, choice)

    def _digest(self, evaluation: Evaluation) -> DetailCache:
        if id(evaluation) not in self._digests:
            self._digests[id(evaluation)] = DetailCache(evaluation)
            weakref.finalize(evaluation, self._digests.pop, id(evaluation))
        return self._digests[id(evaluation)]
