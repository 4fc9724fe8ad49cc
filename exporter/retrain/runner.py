"""Sees a stored job through, from queued to its end, with a heartbeat that tells replicas that it lives.

Runs one job in a process of its own, and tells how it ended.

Keeps the config's secrets out of whatever a job says, which may quote a user's program.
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

from exporter.config.schema import Config
from exporter.core.durations import format_duration
from exporter.core.errors import ConfigError, StateError, masked
from exporter.retrain.request import JobRequest, JobResult
from exporter.source.urls import parse_url, secrets_of
from exporter.state.database import StateDatabase
from exporter.state.jobs import LEASE, Job, JobStatus, save_job

log = logging.getLogger(__name__)

_BEAT = LEASE / 10
_MAX_RUNNING = 2  # of different models, in one daemon


_POLL = 0.1
_TAIL_BYTES, _TAIL_LINES = 64 * 1024, 20
_MAX_REASON = 2000

_SHORTEST_PART = 8  # of a URL or header; shorter ones are words such as "api" and "Bearer"


class JobRunner:
    def __init__(
        self, state: StateDatabase, clock: Callable[[], float] = time.time, stopping: threading.Event | None = None
    ) -> None:
        self._state, self._clock = state, clock
        self._slots = threading.Semaphore(_MAX_RUNNING)
        self._stopping = stopping or threading.Event()

    def stop(self) -> None:
        """Interrupt every job."""
        self._stopping.set()

    def run(self, request: JobRequest) -> Job:
        """Blocks until the job has ended."""
        job, saved = request.job, time.monotonic()

        def interruption() -> str:
            nonlocal saved
            if time.monotonic() - saved > _BEAT:
                with suppress(StateError):
                    if not save_job(self._state, job, self._clock()):
                        return "its heartbeat was missed"
                    saved = time.monotonic()
            if time.monotonic() - saved > LEASE:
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
            result = run_process(request, interruption)
        except OSError as error:
            result = JobResult(JobStatus.FAILED, f"cannot start a process: {error.strerror}")
        finally:
            self._slots.release()
        return self._finish(job, result)

    def _finish(self, job: Job, result: JobResult) -> Job:
        job = replace(job, **vars(result), finished=self._clock())
        log.info("%s: job %s %s: %s", job.model, job.id, job.status, job.reason)
        deadline = time.monotonic() + LEASE
        while True:
            try:
                save_job(self._state, job, self._clock())
            except StateError as error:
                if time.monotonic() < deadline and not self._stopping.wait(_BEAT):
                    continue
                log.error("%s; the end of job %s is not recorded", error, job.id)
            return job


def run_process(request: JobRequest, interruption: Callable[[], str]) -> JobResult:
    """`interruption` is asked several times a second, and gives a reason to stop."""
    with tempfile.TemporaryFile() as answers, tempfile.TemporaryFile() as output:
        arguments = [sys.executable, "-P", "-m", "exporter.retrain.supervisor", str(request.staging)]
        # The order holds secrets, so it goes down a pipe. Closing that pipe is what ends the job.
        with subprocess.Popen(
            arguments, stdin=subprocess.PIPE, stdout=answers, stderr=output, start_new_session=True
        ) as guard:
            assert guard.stdin is not None
            cut_short = None
            with suppress(BrokenPipeError), guard.stdin:
                pickle.dump(pickle.dumps(request), guard.stdin)
                guard.stdin.flush()
                cut_short = _wait(guard, request, interruption)
        result = _last_answer(answers)
        if result.status is JobStatus.RUNNING:
            status, reason = cut_short or _death(request, guard.returncode)
            result = replace(result, status=status, reason=f"{reason}, while {result.reason}")
        if result.status is JobStatus.FAILED:
            for line in without_config_secrets(_tail(output), request.config).splitlines()[-_TAIL_LINES:]:
                log.info("%s: job %s said: %s", request.job.model, request.job.id, line[:_MAX_REASON])
    return replace(result, reason=" ".join(without_config_secrets(result.reason, request.config).split())[:_MAX_REASON])


def _wait(
    guard: subprocess.Popen[bytes], request: JobRequest, interruption: Callable[[], str]
) -> tuple[JobStatus, str] | None:
    deadline = time.monotonic() + request.retrain.timeout
    while guard.poll() is None:
        if reason := interruption():
            return JobStatus.INTERRUPTED, reason
        if time.monotonic() > deadline:
            return JobStatus.FAILED, f"{request.key}.timeout: ended after {format_duration(request.retrain.timeout)}"
        time.sleep(_POLL)
    return None


def _death(request: JobRequest, code: int) -> tuple[JobStatus, str]:
    if code == 128 + signal.SIGKILL:
        return JobStatus.INTERRUPTED, f"killed, perhaps for lack of memory (see {request.key}.max_rows)"
    if code == 128 + signal.SIGTERM:
        return JobStatus.INTERRUPTED, "stopped by a signal"
    return JobStatus.FAILED, f"crashed with {f'signal {code - 128}' if code > 128 else f'exit status {code}'}"


def _last_answer(answers: IO[bytes]) -> JobResult:
    answers.seek(0)
    lines = [line for line in answers if line.endswith(b"\n")]
    if not lines:
        return JobResult(JobStatus.RUNNING, "starting")
    answer = json.loads(lines[-1])
    return JobResult(**answer | {"status": JobStatus(answer["status"])})


def _tail(output: IO[bytes]) -> str:
    """Whole lines only, since half of a secret would not be recognised."""
    start = output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
    text = output.read().decode(errors="replace")
    return text.partition("\n")[2] if start else text


def _secrets(config: Config) -> Iterator[str]:
    # What cannot be read here cannot have been read by the job either.
    for url, file in [(config.state, None), *((s.url, s.password_file) for s in config.sources.values())]:
        with suppress(ConfigError):
            yield from secrets_of(parse_url("", url.get_secret_value(), config.folder, file))
    with suppress(ConfigError):
        yield config.read_retrain_token() or ""
    for model in config.models.values():
        if webhook := model.retrain and model.retrain.webhook:
            parts = urlsplit(webhook.url.get_secret_value())
            pieces = [*parts.path.split("/"), *(value for _, value in parse_qsl(parts.query))]
            for value in webhook.headers.values():
                pieces += [value.get_secret_value(), *value.get_secret_value().split()]
            yield from (webhook.url.get_secret_value(), unquote(parts.password or ""))
            yield from (piece for piece in pieces if len(piece) >= _SHORTEST_PART)


def without_config_secrets(text: str, config: Config) -> str:
    return masked(text, _secrets(config))
