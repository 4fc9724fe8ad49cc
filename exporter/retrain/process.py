"""Runs one job in a process of its own, and tells how it ended."""

import json
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import IO

from exporter.durations import format_duration
from exporter.retrain.order import Order, Outcome
from exporter.retrain.secrecy import hidden
from exporter.state.jobs import Status

log = logging.getLogger(__name__)

_POLL = 0.1
_TAIL_BYTES, _TAIL_LINES = 64 * 1024, 20
_MAX_REASON = 2000


def run_process(order: Order, interruption: Callable[[], str]) -> Outcome:
    """`interruption` is asked several times a second, and gives a reason to stop."""
    with tempfile.TemporaryFile() as answers, tempfile.TemporaryFile() as output:
        arguments = [sys.executable, "-P", "-m", "exporter.retrain.guard", str(order.staging)]
        # The order holds secrets, so it goes down a pipe. Closing that pipe is what ends the job.
        with subprocess.Popen(
            arguments, stdin=subprocess.PIPE, stdout=answers, stderr=output, start_new_session=True
        ) as guard:
            assert guard.stdin is not None
            cut_short = None
            with suppress(BrokenPipeError), guard.stdin:
                pickle.dump(pickle.dumps(order), guard.stdin)
                guard.stdin.flush()
                cut_short = _wait(guard, order, interruption)
        outcome = _last_answer(answers)
        if outcome.status is Status.RUNNING:
            status, reason = cut_short or _death(order, guard.returncode)
            outcome = replace(outcome, status=status, reason=f"{reason}, while {outcome.reason}")
        if outcome.status is Status.FAILED:
            for line in hidden(_tail(output), order.config).splitlines()[-_TAIL_LINES:]:
                log.info("%s: job %s said: %s", order.job.model, order.job.id, line[:_MAX_REASON])
    return replace(outcome, reason=" ".join(hidden(outcome.reason, order.config).split())[:_MAX_REASON])


def _wait(guard: subprocess.Popen[bytes], order: Order, interruption: Callable[[], str]) -> tuple[Status, str] | None:
    deadline = time.monotonic() + order.retrain.timeout
    while guard.poll() is None:
        if reason := interruption():
            return Status.INTERRUPTED, reason
        if time.monotonic() > deadline:
            return Status.FAILED, f"{order.key}.timeout: ended after {format_duration(order.retrain.timeout)}"
        time.sleep(_POLL)
    return None


def _death(order: Order, code: int) -> tuple[Status, str]:
    if code == 128 + signal.SIGKILL:
        return Status.INTERRUPTED, f"killed, perhaps for lack of memory (see {order.key}.max_rows)"
    if code == 128 + signal.SIGTERM:
        return Status.INTERRUPTED, "stopped by a signal"
    return Status.FAILED, f"crashed with {f'signal {code - 128}' if code > 128 else f'exit status {code}'}"


def _last_answer(answers: IO[bytes]) -> Outcome:
    answers.seek(0)
    lines = [line for line in answers if line.endswith(b"\n")]
    if not lines:
        return Outcome(Status.RUNNING, "starting")
    answer = json.loads(lines[-1])
    return Outcome(**answer | {"status": Status(answer["status"])})


def _tail(output: IO[bytes]) -> str:
    """Whole lines only, since half of a secret would not be recognised."""
    start = output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
    text = output.read().decode(errors="replace")
    return text.partition("\n")[2] if start else text
