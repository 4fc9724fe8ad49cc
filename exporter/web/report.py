"""What a monitor publishes about its model."""

from dataclasses import dataclass

from exporter.drift.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class Health:
    """Times are epoch seconds, and None where there is nothing to say yet."""

    interval: float
    up: bool | None = None  # None until the first refresh ends
    error: str = ""  # why the last refresh failed
    problems: tuple[str, ...] = ()  # faults that left the refresh working, such as a withheld attribute
    progress: float | None = None  # of a long count, from 0 to 1
    duration: float | None = None
    last_refresh: float | None = None
    last_prediction: float | None = None
    recount_age: float | None = None
    recount_every: float | None = None
    state_up: bool | None = None


@dataclass(frozen=True)
class Report:
    snapshot: Snapshot
    health: Health
