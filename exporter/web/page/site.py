"""The status page: every model at a glance, or one in detail."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlencode

from exporter.drift.snapshot import Snapshot
from exporter.state.database import State
from exporter.web.board import Board
from exporter.web.page.detail import Choice, Detail, Digest
from exporter.web.page.headline import Headline, describe, headline
from exporter.web.page.history import MAX_ENTRIES, Archive
from exporter.web.page.rendering import render
from exporter.web.report import Report

MAX_DETAILED = 3  # with more models than this, the front page only lists them
_RELOAD_SECONDS = 5, 60  # the least and the most
_PARAMETERS = "model", "segment", "attribute", "class"


@dataclass(frozen=True)
class Card:
    name: str
    report: Report
    headline: Headline


def link(model: str, choice: Choice | None = None) -> str:
    """Relative, so that it holds behind a proxy that adds a prefix."""
    given = zip(_PARAMETERS, (model, *(choice or Choice())), strict=True)
    return "?" + urlencode({name: value for name, value in given if value}, errors="replace")


class Site:
    """Works only when a page is asked for. Call it from one thread at a time."""

    def __init__(self, board: Board, state: State, clock: Callable[[], float]) -> None:
        self._board, self._archive, self._clock = board, Archive(state), clock
        self._digests: dict[int, Digest] = {}  # by the identity of a snapshot, while that lives

    def page(self, query: Mapping[str, str]) -> tuple[HTTPStatus, bytes]:
        model, *chosen = (query.get(name, "") for name in _PARAMETERS)
        choice, reports, now = Choice(*chosen) if model else Choice(), self._board.reports(), self._clock()
        if model and model not in reports:
            return HTTPStatus.NOT_FOUND, render("missing.html")
        cards = [
            Card(name, report, headline(report, self._digest(report.snapshot).standing, now))
            for name, report in reports.items()
            if model in ("", name)
        ]
        cards.sort(key=lambda card: -card.headline.level)
        details = {card.name: self._detail(card, choice) for card in cards if len(cards) <= MAX_DETAILED}
        if any(choice) and details[model] is None and reports[model].snapshot.tables:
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

    def _detail(self, card: Card, choice: Choice) -> Detail | None:
        return self._digest(card.report.snapshot).detail(card.report.snapshot, choice)

    def _digest(self, snapshot: Snapshot) -> Digest:
        if id(snapshot) not in self._digests:
            self._digests[id(snapshot)] = Digest(snapshot)
            weakref.finalize(snapshot, self._digests.pop, id(snapshot))
        return self._digests[id(snapshot)]
