"""The command line's entry point. It imports next to nothing, so that it can see to signals before anything slow."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext


def main() -> None:
    daemon = sys.argv[1:2] == ["run"] and "--once" not in sys.argv
    with _starting_daemon() if daemon else nullcontext():
        from exporter.cli.commands import run_command_line

        run_command_line()


@contextmanager
def _starting_daemon() -> Iterator[None]:
    """Make signals safe until the daemon installs its own handlers.

    SIGHUP is held back until the daemon can apply it. SIGTERM and SIGINT end the process at once: nothing has been
    written yet, and an exception raised in the middle of an import may be swallowed or printed.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    handlers = {number: signal.getsignal(number) for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT)}
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # discards one that is held back, as after a bad config
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
