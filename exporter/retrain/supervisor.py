"""The parent of a job's process. When its standard input closes, it kills the job with all its children.

That happens however the daemon ends, and does not need the job, which may be stuck in native code.
Its arguments are folders to remove afterwards.
"""

import os
import pickle
import select
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_POLL = 0.05


def _work(request: bytes, scratch: str) -> None:
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    with suppress(OSError):  # Linux alone has it
        Path("/proc/self/oom_score_adj").write_text("1000")  # out of memory, the kernel ends the job first
    from exporter.retrain.worker import work

    work(pickle.loads(request))


def _watch(child: int) -> int:
    """The job's exit code, or minus the signal that ended it."""
    with suppress(OSError):  # the child does it too, and either may come first
        os.setpgid(child, child)
    # A service manager signals every process at once, and the daemon will close the pipe in its own time.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    ended = status = 0
    while not ended and not select.select([sys.stdin], [], [], _POLL)[0]:
        ended, status = os.waitpid(child, os.WNOHANG)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(status if ended else os.waitpid(child, 0)[1])


def main() -> None:
    request: bytes = pickle.load(sys.stdin.buffer)
    scratch = tempfile.mkdtemp(prefix="fairness-job-")
    if (child := os.fork()) == 0:
        _work(request, scratch)
        os._exit(0)  # without waiting for threads that an estimator left running
    code = _watch(child)
    for folder in (scratch, *sys.argv[1:]):
        shutil.rmtree(folder, ignore_errors=True)
    sys.exit(128 - code if code < 0 else code)


if __name__ == "__main__":
    main()
