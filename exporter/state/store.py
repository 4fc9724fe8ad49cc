"""Keeps one model's counts and alarms across restarts. Monitoring goes on while the state cannot be used."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from exporter.alarms.episodes import Alarms, Episode
from exporter.config.model import Model, fingerprint
from exporter.core.errors import StateError
from exporter.refresh.cache import CountCache
from exporter.state.alarms import load_alarms, save_alarms
from exporter.state.counts import load_count_cache, save_count_cache
from exporter.state.database import StateDatabase

log = logging.getLogger(__name__)

_BYTES_A_REFRESH = 256 * 1024
_MAX_SKIPPED = 15


class StateStore:
    def __init__(self, state: StateDatabase, name: str, model: Model, place: str) -> None:
        self._state, self._name = state, name
        self._counts_mean = fingerprint(model, place, model.max_groups)
        self._attributes = model.attributes
        self._saved: Alarms | None = None  # None until the stored ones have been read
        self._finished: list[Episode] = []
        self._skips = 0
        self._losses = 0  # as of the last save; what was set aside since may have been this model's
        self.error = ""

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except StateError as error:
            if str(error) != self.error:
                log.error("%s; %s is monitored, but not saved until that is mended", error, self._name)
            self.error = str(error)
        else:
            self.error = ""

    def count_cache(self) -> CountCache | None:
        """The stored counts, unless they hold as a group a value that is now taken as (missing)."""
        count_cache = None
        with self._surviving():
            count_cache = load_count_cache(self._state, self._name, self._counts_mean)
        for (aggregation, _), bucket_counts in count_cache.counts.by_aggregation.items() if count_cache else ():
            attribute = self._attributes.get(aggregation.attribute)
            if attribute and any(map(attribute.is_non_answer, {cell.group for cell in bucket_counts.cells})):
                return None
        return count_cache

    def alarms(self, current: Alarms) -> Alarms:
        """The stored alarms the first time that they can be read, and otherwise the current ones."""
        if self._saved is None:
            with self._surviving():
                self._saved = current = load_alarms(self._state, self._name)
        return current

    def save(self, count_cache: CountCache | None, alarms: Alarms, *, now: bool = False) -> None:
        """Alarms are saved when they change. Large counts are saved less often: a restart catches up from any copy."""
        self._finished += [episode for episode in alarms.ended if episode not in self._finished]
        if self._saved is None:
            return
        with self._surviving():
            losses = self._state.losses
            if alarms != self._saved or self._finished or losses != self._losses:
                save_alarms(self._state, self._name, alarms, self._finished)
                self._saved, self._finished, self._losses = alarms, [], losses
            self._skips -= 1
            if count_cache is not None and (now or self._skips < 0):
                size = save_count_cache(self._state, self._name, self._counts_mean, count_cache)
                self._skips = min(size // _BYTES_A_REFRESH, _MAX_SKIPPED)
