"""Sees a stored job through from queued to its end, in a process of its own.

Meanwhile a heartbeat tells other replicas that the job is alive. What the job says may quote a user's program, so the
config's secrets are masked in it.
"""

import json
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO
from urllib.parse import parse_qsl, unquote, urlsplit

from exporter.config.retrain import Webhook
from exporter.config.schema import Config
from exporter.core.durations import format_duration
from exporter.core.errors import ConfigError, StateError, masked
from exporter.retrain.request import JobRequest, JobResult
from exporter.source.urls import parse_url, secrets_of
from exporter.state.database import StateDatabase
from exporter.state.jobs import LEASE_SECONDS, Job, JobStatus, save_job

log = logging.getLogger(__name__)

_HEARTBEAT = LEASE_SECONDS / 10  # seconds
_POLL = 0.1  # seconds
_MAX_RUNNING = 2  # jobs of different models, in one daemon
_TAIL_BYTES, _TAIL_LINES = 64 * 1024, 20  # how much of a failed job's output is read, and how much is logged
_MAX_REASON = 2000  # characters
_SHORTEST_SECRET = 8  # characters in a part of a URL or header; shorter parts are words such as "api" and "Bearer"


class JobRunner:
    """A job runner runs jobs, a few at a time, and records their progress in the state database."""

    def __init__(
        self, state: StateDatabase, clock: Callable[[], float] = time.time, stopping: threading.Event | None = None
    ) -> None:
        self._state, self._clock = state, clock
        self._slots = threading.Semaphore(_MAX_RUNNING)
        self._stopping = stopping or threading.Event()

    def stop(self) -> None:
        """Interrupts every job."""
        self._stopping.set()

    def run(self, request: JobRequest) -> Job:
        """Runs the job once a slot is free, and returns it when it has ended."""
        job = request.job
        last_heartbeat = time.monotonic()

        def interruption() -> str:
            """Sends a heartbeat if one is due, and returns a reason to interrupt the job, or "" if there is none."""
            nonlocal last_heartbeat
            if time.monotonic() - last_heartbeat > _HEARTBEAT:
                with suppress(StateError):
                    if not save_job(self._state, job, self._clock()):
                        return "its heartbeat was missed"
                    last_heartbeat = time.monotonic()
            if time.monotonic() - last_heartbeat > LEASE_SECONDS:
                return "the state database was lost"  # another replica may start a job now
            return "fairness-exporter was stopped" if self._stopping.is_set() else ""

        while not self._slots.acquire(timeout=0.1):
            if reason := interruption():
                return self._finish(job, JobResult(JobStatus.INTERRUPTED, f"{reason}, while queued"))
        try:
            job = replace(job, status=JobStatus.RUNNING, started=self._clock())
            with suppress(StateError):  # the next heartbeat tries again
                save_job(self._state, job, self._clock())
            log.info("%s: job %s started (%s)", job.model, job.id, job.trigger)
            result = _run_process(request, interruption)
        except OSError as error:
            result = JobResult(JobStatus.FAILED, f"cannot start a process: {error.strerror}")
        finally:
            self._slots.release()
        return self._finish(job, result)

    def _finish(self, job: Job, result: JobResult) -> Job:
        """Returns the job with its result, and records it. While the database fails, it retries for one lease."""
        job = replace(job, **vars(result), finished=self._clock())
        log.info("%s: job %s %s: %s", job.model, job.id, job.status, job.reason)
        deadline = time.monotonic() + LEASE_SECONDS
        while True:
            try:
                save_job(self._state, job, self._clock())
            except StateError as error:
                if time.monotonic() < deadline and not self._stopping.wait(_HEARTBEAT):
                    continue
                log.error("%s; the end of job %s is not recorded", error, job.id)
            return job


def _run_process(request: JobRequest, interruption: Callable[[], str]) -> JobResult:
    """Runs the job under a supervisor, and returns its result with the secrets masked.

    `interruption` is called several times a second, and returns a reason to stop if there is one.
    """
    with tempfile.TemporaryFile() as answers, tempfile.TemporaryFile() as output:
        arguments = [sys.executable, "-P", "-m", "exporter.retrain.supervisor", str(request.staging)]
        # The request holds secrets, so it goes down a pipe. Closing that pipe is what ends the job.
        with subprocess.Popen(
            arguments, stdin=subprocess.PIPE, stdout=answers, stderr=output, start_new_session=True
        ) as supervisor:
            assert supervisor.stdin is not None
            cut_short = None
            with suppress(BrokenPipeError), supervisor.stdin:
                pickle.dump(pickle.dumps(request), supervisor.stdin)
                supervisor.stdin.flush()
                cut_short = _wait(supervisor, request, interruption)
        result = _last_answer(answers)
        if result.status is JobStatus.RUNNING:
            status, reason = cut_short or _cause_of_death(request, supervisor.returncode)
            result = replace(result, status=status, reason=f"{reason}, while {result.reason}")
        if result.status is JobStatus.FAILED:
            for line in _without_secrets(_tail(output), request.config).splitlines()[-_TAIL_LINES:]:
                log.info("%s: job %s said: %s", request.job.model, request.job.id, line[:_MAX_REASON])
    one_line = " ".join(_without_secrets(result.reason, request.config).split())
    return replace(result, reason=one_line[:_MAX_REASON])


def _wait(
    supervisor: subprocess.Popen[bytes], request: JobRequest, interruption: Callable[[], str]
) -> tuple[JobStatus, str] | None:
    """Waits for the supervisor to exit. If the job has to be cut short, returns its status and the reason."""
    deadline = time.monotonic() + request.retrain.timeout
    while supervisor.poll() is None:
        if reason := interruption():
            return JobStatus.INTERRUPTED, reason
        if time.monotonic() > deadline:
            return JobStatus.FAILED, f"{request.key}.timeout: ended after {format_duration(request.retrain.timeout)}"
        time.sleep(_POLL)
    return None


def _cause_of_death(request: JobRequest, code: int) -> tuple[JobStatus, str]:
    """Returns the status and the reason of a job that died without a result, from the supervisor's exit status."""
    if code == 128 + signal.SIGKILL:
        return JobStatus.INTERRUPTED, f"killed, perhaps for lack of memory (see {request.key}.max_rows)"
    if code == 128 + signal.SIGTERM:
        return JobStatus.INTERRUPTED, "stopped by a signal"
    if code > 128:
        return JobStatus.FAILED, f"crashed with signal {code - 128}"
    return JobStatus.FAILED, f"crashed with exit status {code}"


def _last_answer(answers: IO[bytes]) -> JobResult:
    """Returns the last result that the job's process wrote in full."""
    answers.seek(0)
    lines = [line for line in answers if line.endswith(b"\n")]
    if not lines:
        return JobResult(JobStatus.RUNNING, "starting")
    answer = json.loads(lines[-1])
    return JobResult(**answer | {"status": JobStatus(answer["status"])})


def _tail(output: IO[bytes]) -> str:
    """Returns the end of the job's output, from the start of a line, since half of a secret would go unmasked."""
    size = output.seek(0, os.SEEK_END)
    start = output.seek(max(0, size - _TAIL_BYTES))
    text = output.read().decode(errors="replace")
    return text.partition("\n")[2] if start else text


def _without_secrets(text: str, config: Config) -> str:
    return masked(text, _secrets(config))


def _secrets(config: Config) -> Iterator[str]:
    """Yields the secrets of the config's databases, its retraining token and its webhooks."""
    databases = [(config.state, None), *((source.url, source.password_file) for source in config.sources.values())]
    # What cannot be read here cannot have been read by the job either.
    for url, password_file in databases:
        with suppress(ConfigError):
            yield from secrets_of(parse_url("", url.get_secret_value(), config.folder, password_file))
    with suppress(ConfigError):
        yield config.read_retrain_token() or ""
    for model in config.models.values():
        if model.retrain and model.retrain.webhook:
            yield from _webhook_secrets(model.retrain.webhook)


def _webhook_secrets(webhook: Webhook) -> Iterator[str]:
    """Yields the URL, its password, and each part of its path, query and headers that is long enough to be a key."""
    url = webhook.url.get_secret_value()
    parts = urlsplit(url)
    yield url
    yield unquote(parts.password or "")
    pieces = [*parts.path.split("/"), *(value for _, value in parse_qsl(parts.query))]
    for header in webhook.headers.values():
        pieces += [header.get_secret_value(), *header.get_secret_value().split()]
    yield from (piece for piece in pieces if len(piece) >= _SHORTEST_SECRET)
