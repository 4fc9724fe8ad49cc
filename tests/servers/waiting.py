"""Polling, for things that happen in another process."""

import time


def wait_until(condition, timeout=60, *, what=None, ignoring=(), every=0.1):
    """Returns the first true value of `condition()`. The exceptions in `ignoring` count as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := condition():
                return last
        except ignoring as error:
            last = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout}s for {what or condition.__qualname__}; last saw {last!r}")
        time.sleep(every)
