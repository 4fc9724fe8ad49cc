"""Monitors one model. Each refresh counts its rows, evaluates its rules, publishes the result and saves it."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from exporter.alarms.episodes import Alarms
from exporter.alarms.evaluation import Evaluation, evaluate, stale_evaluation
from exporter.alarms.health import Health
from exporter.config.resolve import ResolvedModel
from exporter.core.errors import ExporterError
from exporter.daemon.publisher import Publisher
from exporter.metrics.spec import windows_at
from exporter.refresh.cache import CountCache
from exporter.refresh.refresher import Refresher
from exporter.source.connection import Database
from exporter.source.features import count_features, feature_interval
from exporter.source.query.validation import describe_too_many_values
from exporter.source.reader import Reader
from exporter.state.alarms import end_breaches
from exporter.state.database import StateDatabase
from exporter.state.store import StateStore

log = logging.getLogger(__name__)

STALE_INTERVALS = 5  # without a good refresh, after which a model's numbers are withdrawn
_PROGRESS_EVERY_SECONDS = 2

# A model with new rules takes every look that its counts allow, which needs tens of megabytes for a moment. Many models
# start together, and threads make this work no faster, so only two do it at a time.
_FIRST_SCANS = threading.BoundedSemaphore(2)


class _RetiredError(Exception):
    """The monitor has been retired. Raising this ends a refresh between two SQL statements."""


class Monitor:
    """Holds one model's counts, alarms and health, and brings them up to date at each refresh."""

    def __init__(
        self,
        resolved: ResolvedModel,
        database: Database,
        publisher: Publisher,
        interval: float,
        state: StateDatabase | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.resolved = resolved
        self.count_cache: CountCache | None = None
        self.alarms = Alarms()
        self.health = Health(interval=interval)
        self.evaluation = replace(stale_evaluation(resolved.spec, resolved.rules, self.alarms, clock()), withheld=())
        self.failures = 0  # in a row
        self._publisher = publisher
        self._clock = clock
        self._on_schedule = bool(resolved.model.schedule)
        self._reader = Reader(database, resolved.name, resolved.model, start_small=not self._on_schedule)
        self._refresher = Refresher(self._reader, interval)
        self._state_store = StateStore(state, resolved.name, resolved.model, database.safe_url) if state else None
        self._publishing = threading.RLock()
        self._retired = False
        self._refresh_began = 0.0  # on the monotonic clock, as is the next
        self._progress_reported = 0.0
        # Staleness runs from the end of the last good refresh, so that a slow first count is not stale at once.
        self._fresh_at = 0.0

    def restore(self) -> None:
        """Loads the stored counts and alarms. If they are still current, they are served until the first refresh."""
        now = self._clock()
        if self._state_store:
            self.count_cache = self._state_store.load_count_cache()
            self.alarms = self._state_store.load_alarms_once(self.alarms)
        evaluation = replace(self.evaluation, breaches=self.alarms.open)
        cache = self.count_cache
        if cache and self._reaches_back_far_enough(cache):
            self._fresh_at = cache.refreshed
            self._update_health(**self._freshness(cache))
            if not self._is_stale(now):
                spec, rules = self.resolved.spec, self.resolved.rules
                evaluation, _ = evaluate(cache.counts, spec, rules, self.alarms, cache.refreshed)
                # On a schedule, the stored refresh stays the last one until the next is due.
                self._update_health(up=True if self._on_schedule else None)
        self._publish(evaluation)
        self._update_health()

    def refresh(self, *, whole: bool = False) -> bool:
        """Refreshes the model and returns whether that worked. A failure leaves the counts and alarms as they were.

        With `whole`, and always on a schedule, every bucket is counted again.
        """
        self._refresh_began = self._progress_reported = time.monotonic()
        now = self._clock()
        try:
            cache = self._refresher.refresh(self.count_cache, now, self._on_progress, whole=whole or self._on_schedule)
            cache = self._with_feature_counts(cache, now)
            problems = self._report_problems(cache)
            with _FIRST_SCANS if self.alarms.rules != tuple(self.resolved.rules) else nullcontext():
                self._evaluate_and_save(cache, now)
        except _RetiredError:
            return False
        except Exception as error:  # noqa: BLE001 - one broken model must not disturb the others
            self._record_failure(error)
            return False
        if self.failures:
            log.info("%s: refreshing works again", self.resolved.name)
        self.failures = 0
        self._end_refresh(up=True, error="", problems=problems, **self._freshness(cache))
        return True

    def expire(self) -> None:
        """Withdraws numbers that have gone stale. It works even while a refresh hangs."""
        now = self._clock()
        if self._is_stale(now) and self.evaluation.windows and self._publishing.acquire(blocking=False):
            try:
                if self._is_stale(now):  # a refresh may have ended just before the lock was taken
                    self._publish(stale_evaluation(self.resolved.spec, self.resolved.rules, self.alarms, now))
            finally:
                self._publishing.release()

    def retire(self, reason: str | None = None) -> None:
        """Saves the model's state, and publishes nothing more. If a reason is given, the open breaches end with it."""
        with self._publishing:
            self._retired = True
            if self._state_store:
                alarms = end_breaches(self.alarms, self._clock(), reason) if reason else replace(self.alarms, ended=())
                self._state_store.save(self.count_cache, alarms, force=True)

    def _reaches_back_far_enough(self, cache: CountCache) -> bool:
        """Returns whether stored counts begin early enough for the present windows, which may have grown."""
        first_needed = self._refresher.timing(cache).retained(cache.refreshed)[0]
        return cache.first <= first_needed

    def _is_stale(self, now: float) -> bool:
        return now - self._fresh_at > STALE_INTERVALS * self.health.interval

    def _on_progress(self, share: float) -> None:
        """Reports the share of a long count that is done, and ends the refresh if the monitor has been retired."""
        if self._retired:
            raise _RetiredError
        if share < 1 and time.monotonic() - self._progress_reported > _PROGRESS_EVERY_SECONDS:
            self._progress_reported = time.monotonic()
            log.info("%s: counting, %.0f%% done", self.resolved.name, 100 * share)
            self._update_health(progress=share)

    def _with_feature_counts(self, cache: CountCache, now: float) -> CountCache:
        """Returns the cache with current feature counts. They are counted when due, and after a whole recount."""
        counts = cache.counts
        if counts.feature_counts and cache.whole_recount_at != now:
            age = now + 1 - counts.feature_counts.at
            if 0 <= age < feature_interval(self.resolved.model):
                return cache
        windows = windows_at(self.resolved.spec, counts.width, now)
        starts = {window.name: window.recent[0] * counts.width for window in windows}
        feature_counts = count_features(self._reader, counts, starts, int(now) + 1, self._on_progress)
        return replace(cache, counts=replace(counts, feature_counts=feature_counts))

    def _report_problems(self, cache: CountCache) -> tuple[str, ...]:
        """Returns a sentence for each column with too many values, and logs those that are new."""
        too_many_values = cache.counts.all_too_many_values
        problems = tuple(describe_too_many_values(self.resolved.name, self.resolved.model, too_many_values))
        for problem in problems:
            if problem not in self.health.problems:
                log.error("%s", problem)
        return problems

    def _evaluate_and_save(self, cache: CountCache, now: float) -> None:
        """Evaluates the rules on new counts, publishes the evaluation, and keeps the counts and the alarms."""
        with self._publishing:
            if self._retired:
                raise _RetiredError
            previous = self._state_store.load_alarms_once(self.alarms) if self._state_store else self.alarms
            evaluation, alarms = evaluate(cache.counts, self.resolved.spec, self.resolved.rules, previous, now)
            self._publish(evaluation)
            self._log_breach_changes(alarms)
            self.count_cache = cache
            self.alarms = alarms
            self._fresh_at = self._clock()
            if self._state_store:
                self._state_store.save(cache, alarms, force=self._on_schedule)

    def _log_breach_changes(self, alarms: Alarms) -> None:
        continuing = {episode.subject for episode in self.alarms.open} - {episode.subject for episode in alarms.ended}
        for episode in alarms.ended:
            log.info("%s: breach ended (%s): %s", self.resolved.name, episode.end_reason, episode.subject.labels)
        for episode in alarms.open:
            if episode.subject not in continuing:
                log.warning("%s: breach confirmed: %s", self.resolved.name, episode.subject.labels)

    def _record_failure(self, error: Exception) -> None:
        expected = isinstance(error, ExporterError)
        message = str(error) if expected else f"internal error ({type(error).__name__}); see the log"
        if message != self.health.error and not self._retired:
            names_the_model = message.startswith("models.")
            log.error("%s", message if names_the_model else f"{self.resolved.name}: {message}", exc_info=not expected)
        self._reader.forget_schema()
        self.failures += 1
        self._end_refresh(up=False, error=message)
        self.expire()

    def _freshness(self, cache: CountCache) -> dict[str, float | None]:
        """Returns the fields of `Health` that say how current the counts are."""
        return {
            "last_refresh": cache.refreshed,
            "last_prediction": cache.newest,
            "recount_age": cache.refreshed - float(cache.recounted_at.min()),
            "recount_every": self._refresher.timing(cache).recount_every,
        }

    def _publish(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation
        self._publisher.post_evaluation(evaluation)

    def _end_refresh(self, **changes: object) -> None:
        self._update_health(progress=None, duration=time.monotonic() - self._refresh_began, **changes)

    def _update_health(self, **changes: object) -> None:
        """Changes these fields of the model's health, and publishes it."""
        with self._publishing:
            state_up = not self._state_store.error if self._state_store else None
            self.health = replace(self.health, state_up=state_up, **changes)  # type: ignore[arg-type]
            if not self._retired:
                self._publisher.post_health(self.resolved.name, self.health)
