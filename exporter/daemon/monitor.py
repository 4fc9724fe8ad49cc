"""Monitors one model. Each refresh counts its rows, evaluates its rules, publishes the result and saves it."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace

from exporter.alarms.episodes import Alarms
from exporter.alarms.evaluation import Evaluation, evaluate, stale_evaluation
from exporter.alarms.health import Health
from exporter.alarms.notices import notices
from exporter.config.model import measures_of
from exporter.config.resolve import ResolvedModel
from exporter.core.errors import ExporterError
from exporter.daemon.publisher import Publisher
from exporter.metrics.spec import windows_at
from exporter.refresh.cache import CountCache
from exporter.refresh.changes import LargeChange, changed_rows, follow_change
from exporter.refresh.refresher import Refresher
from exporter.refresh.shared import SharedRefresher, models_that_can_share
from exporter.source.connection import Database
from exporter.source.features import count_features, feature_interval
from exporter.source.people import people_are_outgrown, with_people_of_windows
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
        self.database = database
        self.count_cache: CountCache | None = None
        self.alarms = Alarms()
        self.health = Health(interval=interval)
        self.evaluation = replace(stale_evaluation(resolved.spec, resolved.rules, self.alarms, clock()), withheld=())
        self.failures = 0  # in a row
        self.shared: SharedRefresher | None = None  # refreshes it together with other models on its table
        self._change: LargeChange | None = None  # the one that it is catching up with
        self._publisher = publisher
        self._clock = clock
        self._on_schedule = bool(resolved.model.schedule)
        self._reader = Reader(database, resolved.name, resolved.model, start_small=not self._on_schedule)
        self._refresher = Refresher(self._reader, interval)
        self._state_store = StateStore(state, resolved.name, resolved.model, database.safe_url) if state else None
        self._publishing = threading.RLock()
        self._retired = False
        self._logged_notices: set[str] = set()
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
        # People are not stored, and without them rows would pass for people.
        if cache and self._reaches_back_far_enough(cache) and not self.resolved.model.predictions.person:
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
        try:
            cache = self._with_people(self._with_feature_counts(self._count(whole=whole or self._on_schedule)))
            problems = self._report_problems(cache)
            with _FIRST_SCANS if self.alarms.rules != tuple(self.resolved.rules) else nullcontext():
                self._evaluate_and_save(cache)
        except _RetiredError:
            return False
        except Exception as error:  # noqa: BLE001 - one broken model must not disturb the others
            self._record_failure(error)
            return False
        if self.failures:
            log.info("%s: refreshing works again", self.resolved.name)
        self.failures = 0
        self._end_refresh(
            up=True, error="", problems=problems, catching_up=self._change is not None, **self._freshness(cache)
        )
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
                self._state_store.save(None if self._change else self.count_cache, alarms, force=True)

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

    def _count(self, *, whole: bool) -> CountCache:
        """Returns a current count cache."""
        now = self._clock()
        if self.shared and (cache := self.shared.refresh(self.resolved.name, now, self._on_progress, self._change)):
            return cache
        changes = [self._change] if self._change else []
        return self._refresher.refresh(self.count_cache, now, self._on_progress, whole=whole, changes=changes)

    def _with_feature_counts(self, cache: CountCache) -> CountCache:
        """Returns the cache with current feature counts."""
        counts, now = cache.counts, cache.refreshed
        last = self.count_cache.counts.feature_counts if self.count_cache else None
        if last and self._is_current(last.at - 1, cache):
            return replace(cache, counts=replace(counts, feature_counts=last))
        windows = windows_at(self.resolved.spec, counts.width, now)
        starts = {window.name: window.recent[0] * counts.width for window in windows}
        feature_counts = count_features(self._reader, counts, starts, int(now) + 1, self._on_progress)
        return replace(cache, counts=replace(counts, feature_counts=feature_counts))

    def _with_people(self, cache: CountCache) -> CountCache:
        """Returns the cache with current counts of people. A group that is new or grows quickly brings them forward."""
        counts = replace(cache.counts, people=self.count_cache.counts.people if self.count_cache else None)
        is_current = counts.people and self._is_current(counts.people.at, cache)
        if not is_current or people_are_outgrown(counts, self.resolved.spec.min_group_size):
            windows = windows_at(self.resolved.spec, counts.width, cache.refreshed)
            counts = with_people_of_windows(self._reader, counts, windows, cache.refreshed)
        return replace(cache, counts=counts)

    def _is_current(self, counted_at: float, cache: CountCache) -> bool:
        """Returns whether a count of whole windows still serves, which a whole recount or a large change ends."""
        rows_changed = cache.whole_recount_at == cache.refreshed or (self._change and self._change.is_over(cache))
        return not rows_changed and 0 <= cache.refreshed - counted_at < feature_interval(self.resolved.model)

    def _report_problems(self, cache: CountCache) -> tuple[str, ...]:
        """Returns a sentence for each column with too many values, and logs those that are new."""
        too_many_values = cache.counts.all_too_many_values
        problems = tuple(describe_too_many_values(self.resolved.name, self.resolved.model, too_many_values))
        for problem in problems:
            if problem not in self.health.problems:
                log.error("%s", problem)
        return problems

    def _evaluate_and_save(self, cache: CountCache) -> None:
        """Evaluates the rules on new counts, publishes the evaluation, and keeps the counts and the alarms."""
        with self._publishing:
            if self._retired:
                raise _RetiredError
            earlier = self._state_store.load_alarms_once(self.alarms) if self._state_store else self.alarms
            change, earlier = self._follow_changes(cache, earlier)
            spec, rules = self.resolved.spec, self.resolved.rules
            evaluation, alarms = evaluate(cache.counts, spec, rules, earlier, cache.refreshed, previous=self.evaluation)
            if change:  # half-loaded rows neither open a breach nor end one
                alarms = replace(earlier, ended=())
                evaluation = replace(
                    evaluation, breaches=alarms.open, widening=dict(alarms.widening), signals=alarms.signals
                )
            self._log_notices(evaluation)
            self._publish(evaluation)
            self._log_breach_changes(alarms)
            self._log_catching_up(change)
            self.count_cache, self.alarms, self._change = cache, alarms, change
            self._fresh_at = self._clock()
            if self._state_store:
                # From the counts of before a change, a restart finds that change again.
                self._state_store.save(None if change else cache, alarms, force=self._on_schedule)

    def _follow_changes(self, cache: CountCache, alarms: Alarms) -> tuple[LargeChange | None, Alarms]:
        """Returns the large change that is under way, and alarms that scan again whatever has finished changing."""
        old = self.count_cache
        if old is None or old.counts.width != cache.counts.width:
            return None, alarms
        changed = changed_rows(old, cache, measures_of(self.resolved.model)) * (cache.buckets < old.counts.closed)
        change = follow_change(self._change, changed, old, cache, self.health.interval)
        if change is None:
            return None, alarms.after_small_change() if changed.any() else alarms
        # The next run on a schedule is too far off to wait for.
        if change.is_over(cache) or self._on_schedule:
            return None, alarms.after_large_change(change.start * cache.counts.width, change.stop * cache.counts.width)
        return change, alarms

    def _log_notices(self, evaluation: Evaluation) -> None:
        for notice in notices(evaluation):
            if notice not in self._logged_notices:
                log.warning("%s", notice)
                self._logged_notices.add(notice)

    def _log_catching_up(self, change: LargeChange | None) -> None:
        if change and not self._change:
            log.info("%s: many past rows have changed; rules are scanned again once they stop", self.resolved.name)
        elif self._change and not change:
            log.info("%s: caught up with the changed rows", self.resolved.name)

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


def share_scans(monitors: Iterable[Monitor]) -> None:
    """Lets the monitors that read the same table in the same way, and equally often, read it once for all of them."""
    alike: dict[tuple[Database, float], dict[str, Monitor]] = defaultdict(dict)
    for monitor in monitors:
        alike[monitor.database, monitor.health.interval][monitor.resolved.name] = monitor
    for (database, interval), by_name in alike.items():
        models = {name: monitor.resolved.model for name, monitor in by_name.items()}
        for names in models_that_can_share(models):
            stored = {name: by_name[name].count_cache for name in names}
            shared = SharedRefresher(database, {name: models[name] for name in names}, interval, stored)
            for name in names:
                by_name[name].shared = shared
