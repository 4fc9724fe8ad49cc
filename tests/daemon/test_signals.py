"""Signals that arrive while a command is still starting."""

import json
import signal
import sys

import pytest

from tests.daemon.lender import fill, is_up, write_config
from tests.servers import Exporter, run_command, wait_until

# Python runs this before the command. It signals the process at a fixed point of its start, whatever the load.
_SITECUSTOMIZE = """
import os, sys

def signal_once(event, arguments):
    if event in ("import", "open") and str(arguments[0]).endswith({moment!r}) and os.environ.pop("SIGNAL", None):
        os.kill(os.getpid(), {number})

sys.addaudithook(signal_once)
"""
# The signal comes as the first library is imported, as the daemon's code is, and as the config is read.
MOMENTS = ["typer", "exporter.daemon.service", "fairness.yaml"]


def signalled(folder, number, moment):
    """Returns the environment in which a command gets a signal when it imports or opens `moment`."""
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(moment=moment, number=int(number)))
    return {"PYTHONPATH": str(folder / "site"), "SIGNAL": "1"}


@pytest.mark.parametrize("moment", MOMENTS)
def test_an_early_hangup_is_applied_once_the_daemon_serves(sqlite, moment):
    fill(sqlite)
    with Exporter("run", "-c", write_config(sqlite), env=signalled(sqlite.folder, signal.SIGHUP, moment)) as daemon:
        daemon.wait_for_log("reloaded")
        daemon.scrape_until(is_up)
        assert daemon.stop() == 0


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_an_early_stop_is_clean(sqlite, number, moment):
    env = signalled(sqlite.folder, number, moment) | {"LISTEN": "127.0.0.1:0"}
    done = run_command("run", "-c", write_config(sqlite), env=env, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_an_early_hangup_does_not_hide_a_bad_config(tmp_path):
    done = run_command("run", "-c", tmp_path / "absent.yaml", env=signalled(tmp_path, signal.SIGHUP, "typer"))
    assert (done.returncode, done.stderr[:6]) == (2, "error:")


@pytest.mark.parametrize("command", [["run", "--once"], ["audit"], ["demo"]], ids=" ".join)
def test_other_commands_end_on_a_hangup(tmp_path, command):
    usual = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may be running under nohup
    try:
        done = run_command(*command, env=signalled(tmp_path, signal.SIGHUP, "typer"), cwd=tmp_path, timeout=60)
    finally:
        signal.signal(signal.SIGHUP, usual)
    assert done.returncode == -signal.SIGHUP


_REPORT_SIGNALS = """
import json, pathlib, signal, sys
ignored = [n for n in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) is signal.SIG_IGN]
pathlib.Path(sys.argv[1]).write_text(json.dumps([ignored, list(signal.pthread_sigmask(signal.SIG_BLOCK, []))]))
"""


def test_a_job_inherits_no_ignored_or_blocked_signal(sqlite, start):
    fill(sqlite)
    report = sqlite.folder / "signals.json"
    command = [sys.executable, "-c", _REPORT_SIGNALS, str(report)]
    start(sqlite, {"rules": [{"metric": "disparate_impact", "min": 0.8}], "retrain": {"command": command}})
    assert json.loads(wait_until(lambda: report.exists() and report.read_text(), 60, what="the job")) == [[], []]
