"""When a job may start, so that retraining comes to rest. Pure: the jobs so far in, a reason to wait out."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from exporter.durations import format_instant
from exporter.state.jobs import ACTIVE, Job, Status

MAX_JOBS = 3  # in one episode
_DELIVERED = (Status.PROMOTED, Status.HANDED_OFF)


class Cause(NamedTuple):
    """An episode that calls for a job."""

    started: float
    evidence_from: float  # the predictions made since then confirm it by themselves


def _during(cause: Cause, jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if job.created >= cause.started]


def _awaited(cause: Cause, jobs: Sequence[Job]) -> Job | None:
    """The job whose model has not yet been shown to be in breach itself."""
    delivered = next((job for job in jobs if job.status in _DELIVERED), None)
    return delivered if delivered and cause.evidence_from < delivered.changed else None


def given_up(cause: Cause, jobs: Sequence[Job]) -> bool:
    """`jobs` are the model's, the newest first."""
    return len(_during(cause, jobs)) >= MAX_JOBS and jobs[0].status not in ACTIVE and _awaited(cause, jobs) != jobs[0]


def hold(cause: Cause, cooldown: int, now: float, jobs: Sequence[Job]) -> str:
    """Why no job may start now, or nothing."""
    if not jobs:
        return ""
    if given_up(cause, jobs):
        return f"{MAX_JOBS} jobs have not ended this breach"
    if awaited := _awaited(cause, jobs):
        return f"the breach is not confirmed on predictions made since job {awaited.id} was {awaited.status}"
    fruitless = len(list(takewhile(lambda job: job.status not in _DELIVERED, _during(cause, jobs) or jobs[:1])))
    until = jobs[0].created + cooldown * 2**fruitless
    return f"the cooldown after job {jobs[0].id} lasts until {format_instant(until)}" if now < until else ""
