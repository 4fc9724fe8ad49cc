"""One refresh of one model: count, evaluate, publish, save."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from exporter.counts.ledger import Ledger
from exporter.counts.profile import profile_every, take_profile
from exporter.counts.refresh import Refresher
from exporter.drift.alarms import Alarms
from exporter.drift.evaluate import evaluate, withdrawn
from exporter.drift.snapshot import Snapshot
from exporter.errors import ExporterError
from exporter.fairness.spec import windows_at
from exporter.source.crowding import describe_crowded
from exporter.source.database import Database
from exporter.source.reader import Reader
from exporter.state.database import State
from exporter.state.episodes import ended
from exporter.state.keeper import Keeper
from exporter.web.board import Board
from exporter.web.report import Health
from exporter.wiring import Wired

log = logging.getLogger(__name__)

STALE_INTERVALS = 5
_QUIET_SECONDS = 2  # of counting, before progress is shown


class RetiredError(Exception):
    """Ends a refresh between two statements."""


class Monitor:
    def __init__(
        self,
        wired: Wired,
        database: Database,
        board: Board,
        interval: float,
        state: State | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.wired = wired
        self.ledger: Ledger | None = None
        self.alarms = Alarms()
        self.health = Health(interval=interval)
        self.snapshot = replace(withdrawn(wired.spec, wired.rules, self.alarms, clock()), withheld=())
        self.failures = 0  # in a row
        self._board, self._clock = board, clock
        self._reader = Reader(database, wired.name, wired.model, cautious=not wired.model.schedule)
        self._refresher = Refresher(self._reader, interval)
        self._keeper = state and Keeper(state, wired.name, wired.model, database.place)
        self._publishing = threading.RLock()
        self._retired = False
        self._began = self._reported = 0.0
        self._fresh_at = 0.0  # when the last good refresh ended, so that a slow first load is not stale at birth

    def restore(self) -> None:
        """Serve what was stored, if it is still current, until the first refresh ends."""
        now, spec, rules = self._clock(), self.wired.spec, self.wired.rules
        if self._keeper:
            self.ledger, self.alarms = self._keeper.ledger(), self._keeper.alarms(self.alarms)
        snapshot, ledger = replace(self.snapshot, breaches=self.alarms.open), self.ledger
        if ledger and ledger.first <= self._refresher.timing(ledger).retained(ledger.refreshed)[0]:
            self._fresh_at = ledger.refreshed
            self._note(**self._facts(ledger))
            if not self._is_stale(now):
                snapshot, _ = evaluate(ledger.counts, spec, rules, self.alarms, ledger.refreshed)
                # On a schedule, the stored refresh stays the last one until the next is due.
                self._note(up=True if self.wired.model.schedule else None)
        self._publish(snapshot)
        self._note()

    def refresh(self, *, whole: bool = False) -> bool:
        """Whether it worked. A failure leaves the counts and alarms as they were."""
        self._began = self._reported = time.monotonic()
        now, wired = self._clock(), self.wired
        try:
            ledger = self._refresher.refresh(
                self.ledger, now, self._progress, whole=whole or bool(wired.model.schedule)
            )
            ledger = self._profiled(ledger, now)
            problems = self._problems(ledger)
            with self._publishing:
                self._progress(1)
                alarms = self._keeper.alarms(self.alarms) if self._keeper else self.alarms
                snapshot, alarms = evaluate(ledger.counts, wired.spec, wired.rules, alarms, now)
                self._publish(snapshot)
                self._announce(alarms)
                self.ledger, self.alarms, self._fresh_at = ledger, alarms, self._clock()
                if self._keeper:
                    self._keeper.save(ledger, alarms, now=bool(wired.model.schedule))
        except RetiredError:
            return False
        except Exception as error:  # noqa: BLE001 - one broken model must not disturb the others
            self._fail(error)
            return False
        if self.failures:
            log.info("%s: refreshing works again", wired.name)
        self.failures = 0
        self._note(up=True, error="", problems=problems, **self._facts(ledger), **self._finished())
        return True

    def expire(self) -> None:
        """Withdraw numbers that have gone stale, also while a refresh hangs."""
        now = self._clock()
        if self._is_stale(now) and self.snapshot.windows and self._publishing.acquire(blocking=False):
            try:
                if self._is_stale(now):
                    self._publish(withdrawn(self.wired.spec, self.wired.rules, self.alarms, now))
            finally:
                self._publishing.release()

    def retire(self, reason: str | None = None) -> None:
        """Save, and publish nothing more. With a reason, the model's breaches end."""
        with self._publishing:
            self._retired = True
            if self._keeper:
                alarms = ended(self.alarms, self._clock(), reason) if reason else replace(self.alarms, ended=())
                self._keeper.save(self.ledger, alarms, now=True)

    def _is_stale(self, now: float) -> bool:
        return now - self._fresh_at > STALE_INTERVALS * self.health.interval

    def _profiled(self, ledger: Ledger, now: float) -> Ledger:
        counts, model = ledger.counts, self.wired.model
        if counts.profile and ledger.whole_at != now and 0 <= now + 1 - counts.profile.at < profile_every(model):
            return ledger
        starts = {
            window.name: window.recent[0] * counts.width for window in windows_at(self.wired.spec, counts.width, now)
        }
        profile = take_profile(self._reader, counts, starts, int(now) + 1, self._progress)
        return replace(ledger, counts=replace(counts, profile=profile))

    def _problems(self, ledger: Ledger) -> tuple[str, ...]:
        problems = tuple(describe_crowded(self.wired.name, self.wired.model, ledger.counts.all_crowded))
        for problem in problems:
            if problem not in self.health.problems:
                log.error("%s", problem)
        return problems

    def _announce(self, alarms: Alarms) -> None:
        known = {episode.subject for episode in self.alarms.open} - {episode.subject for episode in alarms.ended}
        for episode in alarms.ended:
            log.info("%s: breach ended (%s): %s", self.wired.name, episode.end_reason, episode.subject.labels)
        for episode in alarms.open:
            if episode.subject not in known:
                log.warning("%s: breach confirmed: %s", self.wired.name, episode.subject.labels)

    def _fail(self, error: Exception) -> None:
        expected = isinstance(error, ExporterError)
        message = str(error) if expected else f"internal error ({type(error).__name__}); see the log"
        if message != self.health.error and not self._retired:
            log.error(
                "%s",
                message if message.startswith("models.") else f"{self.wired.name}: {message}",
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
            log.info("%s: counting, %.0f%% done", self.wired.name, 100 * share)
            self._note(progress=share)

    def _facts(self, ledger: Ledger) -> dict[str, float | None]:
        return {
            "last_refresh": ledger.refreshed,
            "last_prediction": ledger.newest,
            "recount_age": ledger.refreshed - float(ledger.checked.min()),
            "recount_every": self._refresher.timing(ledger).recount_every,
        }

    def _finished(self) -> dict[str, float | None]:
        return {"progress": None, "duration": time.monotonic() - self._began}

    def _publish(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._board.post_snapshot(snapshot)

    def _note(self, **changes: object) -> None:
        with self._publishing:
            state_up = not self._keeper.error if self._keeper else None
            self.health = replace(self.health, state_up=state_up, **changes)  # type: ignore[arg-type]
            if not self._retired:
                self._board.post_health(self.wired.name, self.health)
