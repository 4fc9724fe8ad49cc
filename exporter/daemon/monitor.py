"""One refresh of one model: count, evaluate, publish, save."""

import logging
import threading
import time
from collections.abc import Callable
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
from exporter.state.alarms import ended
from exporter.state.database import StateDatabase
from exporter.state.store import StateStore

log = logging.getLogger(__name__)

STALE_INTERVALS = 5
_QUIET_SECONDS = 2  # of counting, before progress is shown


class RetiredError(Exception):
    """Ends a refresh between two statements."""


class Monitor:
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
        self._publisher, self._clock = publisher, clock
        self._reader = Reader(database, resolved.name, resolved.model, cautious=not resolved.model.schedule)
        self._refresher = Refresher(self._reader, interval)
        self._state_store = state and StateStore(state, resolved.name, resolved.model, database.place)
        self._publishing = threading.RLock()
        self._retired = False
        self._began = self._reported = 0.0
        self._fresh_at = 0.0  # when the last good refresh ended, so that a slow first load is not stale at birth

    def restore(self) -> None:
        """Serve what was stored, if it is still current, until the first refresh ends."""
        now, spec, rules = self._clock(), self.resolved.spec, self.resolved.rules
        if self._state_store:
            self.count_cache, self.alarms = self._state_store.count_cache(), self._state_store.alarms(self.alarms)
        evaluation, count_cache = replace(self.evaluation, breaches=self.alarms.open), self.count_cache
        if count_cache and count_cache.first <= self._refresher.timing(count_cache).retained(count_cache.refreshed)[0]:
            self._fresh_at = count_cache.refreshed
            self._note(**self._facts(count_cache))
            if not self._is_stale(now):
                evaluation, _ = evaluate(count_cache.counts, spec, rules, self.alarms, count_cache.refreshed)
                # On a schedule, the stored refresh stays the last one until the next is due.
                self._note(up=True if self.resolved.model.schedule else None)
        self._publish(evaluation)
        self._note()

    def refresh(self, *, whole: bool = False) -> bool:
        """Whether it worked. A failure leaves the counts and alarms as they were."""
        self._began = self._reported = time.monotonic()
        now, resolved = self._clock(), self.resolved
        try:
            count_cache = self._refresher.refresh(
                self.count_cache, now, self._progress, whole=whole or bool(resolved.model.schedule)
            )
            count_cache = self._with_feature_counts(count_cache, now)
            problems = self._problems(count_cache)
            with self._publishing:
                self._progress(1)
                alarms = self._state_store.alarms(self.alarms) if self._state_store else self.alarms
                evaluation, alarms = evaluate(count_cache.counts, resolved.spec, resolved.rules, alarms, now)
                self._publish(evaluation)
                self._announce(alarms)
                self.count_cache, self.alarms, self._fresh_at = count_cache, alarms, self._clock()
                if self._state_store:
                    self._state_store.save(count_cache, alarms, now=bool(resolved.model.schedule))
        except RetiredError:
            return False
        except Exception as error:  # noqa: BLE001 - one broken model must not disturb the others
            self._fail(error)
            return False
        if self.failures:
            log.info("%s: refreshing works again", resolved.name)
        self.failures = 0
        self._note(up=True, error="", problems=problems, **self._facts(count_cache), **self._finished())
        return True

    def expire(self) -> None:
        """Withdraw numbers that have gone stale, also while a refresh hangs."""
        now = self._clock()
        if self._is_stale(now) and self.evaluation.windows and self._publishing.acquire(blocking=False):
            try:
                if self._is_stale(now):
                    self._publish(stale_evaluation(self.resolved.spec, self.resolved.rules, self.alarms, now))
            finally:
                self._publishing.release()

    def retire(self, reason: str | None = None) -> None:
        """Save, and publish nothing more. With a reason, the model's breaches end."""
        with self._publishing:
            self._retired = True
            if self._state_store:
                alarms = ended(self.alarms, self._clock(), reason) if reason else replace(self.alarms, ended=())
                self._state_store.save(self.count_cache, alarms, now=True)

    def _is_stale(self, now: float) -> bool:
        return now - self._fresh_at > STALE_INTERVALS * self.health.interval

    def _with_feature_counts(self, count_cache: CountCache, now: float) -> CountCache:
        counts, model = count_cache.counts, self.resolved.model
        if (
            counts.feature_counts
            and count_cache.whole_at != now
            and 0 <= now + 1 - counts.feature_counts.at < feature_interval(model)
        ):
            return count_cache
        starts = {
            window.name: window.recent[0] * counts.width for window in windows_at(self.resolved.spec, counts.width, now)
        }
        feature_counts = count_features(self._reader, counts, starts, int(now) + 1, self._progress)
        return replace(count_cache, counts=replace(counts, feature_counts=feature_counts))

    def _problems(self, count_cache: CountCache) -> tuple[str, ...]:
        problems = tuple(
            describe_too_many_values(self.resolved.name, self.resolved.model, count_cache.counts.all_too_many_values)
        )
        for problem in problems:
            if problem not in self.health.problems:
                log.error("%s", problem)
        return problems

    def _announce(self, alarms: Alarms) -> None:
        known = {episode.subject for episode in self.alarms.open} - {episode.subject for episode in alarms.ended}
        for episode in alarms.ended:
            log.info("%s: breach ended (%s): %s", self.resolved.name, episode.end_reason, episode.subject.labels)
        for episode in alarms.open:
            if episode.subject not in known:
                log.warning("%s: breach confirmed: %s", self.resolved.name, episode.subject.labels)

    def _fail(self, error: Exception) -> None:
        expected = isinstance(error, ExporterError)
        message = str(error) if expected else f"internal error ({type(error).__name__}); see the log"
        if message != self.health.error and not self._retired:
            log.error(
                "%s",
                message if message.startswith("models.") else f"{self.resolved.name}: {message}",
                exc_info=not expected,
            )
        self._reader.forget()
        self.failures += 1
        self._note(up=False, error=message, **self._finished())
        self.expire()

    def _progress(self, share: float) -> None:
        if self._retired:
            raise RetiredError
        if share < 1 and time.monotonic() - self._reported > _QUIET_SECONDS:
            self._reported = time.monotonic()
            log.info("%s: counting, %.0f%% done", self.resolved.name, 100 * share)
            self._note(progress=share)

    def _facts(self, count_cache: CountCache) -> dict[str, float | None]:
        return {
            "last_refresh": count_cache.refreshed,
            "last_prediction": count_cache.newest,
            "recount_age": count_cache.refreshed - float(count_cache.checked.min()),
            "recount_every": self._refresher.timing(count_cache).recount_every,
        }

    def _finished(self) -> dict[str, float | None]:
        return {"progress": None, "duration": time.monotonic() - self._began}

    def _publish(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation
        self._publisher.post_evaluation(evaluation)

    def _note(self, **changes: object) -> None:
        with self._publishing:
            state_up = not self._state_store.error if self._state_store else None
            self.health = replace(self.health, state_up=state_up, **changes)  # type: ignore[arg-type]
            if not self._retired:
                self._publisher.post_health(self.resolved.name, self.health)
