"""Sees a stored job through, from queued to its end, with a heartbeat that tells replicas that it lives."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from exporter.errors import StateError
from exporter.retrain.order import Order, Outcome
from exporter.retrain.process import run_process
from exporter.state.database import State
from exporter.state.jobs import LEASE, Job, Status, save_job

log = logging.getLogger(__name__)

_BEAT = LEASE / 10
_MAX_RUNNING = 2  # of different models, in one daemon


class Runner:
    def __init__(self, state: State, clock: Callable[[], float] = time.time) -> None:
        self._state, self._clock = state, clock
        self._slots = threading.Semaphore(_MAX_RUNNING)
        self._stopping = threading.Event()

    def stop(self) -> None:
        """Interrupt every job."""
        self._stopping.set()

    def run(self, order: Order) -> Job:
        """Blocks until the job has ended."""
        job, saved = order.job, time.monotonic()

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
                return self._finish(job, Outcome(Status.INTERRUPTED, f"{reason}, while queued"))
        try:
            job = replace(job, status=Status.RUNNING, started=self._clock())
            with suppress(StateError):  # the next heartbeat tries again
                save_job(self._state, job, self._clock())
            log.info("%s: job %s started (%s)", job.model, job.id, job.trigger)
            outcome = run_process(order, interruption)
        except OSError as error:
            outcome = Outcome(Status.FAILED, f"cannot start a process: {error.strerror}")
        finally:
            self._slots.release()
        return self._finish(job, outcome)

    def _finish(self, job: Job, outcome: Outcome) -> Job:
        job = replace(job, **vars(outcome), finished=self._clock())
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
