"""Keeps one model's counts and alarms across restarts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from exporter.alarms.episodes import Alarms, Episode
from exporter.config.model import ModelConfig, fingerprint
from exporter.core.errors import StateError
from exporter.refresh.cache import CountCache
from exporter.state.alarms import load_alarms, save_alarms
from exporter.state.counts import load_count_cache, save_count_cache
from exporter.state.database import StateDatabase

log = logging.getLogger(__name__)

# After counts are saved, one save is skipped for each so many bytes that they took, up to a limit.
_BYTES_PER_SKIPPED_SAVE = 256 * 1024
_MAX_SKIPPED_SAVES = 15


class StateStore:
    """Loads and saves one model's state.

    Monitoring goes on while the state database cannot be used, so no method raises for that. `error` says what is
    wrong, and is empty while all is well.
    """

    def __init__(self, state: StateDatabase, name: str, model: ModelConfig, source_url: str) -> None:
        self._state = state
        self._name = name
        self._fingerprint = fingerprint(model, source_url, model.max_groups)
        self._attributes = model.attributes
        self._saved_alarms: Alarms | None = None  # None until the stored ones have been read
        self._unsaved_episodes: list[Episode] = []  # those that have ended since the last save
        self._saves_to_skip = 0
        self._losses_at_last_save = 0
        self.error = ""

    def load_count_cache(self) -> CountCache | None:
        """Returns the stored counts, unless they hold as a group a value that is now taken as (missing)."""
        cache = None
        with self._recording_errors():
            cache = load_count_cache(self._state, self._name, self._fingerprint)
        if cache is None or self._has_non_answer_as_group(cache):
            return None
        return cache

    def _has_non_answer_as_group(self, cache: CountCache) -> bool:
        for (aggregation, _), bucket_counts in cache.counts.by_aggregation.items():
            attribute = self._attributes.get(aggregation.attribute)
            if attribute and any(map(attribute.is_non_answer, {cell.group for cell in bucket_counts.cells})):
                return True
        return False

    def load_alarms_once(self, current: Alarms) -> Alarms:
        """Returns the stored alarms the first time that they can be read, and otherwise the current ones."""
        if self._saved_alarms is None:
            with self._recording_errors():
                self._saved_alarms = load_alarms(self._state, self._name)
                return self._saved_alarms
        return current

    def save(self, cache: CountCache | None, alarms: Alarms, *, force: bool = False) -> None:
        """Saves the alarms if they have changed, and the counts if they are due or `force` is set.

        Large counts are saved less often, since a restart catches up from any copy.
        """
        self._unsaved_episodes += [episode for episode in alarms.ended if episode not in self._unsaved_episodes]
        if self._saved_alarms is None:
            return  # the stored alarms are not overwritten before they have been read
        with self._recording_errors():
            losses = self._state.losses
            maybe_lost = losses != self._losses_at_last_save  # what was set aside since may have been this model's
            if alarms != self._saved_alarms or self._unsaved_episodes or maybe_lost:
                save_alarms(self._state, self._name, alarms, self._unsaved_episodes)
                self._saved_alarms = alarms
                self._unsaved_episodes = []
                self._losses_at_last_save = losses
            self._saves_to_skip -= 1
            if cache is not None and (force or self._saves_to_skip < 0):
                size = save_count_cache(self._state, self._name, self._fingerprint, cache)
                self._saves_to_skip = min(size // _BYTES_PER_SKIPPED_SAVE, _MAX_SKIPPED_SAVES)

    @contextmanager
    def _recording_errors(self) -> Iterator[None]:
        """Catches a StateError and keeps it in `error`. It is logged unless it is the same as the last."""
        try:
            yield
        except StateError as error:
            if str(error) != self.error:
                log.error("%s; %s is monitored, but not saved until that is mended", error, self._name)
            self.error = str(error)
        else:
            self.error = ""
