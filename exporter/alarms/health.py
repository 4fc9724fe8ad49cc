"""Whether a model's refreshes work and its predictions keep coming, which is published with its evaluation."""

from dataclasses import dataclass

from exporter.alarms.evaluation import Evaluation
from exporter.core.durations import DAY

# How long a model may go without a prediction once one is due, on the status page and in the alert alike:
# this many buckets, and at most a day.
QUIET_BUCKETS = 24
MAX_QUIET = DAY


@dataclass(frozen=True, kw_only=True)
class Health:
    """Health is how one model's refreshes are going. Times are epoch seconds, and None until they are known."""

    interval: float
    up: bool | None = None  # None until the first refresh ends
    error: str = ""  # why the last refresh failed
    problems: tuple[str, ...] = ()  # faults that left the refresh working, such as a withheld attribute
    progress: float | None = None  # of a long count, from 0 to 1
    catching_up: bool | None = None  # with a large change to past rows, during which no rule is scanned
    duration: float | None = None
    last_refresh: float | None = None
    last_prediction: float | None = None
    recount_age: float | None = None
    recount_every: float | None = None
    state_up: bool | None = None


@dataclass(frozen=True)
class ModelState:
    """This is what the daemon last published about a model."""

    evaluation: Evaluation
    health: Health

    @property
    def overdue(self) -> float:
        """Returns the seconds since the last prediction, as of the last refresh, or 0 unless the next is overdue."""
        health, width = self.health, self.evaluation.width
        if health.last_refresh is None or health.last_prediction is None or not width:
            return 0
        silence = health.last_refresh - health.last_prediction
        allowed = self.evaluation.spec.complete_after + width + min(QUIET_BUCKETS * width, MAX_QUIET)
        return silence if silence > allowed else 0
