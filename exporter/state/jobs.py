"""Stored retraining jobs. Times are epoch seconds."""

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

LEASE = 30  # seconds without a heartbeat, after which a job's owner is taken to be dead
_HISTORY = 50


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


ACTIVE = (JobStatus.QUEUED, JobStatus.RUNNING)


class Trigger(StrEnum):
    """What started a job. The values are stored, so they never change."""

    BREACH = "breach"
    COMMAND = "command"  # `retrain MODEL`
    REQUEST = "request"  # a POST
    ALERT = "alert"  # a POST from Alertmanager or Grafana


@dataclass(frozen=True, kw_only=True)
class Job:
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
    def changed(self) -> float:
        """When it reached its present status."""
        return self.finished or self.started or self.created


_stored = tables.jobs.c


def _job(row: tables.Row) -> Job:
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
        details=_details(row["details"]),
    )


def _details(text: str) -> dict[str, Any]:
    details: dict[str, Any] = json.loads(text)
    if details.get("live", {}).keys() - details.get("candidate", {}).keys():
        raise ValueError("the candidate lacks a score that the live model has")
    return details


def _values(job: Job, now: float) -> dict[str, Any]:
    values = {
        "id": job.id,
        "model": job.model,
        "trigger": job.trigger.value,
        "status": job.status.value,
        "reason": printable(job.reason),  # it may quote anything, and PostgreSQL refuses text with a NUL
        "artifact": job.artifact,
        "created": job.created,
        "started": job.started,
        "finished": job.finished,
        "heartbeat": now,
        "details": json.dumps(job.details, allow_nan=False),
    }
    return tables.with_checksum(tables.jobs, values)


def _newest(connection: Connection, model: str | None, limit: int) -> list[Job]:
    query = select(tables.jobs).order_by(_stored.number.desc()).limit(limit)
    return tables.read(connection, query if model is None else query.where(_stored.model == model), _job)


def recent_jobs(state: StateDatabase, model: str | None, limit: int = _HISTORY) -> list[Job]:
    """The newest first. With no model, those of all."""
    with state.transaction() as connection:
        return _newest(connection, model, limit)


def count_jobs(state: StateDatabase, model: str) -> dict[JobStatus, int]:
    query = select(_stored.status, func.count()).where(_stored.model == model).group_by(_stored.status)
    with state.transaction() as connection:
        numbers = dict(connection.execute(query).all())
    return {status: numbers.get(status.value, 0) for status in JobStatus}


def create_job(
    state: StateDatabase, model: str, trigger: Trigger, now: float, hold: Callable[[list[Job]], str]
) -> Job | str:
    """A queued job, or the reason against one. `hold` finds that in the model's jobs, under a lock on them."""
    with state.transaction(lock=f"jobs {model}") as connection:
        jobs = _newest(connection, model, _HISTORY)
        if active := next((job for job in jobs if job.status in ACTIVE), None):
            return f"job {active.id} is still {active.status}"
        if reason := hold(jobs):
            return reason
        # Unique beyond this database, since other systems deduplicate on it.
        stamp = "".join(filter(str.isdigit, format_instant(now)))
        job = Job(id=f"{stamp[:8]}-{stamp[8:]}-{secrets.token_hex(3)}", model=model, trigger=trigger, created=now)
        connection.execute(insert(tables.jobs), _values(job, now))
        return job


def save_job(state: StateDatabase, job: Job, now: float) -> bool:
    """Also the heartbeat. False if the job was given up for dead meanwhile, or its row was lost.

    Its real end is recorded even then, since a promotion that did happen must be known.
    """
    change = update(tables.jobs).where(_stored.id == job.id)
    with state.transaction(lock=f"jobs {job.model}") as connection:
        if job.status in ACTIVE:
            return bool(connection.execute(change.where(_stored.status.in_(ACTIVE)), _values(job, now)).rowcount)
        if not connection.execute(change, _values(job, now)).rowcount:
            connection.execute(insert(tables.jobs), _values(job, now))
        return True


def interrupt_abandoned(state: StateDatabase, now: float) -> None:
    """End the jobs whose heartbeat has stopped."""
    abandoned = select(tables.jobs).where(_stored.status.in_(ACTIVE), _stored.heartbeat < now - LEASE)
    with state.transaction() as connection:
        models = {job.model for job in tables.read(connection, abandoned, _job)}
    for model in models:
        with state.transaction(lock=f"jobs {model}") as connection:
            for found in tables.read(connection, abandoned.where(_stored.model == model), _job):
                reason = "the process that ran it was killed, or lost the state database"
                job = replace(found, status=JobStatus.INTERRUPTED, reason=reason, finished=now)
                connection.execute(update(tables.jobs).where(_stored.id == job.id), _values(job, now))


def first_seen(state: StateDatabase, model: str, subjects: Iterable[AlarmSubject]) -> float:
    """When any replica first confirmed one of these open breaches; infinite if none is stored."""
    episodes = tables.episodes.c
    stored = [alarms.encode_subject(subject) for subject in subjects]
    query = select(tables.episodes).where(
        episodes.model == model, episodes.ended.is_(None), episodes.subject.in_(stored)
    )
    with state.transaction() as connection:
        return min(tables.read(connection, query, lambda row: float(row["started"])), default=float("inf"))
