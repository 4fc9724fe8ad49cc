"""What is stored can be read back whole, after a restart or a kill and among replicas."""

import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from exporter.core.errors import StateError
from exporter.state import tables
from exporter.state.alarms import recent_episodes
from exporter.state.counts import encode, load_count_cache
from exporter.state.database import StateDatabase
from exporter.state.jobs import JobStatus, Trigger, create_job, recent_jobs, save_job
from tests.servers.waiting import wait_until
from tests.stores import DAY, HOUR, NOW, at

on_both_engines = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def state(store):
    state = StateDatabase(store.url, store.folder)
    yield state
    state.close()


def fill(store):
    rows = [(i, at(NOW - 2 * HOUR - 60 * i), "ab"[i % 2], int(i // 2 % 10 < (8, 4)[i % 2]), 1) for i in range(1000)]
    store.create("predictions", {"id": "int", "ts": "time", "g": "text", "pred": "int", "label": "int"}, rows)


@on_both_engines
def test_the_migrations_make_the_tables_that_the_code_expects(store, state):
    with state.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.REVISION


_MIGRATING_ON_CUE = """
import pathlib, sys
import alembic.command
from exporter.state.database import StateDatabase

print(flush=True)
sys.stdin.read()
StateDatabase(sys.argv[1], pathlib.Path()).migrate()
"""


@on_both_engines
def test_daemons_that_start_at_once_migrate_once(store):
    command = [sys.executable, "-c", _MIGRATING_ON_CUE, store.url]
    daemons = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for daemon in daemons:
        daemon.stdout.readline()
    with ThreadPoolExecutor() as pool:
        list(pool.map(subprocess.Popen.communicate, daemons))
    assert [daemon.returncode for daemon in daemons] == [0, 0, 0]


@on_both_engines
def test_a_restart_serves_what_was_stored(store, state):
    fill(store)
    model = {"predictions": {"score": "pred", "decision": "pred"}, "split_by": "label"}
    before = store.watch(model, state=state).refresh()
    after = store.watch(model, NOW + 60, state).scrape()
    for name in ("fairness_disparate_impact_bound", "fairness_mean_score", "fairness_override_rate", "fairness_breach"):
        assert after.select(name) == before.select(name) != []


@on_both_engines
def test_stored_counts_are_not_served_once_stale_or_after_their_meaning_changes(store, state):
    fill(store)
    store.watch(state=state).refresh()
    late = store.watch(now=NOW + DAY, state=state).scrape()
    assert (late.select("fairness_predictions"), late.value("fairness_breach", metric="disparate_impact")) == ([], 1)
    assert store.watch({"windows": ["60d"]}, state=state).scrape().select("fairness_predictions") == []
    assert store.watch({"min_group_size": 2}, state=state).scrape().select("fairness_predictions") != []
    changed = store.watch({"attributes": {"g": {"map": {"b": "z"}}}}, state=state)
    assert changed.scrape().select("fairness_predictions") == []
    changed.refresh()
    episodes = [e for e in recent_episodes(state, "m") if e.subject.metric == "disparate_impact"]
    assert sorted(episode.end_reason for episode in episodes) == ["", "the model's columns or groups changed"]


@on_both_engines
def test_replicas_record_one_episode_for_one_breach(store, state):
    fill(store)
    replicas = [store.watch(now=NOW + lag, state=state) for lag in (0, 7)]
    for replica in replicas * 2:
        replica.refresh(HOUR)
    assert [e.subject.metric for e in recent_episodes(state, "m")].count("disparate_impact") == 1


@on_both_engines
def test_damaged_counts_are_counted_again(store, state):
    fill(store)
    store.watch(state=state).refresh()
    with state.transaction(lock="test") as connection:
        connection.execute(text("UPDATE fairness_counts SET ledger = substr(ledger, 1, 900)"))
    assert store.watch(state=state).refresh().value("fairness_disparate_impact", window="30d", group="b") == 0.5


_SAVING_FOR_EVER = """
import itertools, pathlib, sys
import numpy as np
from exporter.core.counts import Counts
from exporter.refresh.cache import CountCache
from exporter.state.counts import save_count_cache
from exporter.state.database import StateDatabase

state = StateDatabase(sys.argv[1], pathlib.Path())
for number in itertools.count(1):
    cache = CountCache(Counts(1), recounted_at=np.full(500_000, float(number)), refreshed=number)
    save_count_cache(state, "m", "f", cache)
    print(flush=True)
"""


@on_both_engines
def test_a_kill_during_a_save_leaves_counts_and_freshness_together(store, state):
    for delay in (0.003, 0.011, 0.019):
        with subprocess.Popen([sys.executable, "-c", _SAVING_FOR_EVER, store.url], stdout=subprocess.PIPE) as saver:
            saver.stdout.readline()
            time.sleep(delay)
            saver.kill()
        count_cache = load_count_cache(state, "m", "f")
        assert set(count_cache.recounted_at) == {count_cache.refreshed}
        assert len(encode(count_cache)) > 4_000_000


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_replicas_create_one_job_whatever_the_default_isolation(store, state):
    name = store.url.rpartition("/")[2]
    store.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")
    waiting = text("SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
    with ThreadPoolExecutor() as pool, state.transaction(lock="jobs m") as connection:
        for _ in range(2):
            pool.submit(create_job, state, "m", Trigger.BREACH, NOW, lambda _: "")
        wait_until(lambda: connection.scalar(waiting) == 2, 10, what="both replicas")
    assert len(recent_jobs(state, "m")) == 1


@on_both_engines
def test_a_job_ends_whatever_its_reason_quotes(store, state):
    job = create_job(state, "m", Trigger.COMMAND, NOW, lambda _: "")
    save_job(state, replace(job, status=JobStatus.FAILED, reason="a\0b"), NOW)
    assert [(job.status, job.reason) for job in recent_jobs(state, "m")] == [(JobStatus.FAILED, "a\\x00b")]


def test_a_server_that_never_answers_holds_up_one_caller_only(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        state = StateDatabase(f"postgresql://u@127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=2", tmp_path)
        for _ in range(3):
            with pytest.raises(StateError, match="timeout"):
                recent_jobs(state, "m")
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_reordering_keys_or_raising_a_cap_ends_no_breach(sqlite):
    fill(sqlite)
    state = StateDatabase("sqlite:///state.db", sqlite.folder)
    attributes = {"g": {}, "h": {"column": "g", "map": {"a": "x", "b": "y"}}}
    first = sqlite.watch({"attributes": attributes}, state=state)
    first.refresh()
    reordered = {"h": {"map": {"b": "y", "a": "x"}, "column": "g"}, "g": {}}
    second = sqlite.watch({"attributes": reordered, "max_groups": 200}, NOW + 60, state)
    assert second.monitor.alarms.open == first.monitor.alarms.open != ()
    remapped = sqlite.watch({"attributes": {"h": {"column": "g", "map": {"a": "y", "b": "x"}}}}, NOW + 60, state)
    remapped.refresh()
    ended = {episode.subject for episode in remapped.monitor.alarms.ended}
    assert ended == {e.subject for e in first.monitor.alarms.open if e.subject.scope.attribute == "h"} != set()
