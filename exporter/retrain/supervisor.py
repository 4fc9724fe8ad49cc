"""The parent of a job's process. When its standard input closes, it kills the job with all its children.

The input closes however the daemon ends, and the killing needs no help from the job, which may be stuck in native
code. The supervisor's arguments are folders to remove afterwards.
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

_POLL = 0.05  # seconds


def main() -> None:
    """Forks the job's process, and exits as a shell reports it: with its exit status, or 128 + its signal."""
    request: bytes = pickle.load(sys.stdin.buffer)
    scratch = tempfile.mkdtemp(prefix="fairness-job-")
    child = os.fork()
    if child == 0:
        _work(request, scratch)
        os._exit(0)  # without waiting for threads that an estimator left running
    code = _watch(child)
    for folder in (scratch, *sys.argv[1:]):
        shutil.rmtree(folder, ignore_errors=True)
    sys.exit(128 - code if code < 0 else code)


def _work(request: bytes, scratch: str) -> None:
    """Runs the pickled job request in the forked child, as a process group that can be killed as one."""
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    with suppress(OSError):  # Linux alone has it
        Path("/proc/self/oom_score_adj").write_text("1000")  # out of memory, the kernel ends the job first
    from exporter.retrain.worker import work

    work(pickle.loads(request))


def _watch(child: int) -> int:
    """Waits until the job ends or standard input closes, and then kills the job's process group.

    Returns the job's exit status, or minus the signal that ended it.
    """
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
    if not ended:
        _, status = os.waitpid(child, 0)
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    main()
