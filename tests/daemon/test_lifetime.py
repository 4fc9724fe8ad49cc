"""The running daemon, seen from outside."""

import gzip
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from tests.daemon.lender import LIVE, fill, impact, is_down, is_up, write_config
from tests.servers import Prometheus, Scrape, find_program, run_command, wait_until
from tests.stores import at, merged


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_prometheus_reads_new_rows_and_late_outcomes(store, start):
    fill(store)
    daemon = start(store)
    with Prometheus([daemon.address]) as prometheus:

        def wait_for(expression, value):
            def reads():
                return [float(result["value"][1]) for result in prometheus.query(expression)] == [pytest.approx(value)]

            wait_until(reads, 60, what=f"{expression} = {value}")

        wait_for('fairness_disparate_impact{group="b"}', 0.5)
        wait_for('fairness_breach{group="b",metric="disparate_impact"}', 1)
        assert prometheus.query("fairness_accuracy") == []
        store.insert("predictions", [(1000 + i, at(time.time() - 1), "b", 1) for i in range(500)])
        wait_for('fairness_disparate_impact{group="b"}', 0.7 / 0.8)
        store.insert("outcomes", [(i, int(i // 2 % 10 < 7), at(time.time())) for i in range(1500)])
        wait_for('fairness_accuracy{group="a"}', 0.9)
        store.execute("DELETE FROM predictions WHERE g = 'b'")
        wait_for('absent({group="b",__name__!="fairness_breach"})', 1)


def test_promtool_finds_nothing_wrong_and_names_stay_text(sqlite):
    fill(sqlite)
    names = ['say "hi"\\', "two\nlines", "{}=,#", "日本"]
    sqlite.insert("predictions", [(2000 + i, at(time.time() - 60), name, 1) for i, name in enumerate(names)])
    model = {
        "predictions": {"score": "pred", "decision": "pred", "version": "g"},
        "control": "pred",
        "features": ["id"],
    }
    done = run_command("run", "--once", "-c", write_config(sqlite, model), env={"LISTEN": "1"})
    assert done.returncode == 0, done.stderr
    lint = subprocess.run(
        [find_program("promtool"), "check", "metrics"], input=done.stdout, capture_output=True, text=True
    )
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")
    scrape = Scrape(done.stdout)
    assert {sample.labels["group"] for sample in scrape.select("fairness_predictions")} == {"a", "b", *names}
    series = [(sample.name, *sorted(sample.labels.items())) for sample in scrape.samples]
    assert len(series) == len(set(series))
    assert not (sqlite.folder / "fairness-state.db").exists()


def test_the_endpoints_answer_and_the_shutdown_is_clean(sqlite, start):
    fill(sqlite)
    daemon = start(sqlite)
    daemon.scrape_until(is_up)
    assert daemon.get("/-/healthy") == daemon.get("/-/ready") == "OK\n"
    with urlopen(Request(daemon.url + "/metrics", headers={"Accept-Encoding": "gzip"})) as response:
        assert impact(Scrape(gzip.decompress(response.read()).decode())) == 0.5
    with pytest.raises(HTTPError, match="404") as refused:
        daemon.get("/metric")
    refused.value.close()
    assert daemon.stop() == 0
    assert "Traceback" not in daemon.log


def test_sighup_reloads_and_a_bad_config_leaves_the_old_one_running(sqlite, start):
    fill(sqlite)
    daemon = start(sqlite)
    daemon.scrape_until(is_up)
    write_config(sqlite, {"windws": ["2d"]})
    daemon.signal(signal.SIGHUP)
    scrape = daemon.scrape_until(lambda s: s.value("fairness_config_last_reload_successful") == 0)
    assert impact(scrape) == 0.5
    assert 'models.m.windws: unknown key; did you mean "windows"?' in daemon.log
    renamed = sqlite.document(merged(LIVE, {"attributes": {"g": {"reference": "b"}}}))["models"]["m"]
    write_config(sqlite, models={"m": None, "n": renamed})
    daemon.signal(signal.SIGHUP)
    scrape = daemon.scrape_until(lambda s: impact(s, "n") == 1)
    assert 'model="m"' not in scrape.text


def test_one_broken_model_does_not_disturb_the_others(sqlite, start):
    fill(sqlite)
    broken = sqlite.document(merged(LIVE, {"predictions": {"time": "tss"}}))["models"]["m"]
    daemon = start(sqlite, models={"broken": broken})
    scrape = daemon.scrape_until(lambda s: is_up(s) and s.value("fairness_up", model="broken") == 0)
    assert (impact(scrape), impact(scrape, "broken")) == (0.5, None)
    done = run_command("run", "--once", "-c", sqlite.folder / "fairness.yaml", env={"LISTEN": "1"})
    assert (done.returncode, impact(Scrape(done.stdout))) == (2, 0.5)
    assert 'models.broken.predictions.time: no column "tss" in predictions; did you mean "ts"?' in done.stderr


def test_once_exits_2_for_a_withheld_attribute_and_prints_the_rest(sqlite):
    fill(sqlite)
    done = run_command("run", "--once", "-c", write_config(sqlite, {"attributes": {"id": {}}}), env={"LISTEN": "1"})
    assert (done.returncode, impact(Scrape(done.stdout))) == (2, 0.5)
    assert "models.m.attributes.id: has more than 100 groups" in done.stderr


def test_a_schedule_sends_no_query_between_runs_or_on_a_restart(sqlite, start):
    fill(sqlite)
    far = f"0 0 1 {(time.gmtime().tm_mon + 5) % 12 + 1} *"
    daemon = start(sqlite, {"schedule": far}, models={"often": sqlite.document(LIVE)["models"]["m"]})
    daemon.scrape_until(is_up)
    sqlite.execute("UPDATE predictions SET pred = 1")
    for _ in range(2):
        scrape = daemon.scrape_until(lambda s: impact(s, "often") == 1)
        assert (impact(scrape), is_up(scrape)) == (0.5, True)
        daemon.restart()


def test_a_restart_serves_stored_counts_and_breaches_while_the_source_is_gone(sqlite, start):
    fill(sqlite)
    daemon = start(sqlite, interval="1m")
    daemon.scrape_until(is_up)
    daemon.signal(signal.SIGKILL)
    daemon.stop()
    (sqlite.folder / "log.sqlite").unlink()
    scrape = daemon.start().scrape_until(is_down)
    assert (impact(scrape), scrape.value("fairness_breach", metric="disparate_impact", group="b")) == (0.5, 1)
    assert not (sqlite.folder / "log.sqlite").exists()


def test_a_state_from_a_newer_version_is_refused(sqlite, start):
    fill(sqlite)
    start(sqlite).stop()
    with closing(sqlite3.connect(sqlite.folder / "fairness-state.db")) as state, state:
        state.execute("UPDATE fairness_schema SET version_num = '9999'")
    done = run_command("run", "-c", sqlite.folder / "fairness.yaml", env={"LISTEN": "127.0.0.1:0"})
    assert done.returncode == 2
    assert "written by a newer version" in done.stderr
