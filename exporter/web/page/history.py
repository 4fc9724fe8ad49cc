"""Past breaches and jobs, from a state database that may be slow or down."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from exporter.drift.alarms import Episode
from exporter.errors import StateError
from exporter.state.database import State
from exporter.state.episodes import recent_episodes
from exporter.state.jobs import Job, recent_jobs

MAX_ENTRIES = 8
PATIENCE = 1  # seconds


@dataclass(frozen=True)
class History:
    """The newest first."""

    ended: list[Episode]
    jobs: list[Job]


class Archive:
    def __init__(self, state: State) -> None:
        self._state = state
        self._reader: threading.Thread | None = None

    def read(self, models: Sequence[str]) -> dict[str, History]:
        """Without the models that could not be read in time. While one read hangs, no other is begun."""
        if not models or (self._reader and self._reader.is_alive()):
            return {}
        found: dict[str, History] = {}
        self._reader = threading.Thread(target=self._read, args=(models, found), name="history", daemon=True)
        self._reader.start()
        self._reader.join(PATIENCE)
        return dict(found)

    def _read(self, models: Sequence[str], found: dict[str, History]) -> None:
        with contextlib.suppress(StateError):  # the monitors log it
            for model in models:
                ended = [episode for episode in recent_episodes(self._state, model) if episode.ended is not None]
                found[model] = History(ended[:MAX_ENTRIES], recent_jobs(self._state, model, MAX_ENTRIES))
