"""Jobs in real processes, started as a user starts them."""

import json
import signal
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest

from tests.retrain.lending import RULE, TRAINED, log, recent_people, write_config
from tests.servers import Exporter, run_command, wait_until
from tests.stores import Store, merged

TOKEN = "canary-token-0123456789"
HANGS = """
import os, pathlib, subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
pathlib.Path("pids.new").write_text(f"{os.getpid()} {child.pid}")
os.rename("pids.new", "pids")
child.wait()
"""


def python(code):
    return [sys.executable, "-c", code]


def model_with_command(code, **retrain):
    return {"min_group_size": 30, "rules": [RULE], "retrain": {"command": python(code), **retrain}}


def retrain(config):
    done = run_command("retrain", "m", "-c", config, "--format", "json")
    return done.returncode, json.loads(done.stdout)


def jobs(config):
    return json.loads(run_command("jobs", "-c", config, "--format", "json").stdout)


def hanging_pids(folder):
    """Waits until the script HANGS is running, and returns the ids of its process and its child."""
    wait_until((folder / "pids").exists)
    return list(map(int, (folder / "pids").read_text().split()))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def post(exporter, body=b"", token=TOKEN, model="m"):
    """Posts to the daemon's retraining route, and returns the status of the answer."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    try:
        response = build_opener(ProxyHandler({})).open(
            Request(f"{exporter.url}/api/models/{model}/retrain", data, headers), timeout=30
        )
    except HTTPError as error:
        response = error
    with response:
        return response.status


@pytest.fixture
def store(sqlite):
    log(sqlite, recent_people())
    return sqlite


def test_an_accepted_model_is_promoted_with_its_card(store):
    promote = python("import os, shutil; shutil.copy(os.environ['FAIRNESS_JOB_FILE'], 'given.json')")
    config = write_config(store, merged(TRAINED, {"retrain": {"promote": promote}}))
    code, job = retrain(config)
    assert (code, job["status"]) == (0, "promoted")
    assert job["live"]["disparate_impact"] < 0.8 <= job["candidate"]["disparate_impact"]
    assert json.loads((store.folder / "given.json").read_text())["artifact"] == job["artifact"]
    assert sorted(path.suffix for path in (store.folder / "models").iterdir()) == [".json", ".skops"]
    assert jobs(config) == [job]


def test_a_rejected_model_exits_1_and_is_not_promoted(store):
    changes = {"promote": python("open('promoted', 'w')"), "max_accuracy_loss": 0}
    done = run_command("retrain", "m", "-c", write_config(store, merged(TRAINED, {"retrain": changes})))
    assert done.returncode == 1
    assert "more than max_accuracy_loss (0)" in done.stdout
    assert not (store.folder / "promoted").exists()
    assert not list((store.folder / "models").iterdir())


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("os.kill(os.getpid(), 9)", "interrupted", "perhaps for lack of memory"),
        ("os._exit(7)", "failed", "crashed with exit status 7, while training"),
        ("bytearray(2**60)", "failed", "out of memory"),
    ],
)
def test_a_trainer_that_dies_ends_the_job_with_a_reason(store, fault, status, reason):
    (store.folder / "ours.py").write_text(f"import os\ndef build():\n    print('chatter')\n    {fault}\n")
    code, job = retrain(write_config(store, merged(TRAINED, {"retrain": {"estimator": "ours:build"}})))
    assert (code, job["status"]) == (2, status)
    assert reason in job["reason"]


def test_a_job_past_its_timeout_is_ended_with_its_children(store):
    code, job = retrain(
        write_config(store, model_with_command(HANGS, timeout="6s", weights={"fixed": {"g": {"b": 2}}}))
    )
    assert (code, job["status"]) == (2, "failed")
    assert "timeout: ended after 6s" in job["reason"]
    wait_until(lambda: all(map(is_gone, hanging_pids(store.folder))), 10)


def test_a_killed_daemon_takes_its_job_along_and_leaves_no_partial_file(store):
    (store.folder / "ours.py").write_text(
        "import os\nfrom sklearn.linear_model import LogisticRegression\n"
        "class Slow(LogisticRegression):\n"
        f"    def fit(self, X, y, sample_weight): os.chdir({str(store.folder)!r}); exec({HANGS!r})\n"
    )
    config = write_config(store, merged(TRAINED, {"retrain": {"estimator": "ours:Slow"}}), listen="${LISTEN}")
    with Exporter("run", "-c", config) as exporter:
        pids = hanging_pids(store.folder)
        exporter.scrape_until(lambda scrape: scrape.value("fairness_retrain_jobs", status="running") == 1)
        assert not any("sklearn" in area.path for area in psutil.Process(exporter.process.pid).memory_maps())
        second = run_command("retrain", "m", "-c", config, env=exporter.env)
        assert (second.returncode, "is still running" in second.stderr) == (2, True)
        assert list((store.folder / "models").iterdir())
        exporter.signal(signal.SIGKILL)
        wait_until(lambda: all(map(is_gone, pids)) and not list((store.folder / "models").iterdir()), 10)


def test_two_daemons_start_one_job_and_a_stopped_one_records_it_as_interrupted(store, postgres):
    shared = {"listen": "${LISTEN}", "state": postgres.create_database()}
    config = write_config(store, model_with_command(HANGS), **shared)
    with Exporter("run", "-c", config) as first, Exporter("run", "-c", config) as second:
        pids = hanging_pids(store.folder)
        second.scrape_until(lambda s: s.value("fairness_breach", group="b") and s.select("fairness_retrain_jobs"))
        second.wait_for_log("job")
        assert (first.stop(), second.stop()) == (0, 0)
    wait_until(lambda: all(map(is_gone, pids)), 10)
    [job] = jobs(write_config(store, model_with_command(HANGS), state=shared["state"]))
    assert (job["status"], job["trigger"]) == ("interrupted", "breach")


def test_the_route_needs_a_token_and_a_firing_alert(store):
    changes = model_with_command("import sys; open('given.json', 'w').write(sys.stdin.read())", trigger="manual")
    with Exporter("run", "-c", write_config(store, changes, listen="${LISTEN}")) as exporter:
        exporter.scrape_until(lambda scrape: scrape.value("fairness_breach", group="b") == 1)
        assert post(exporter) == 404
        (store.folder / "token").write_text(f"{TOKEN}\n")
        write_config(store, changes, listen="${LISTEN}", retrain_token_file="token")
        exporter.signal(signal.SIGHUP)
        exporter.wait_for_log("reloaded")

        def notification(status, model="m"):
            alert = {"status": status, "labels": {"model": model}, "startsAt": "2026-01-01T00:00:00.123456789Z"}
            return {"status": status, "alerts": [alert]}

        assert [post(exporter, token=token) for token in (None, TOKEN[:-1], "é")] == [401] * 3
        assert [post(exporter, body) for body in (b"{", b"[]", {"alerts": [1]}, b"[" * 10_000)] == [400] * 4
        assert post(exporter, b" " * (2**20 + 1)) == 413
        assert post(exporter, model="other") == 404
        idle = (notification("resolved"), notification("firing", "other"), {"state": "ok"})
        assert [post(exporter, body) for body in idle] == [200] * 3
        assert not any(sample.value for sample in exporter.scrape().select("fairness_retrain_jobs"))

        assert post(exporter, notification("firing")) == 202
        exporter.scrape_until(lambda scrape: scrape.value("fairness_retrain_jobs", status="handed_off") == 1)
        assert (post(exporter, notification("firing")), post(exporter)) == (200, 409)
        assert TOKEN not in exporter.log
    [breach] = json.loads((store.folder / "given.json").read_text())["breaches"]
    assert (breach["metric"], breach["group"], breach["limit"]) == ("disparate_impact", "b", 0.8)


def test_secrets_reach_no_log_record_card_or_argument_list(request, postgres, tmp_path):
    store = Store.on("postgres", request, tmp_path)
    log(store, recent_people())
    tattler = """
import json, psutil, sys
print(open("fairness.yaml").read())
json.dump([process.cmdline() for process in psutil.Process().parents()[:3]], open("arguments.json", "w"))
sys.exit(1)
"""
    document = store.document(merged(TRAINED, {"retrain": {"promote": python(tattler)}}), retrain_token=TOKEN)
    hook = {"url": "http://127.0.0.1/hooks/canary-path", "headers": {"Authorization": "Bearer canary-header"}}
    document["models"]["other"] = document["models"]["m"] | {"retrain": {"webhook": hook}}
    (tmp_path / "fairness.yaml").write_text(json.dumps(document, indent=None))
    done = run_command("retrain", "m", "--format", "json", cwd=tmp_path)
    job = json.loads(done.stdout)
    assert (job["status"], "promote: ended with exit status 1" in job["reason"]) == ("failed", True)
    assert done.stderr.count("***") >= 4
    files = [tmp_path / "arguments.json", tmp_path / "fairness-state.db", *Path(job["artifact"]).parent.iterdir()]
    written = done.stdout + done.stderr + "".join(path.read_text(errors="replace") for path in files)
    assert "canary" not in written
    assert postgres.password not in written
