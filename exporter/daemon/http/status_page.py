"""The status page, which shows every model at a glance or one in detail."""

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

MAX_ENTRIES = 8  # In each list of breaches or jobs.
STATE_TIMEOUT_SECONDS = 1

_MAX_DETAILED_MODELS = 3  # With more models than this, the front page only lists them.
_MIN_RELOAD_SECONDS = 5
_MAX_RELOAD_SECONDS = 60
_QUERY_PARAMETERS = "model", "segment", "attribute", "class"


@dataclass(frozen=True)
class ModelOverview:
    """This is what the page shows of every model, whether or not it goes into detail."""

    name: str
    state: ModelState
    headline: Headline


class StatusPage:
    """Renders the page, and does no work until it is asked for one. Call it from one thread at a time."""

    def __init__(self, publisher: Publisher, state: StateDatabase, clock: Callable[[], float]) -> None:
        self._publisher = publisher
        self._past_events = PastEventsReader(state)
        self._clock = clock
        self._caches: dict[int, DetailCache] = {}  # By the identity of an evaluation, for as long as that lives.

    def page(self, query: Mapping[str, str]) -> tuple[HTTPStatus, bytes]:
        """Returns the response to a request with these query parameters."""
        model, segment, attribute, class_ = (query.get(name, "") for name in _QUERY_PARAMETERS)
        choice = PageChoice(segment, attribute, class_) if model else PageChoice()
        states = self._publisher.model_states()
        now = self._clock()
        if model:
            if model not in states:
                return HTTPStatus.NOT_FOUND, render("missing.html")
            states = {model: states[model]}

        overviews = [
            ModelOverview(name, state, headline(state, self._cache(state.evaluation).summary, now))
            for name, state in states.items()
        ]
        overviews.sort(key=lambda overview: -overview.headline.status)
        details = {}
        if len(overviews) <= _MAX_DETAILED_MODELS:
            details = {overview.name: self._detail(overview.state.evaluation, choice) for overview in overviews}
        # A model that has no numbers at present still gets its page, which says why.
        if any(choice) and details[model] is None and states[model].evaluation.tables:
            return HTTPStatus.NOT_FOUND, render("missing.html")

        shortest_interval = min([_MAX_RELOAD_SECONDS, *(state.health.interval for state in states.values())])
        return HTTPStatus.OK, render(
            "status.html",
            models=overviews,
            details=details,
            past_events=self._past_events.read(list(details)),
            is_front_page=not model,
            now=now,
            reload_seconds=round(max(_MIN_RELOAD_SECONDS, shortest_interval)),
            link=_link,
            describe=describe,
            max_entries=MAX_ENTRIES,
        )

    def _detail(self, evaluation: Evaluation, choice: PageChoice) -> ModelDetail | None:
        return self._cache(evaluation).detail(evaluation, choice)

    def _cache(self, evaluation: Evaluation) -> DetailCache:
        if id(evaluation) not in self._caches:
            self._caches[id(evaluation)] = DetailCache(evaluation)
            weakref.finalize(evaluation, self._caches.pop, id(evaluation))
        return self._caches[id(evaluation)]


def _link(model: str, choice: PageChoice | None = None) -> str:
    """Returns the URL of a model's page. It is relative, so that it holds behind a proxy that adds a prefix."""
    parameters = zip(_QUERY_PARAMETERS, (model, *(choice or PageChoice())), strict=True)
    return "?" + urlencode({name: value for name, value in parameters if value}, errors="replace")


@dataclass(frozen=True)
class PastEvents:
    """These are a model's ended breaches and its retraining jobs, the newest first."""

    ended: list[Episode]
    jobs: list[Job]


class PastEventsReader:
    """Reads past events in a thread, so that a state database that is slow or down cannot hold up the page."""

    def __init__(self, state: StateDatabase) -> None:
        self._state = state
        self._thread: threading.Thread | None = None

    def read(self, models: Sequence[str]) -> dict[str, PastEvents]:
        """Returns the events of those models that could be read in time. While one read hangs, no other is begun."""
        if not models or (self._thread and self._thread.is_alive()):
            return {}
        events: dict[str, PastEvents] = {}
        self._thread = threading.Thread(target=self._read_into, args=(events, models), name="history", daemon=True)
        self._thread.start()
        self._thread.join(STATE_TIMEOUT_SECONDS)
        return dict(events)

    def _read_into(self, events: dict[str, PastEvents], models: Sequence[str]) -> None:
        with contextlib.suppress(StateError):  # The monitors log it.
            for model in models:
                ended = [episode for episode in recent_episodes(self._state, model) if episode.ended is not None]
                events[model] = PastEvents(ended[:MAX_ENTRIES], recent_jobs(self._state, model, MAX_ENTRIES))
