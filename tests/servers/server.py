"""What the servers share: a folder, a port, a process and its log."""

import contextlib
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.servers.waiting import wait_until

HOST = "127.0.0.1"


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


class Server:
    """`stop` and `start` keep the port and the data. Leaving the `with` block removes the folder."""

    refuses_root = False
    stop_signal = signal.SIGTERM
    not_ready = (OSError,)
    start_timeout = 120

    def __init__(self, port=None):
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self.folder = None
        self.process = None

    def prepare(self):
        """Fills the new folder, before the first start."""

    def arguments(self):
        raise NotImplementedError

    def process_options(self):
        """More keywords for `subprocess.Popen`."""
        return {"cwd": self.folder}

    def ready(self):
        raise NotImplementedError

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def start(self):
        self.launch()
        return self.wait_until_ready()

    def launch(self):
        if self.folder is None:
            self.folder = Path(tempfile.mkdtemp(prefix=f"{type(self).__name__.lower()}-"))
            if account := self._account():
                os.chown(self.folder, account["user"], account["group"])
            self.prepare()
        self.process = self._spawn(self.arguments())

    def wait_until_ready(self):
        def alive_and_ready():
            if self.process.poll() is not None:
                raise RuntimeError(f"{type(self).__name__} exited with {self.process.returncode}")
            return self.ready()

        try:
            wait_until(alive_and_ready, self.start_timeout, what=type(self).__name__, ignoring=self.not_ready)
        except (RuntimeError, TimeoutError) as error:
            error.add_note(self.log[-4000:])
            raise
        return self

    def run_to_end(self, *arguments):
        """Runs a set-up program as the server's user."""
        if self._spawn(arguments).wait():
            raise RuntimeError(f"{arguments[0]} failed:\n{self.log}")

    def stop(self):
        """Returns the exit status, or None if the server was not started."""
        if self.process is None:
            return None
        process, self.process = self.process, None
        process.send_signal(self.stop_signal)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(30)
        # Whatever is left of its own process group: a hung server, or children that outlived it.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        return process.wait()

    def restart(self):
        self.stop()
        return self.start()

    def close(self):
        self.stop()
        if self.folder is not None:
            shutil.rmtree(self.folder)
            self.folder = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def _account(self):
        if not (self.refuses_root and os.geteuid() == 0):
            return {}
        nobody = pwd.getpwnam("nobody")
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _spawn(self, arguments):
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                [str(argument) for argument in arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._account(),
                **self.process_options(),
            )
