"""Stores the retraining jobs, and makes sure that a model has one active job at a time. Times are epoch seconds."""

import json
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from exporter.alarms.episodes import AlarmSubject
from exporter.core.durations import format_instant
from exporter.core.values import printable
from exporter.state import alarms, tables
from exporter.state.database import StateDatabase

LEASE_SECONDS = 30  # seconds without a heartbeat, after which a job's owner is taken to be dead
_HISTORY = 50  # how many of the latest jobs are read

_columns = tables.jobs.c


class JobStatus(StrEnum):
    """How far a job has come. The values are stored, so they never change."""

    QUEUED = "queued"
    RUNNING = "running"
    ACCEPTED = "accepted"
    PROMOTED = "promoted"
    REJECTED = "rejected"
    FAILED = "failed"
    HANDED_OFF = "handed_off"
    INTERRUPTED = "interrupted"


ACTIVE_STATUSES = (JobStatus.QUEUED, JobStatus.RUNNING)


class Trigger(StrEnum):
    """What started a job. The values are stored, so they never change."""

    BREACH = "breach"
    COMMAND = "command"  # `retrain MODEL`
    REQUEST = "request"  # a POST
    ALERT = "alert"  # a POST from Alertmanager or Grafana


@dataclass(frozen=True, kw_only=True)
class Job:
    """A job is one attempt to retrain a model."""

    id: str
    model: str
    trigger: Trigger
    status: JobStatus = JobStatus.QUEUED
    reason: str = ""
    artifact: str | None = None  # the path of an accepted model
    created: float
    started: float | None = None
    finished: float | None = None
    details: dict[str, Any] = field(default_factory=dict)  # `live`, `candidate` and the artifact's `sha256`

    @property
    def changed_at(self) -> float:
        """The time at which the job reached its present status."""
        return self.finished or self.started or self.created


def create_job(
    state: StateDatabase, model: str, trigger: Trigger, now: float, reason_to_wait: Callable[[list[Job]], str]
) -> Job | str:
    """Queues a job and returns it, or returns the reason why none may start.

    `reason_to_wait` is given the model's jobs, the newest first, and returns "" to allow a new one. It is called under
    a lock on those jobs, so that replicas start one job between them.
    """
    with state.transaction(lock=f"jobs {model}") as connection:
        jobs = _newest_jobs(connection, model, _HISTORY)
        for other in jobs:
            if other.status in ACTIVE_STATUSES:
                return f"job {other.id} is still {other.status}"
        if reason := reason_to_wait(jobs):
            return reason
        job = Job(id=_new_id(now), model=model, trigger=trigger, created=now)
        connection.execute(insert(tables.jobs), _row_of_job(job, now))
        return job


def _new_id(now: float) -> str:
    """Returns the date, the time and a random part. Other systems deduplicate on it, so a serial number will not do."""
    digits = "".join(filter(str.isdigit, format_instant(now)))
    return f"{digits[:8]}-{digits[8:]}-{secrets.token_hex(3)}"


def save_job(state: StateDatabase, job: Job, now: float) -> bool:
    """Saves a job, which is also its heartbeat.

    Returns False for an active job that has meanwhile been given up for dead, or whose row was lost. The real end of
    such a job is still recorded, since a promotion that did happen must be known.
    """
    statement = update(tables.jobs).where(_columns.id == job.id)
    with state.transaction(lock=f"jobs {job.model}") as connection:
        row = _row_of_job(job, now)
        if job.status in ACTIVE_STATUSES:
            return bool(connection.execute(statement.where(_columns.status.in_(ACTIVE_STATUSES)), row).rowcount)
        if not connection.execute(statement, row).rowcount:
            connection.execute(insert(tables.jobs), row)
        return True


def interrupt_abandoned_jobs(state: StateDatabase, now: float) -> None:
    """Marks as interrupted the active jobs whose heartbeat has stopped."""
    reason = "the process that ran it was killed, or lost the state database"
    abandoned = select(tables.jobs).where(
        _columns.status.in_(ACTIVE_STATUSES), _columns.heartbeat < now - LEASE_SECONDS
    )
    with state.transaction() as connection:
        models = {job.model for job in tables.read_rows(connection, abandoned, _job_of_row)}
    for model in models:
        with state.transaction(lock=f"jobs {model}") as connection:
            for job in tables.read_rows(connection, abandoned.where(_columns.model == model), _job_of_row):
                interrupted = replace(job, status=JobStatus.INTERRUPTED, reason=reason, finished=now)
                connection.execute(update(tables.jobs).where(_columns.id == job.id), _row_of_job(interrupted, now))


def recent_jobs(state: StateDatabase, model: str | None, limit: int = _HISTORY) -> list[Job]:
    """Returns the latest jobs of a model, or of all models if it is None, the newest first."""
    with state.transaction() as connection:
        return _newest_jobs(connection, model, limit)


def _newest_jobs(connection: Connection, model: str | None, limit: int) -> list[Job]:
    query = select(tables.jobs).order_by(_columns.number.desc()).limit(limit)
    if model is not None:
        query = query.where(_columns.model == model)
    return tables.read_rows(connection, query, _job_of_row)


def count_jobs(state: StateDatabase, model: str) -> dict[JobStatus, int]:
    """Counts the model's jobs in every status."""
    query = select(_columns.status, func.count()).where(_columns.model == model).group_by(_columns.status)
    with state.transaction() as connection:
        numbers = dict(connection.execute(query).all())
    return {status: numbers.get(status.value, 0) for status in JobStatus}


def earliest_breach_start(state: StateDatabase, model: str, subjects: Iterable[AlarmSubject]) -> float:
    """Returns when any replica first confirmed one of these open breaches, or infinity if none is stored."""
    episodes = tables.episodes.c
    has_subject = episodes.subject.in_([alarms.encode_subject(subject) for subject in subjects])
    query = select(tables.episodes).where(episodes.model == model, episodes.ended.is_(None), has_subject)
    with state.transaction() as connection:
        return min(tables.read_rows(connection, query, lambda row: float(row["started"])), default=float("inf"))


def _row_of_job(job: Job, heartbeat: float) -> dict[str, Any]:
    values = {
        "id": job.id,
        "model": job.model,
        "trigger": job.trigger.value,
        "status": job.status.value,
        "reason": printable(job.reason),  # it may quote anything, and a database may refuse text with a NUL
        "artifact": job.artifact,
        "created": job.created,
        "started": job.started,
        "finished": job.finished,
        "heartbeat": heartbeat,
        "details": json.dumps(job.details, allow_nan=False),
    }
    return tables.with_checksum(tables.jobs, values)


def _job_of_row(row: tables.Row) -> Job:
    return Job(
        id=row["id"],
        model=row["model"],
        trigger=Trigger(row["trigger"]),
        status=JobStatus(row["status"]),
        reason=row["reason"],
        artifact=row["artifact"],
        created=row["created"],
        started=row["started"],
        finished=row["finished"],
        details=_read_details(row["details"]),
    )


def _read_details(text: str) -> dict[str, Any]:
    details: dict[str, Any] = json.loads(text)
    if details.get("live", {}).keys() - details.get("candidate", {}).keys():
        raise ValueError("the candidate lacks a score that the live model has")
    return details
