"""Damaged state is set aside and rebuilt from the source, and no reader serves it."""

import json
import logging
import random
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import NullPool, create_engine, text

from exporter.core.errors import StateError
from exporter.daemon.http.status_page import PastEventsReader
from exporter.source.urls import parse_url
from exporter.state import alarms, database, tables
from exporter.state.alarms import recent_episodes
from exporter.state.database import NewerStateError, StateDatabase
from exporter.state.jobs import (
    JobStatus,
    Trigger,
    count_jobs,
    create_job,
    interrupt_abandoned_jobs,
    recent_jobs,
    save_job,
)
from tests.release import frozen
from tests.retrain.lending import write_config
from tests.servers import run_command
from tests.state.test_state import fill
from tests.stores import HOUR, NOW

MODEL = {"rules": [{"metric": "disparate_impact", "min": 0.8}], "windows": ["1d"]}
CHECKED = (tables.counts, tables.alarms, tables.episodes, tables.jobs)
VALUES = [(table.name, c.name) for table in CHECKED for c in table.columns if c is not table.autoincrement_column]


class Saved:
    """A state with counts, alarms, an open breach and a job, and a connection that writes behind its back."""

    def __init__(self, store, url):
        self.store, self.url, self.path = store, url, store.folder / "state.db"
        self.engine = create_engine(parse_url("state", url, store.folder), poolclass=NullPool)
        self.state = StateDatabase(url, store.folder)
        fill(store)
        store.watch(MODEL, state=self.state).refresh()
        job = create_job(self.state, "m", Trigger.BREACH, NOW, lambda _: "")
        details = {"live": {"accuracy": 0.5}, "candidate": {"accuracy": 0.75}}
        ended = {"status": JobStatus.ACCEPTED, "reason": "better", "artifact": "m.skops", "finished": NOW + 2}
        self.job = replace(job, started=NOW + 1, details=details, **ended)
        save_job(self.state, self.job, NOW + 2)
        self._rows = {table: self.rows(table.name) for table in CHECKED}

    def rows(self, table):
        with self.engine.connect() as connection:
            return [dict(row) for row in connection.execute(text(f"SELECT * FROM {table}")).mappings()]

    def execute(self, sql, **values):
        with self.engine.begin() as connection:
            connection.execute(text(sql), values)

    def reset(self):
        with self.engine.begin() as connection:
            connection.execute(tables.damaged.delete())
            for table, rows in self._rows.items():
                connection.execute(table.delete())
                connection.execute(table.insert(), rows)

    def restart(self):
        """Opens the state again, and returns a monitor that has started as the daemon starts it."""
        self.state.close()
        self.state = StateDatabase(self.url, self.store.folder)
        self.state.check_rows()
        return self.store.watch(MODEL, NOW + 60, self.state)


@pytest.fixture(params=["sqlite", "postgres"])
def saved(request, sqlite):
    on_sqlite = request.param == "sqlite"
    saved = Saved(sqlite, "sqlite:///state.db" if on_sqlite else request.getfixturevalue("postgres").create_database())
    yield saved
    saved.state.close()


on_sqlite = pytest.mark.parametrize("saved", ["sqlite"], indirect=True)


def damages(value, rng, *, any_bytes):
    """Returns pairs of SQL and its parameter, each for the value cut short or with a byte changed.

    With `any_bytes`, they include values of the wrong type and text that is not UTF-8.
    """
    if value is None or isinstance(value, float):
        wrong_number = (":value", (value or 0) + 1)
        return [wrong_number, (":value", "17x")] if any_bytes else [wrong_number]
    if value == "":
        return [(":value", "x")]  # there is nothing to cut or change
    data = value if isinstance(value, bytes) else value.encode()
    digits = [place for place, byte in enumerate(data) if chr(byte).isdigit()] or [0]
    flips = [(rng.choice(digits), 1), (rng.randrange(len(data)), 4)]
    high_bit_flip = (rng.randrange(len(data)), 0x80)
    if any_bytes:
        flips.append(high_bit_flip)
    damaged = [data[: rng.randrange(len(data))]]
    damaged += [data[:place] + bytes([data[place] ^ bits]) + data[place + 1 :] for place, bits in flips]
    if isinstance(value, bytes):
        return [(":value", each) for each in damaged]
    return [("CAST(:value AS TEXT)", each if any_bytes else each.decode()) for each in damaged]


def assert_monitored(watch):
    scrape = watch.refresh()
    assert (scrape.value("fairness_up"), scrape.value("fairness_state_up")) == (1, 1)
    assert scrape.value("fairness_disparate_impact", group="b") == 0.5
    assert scrape.value("fairness_breach", group="b") == 1


def errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]


@pytest.mark.parametrize(("table", "column"), VALUES)
def test_a_damaged_value_is_set_aside_at_a_start_and_monitoring_goes_on(saved, table, column, caplog):
    [row] = saved.rows(table)
    for sql, value in damages(row[column], random.Random(f"{table}.{column}"), any_bytes="sqlite" in saved.url):
        saved.reset()
        caplog.clear()
        saved.execute(f'UPDATE {table} SET "{column}" = {sql}', value=value)
        assert_monitored(saved.restart())
        [kept] = saved.rows("fairness_damaged")
        assert (kept["table_name"], json.loads(kept["content"]).keys()) == (table, row.keys())
        [said] = errors(caplog)
        assert "damaged" in said
        assert recent_jobs(saved.state, None) == ([] if table == "fairness_jobs" else [saved.job])
        assert [(episode.started, episode.ended) for episode in recent_episodes(saved.state, "m")] == [(NOW, None)]


def test_no_reader_serves_a_value_that_is_damaged_while_the_daemon_runs(saved):
    watch = saved.restart()
    [episode] = recent_episodes(saved.state, "m")
    for table, column in VALUES:
        saved.reset()
        [row] = saved.rows(table)
        sql, value = damages(row[column], random.Random(1), any_bytes="sqlite" in saved.url)[-1]
        saved.execute(f'UPDATE {table} SET "{column}" = {sql}', value=value)
        assert count_jobs(saved.state, "m")[JobStatus.ACCEPTED] in (0, 1)
        interrupt_abandoned_jobs(saved.state, NOW + HOUR)
        assert PastEventsReader(saved.state).read(["m"])["m"].jobs == ([] if table == "fairness_jobs" else [saved.job])
        assert recent_episodes(saved.state, "m") == ([] if table == "fairness_episodes" else [episode])
        assert_monitored(watch)


def test_a_job_whose_row_was_lost_while_it_ran_still_has_its_end_recorded(saved):
    running = replace(create_job(saved.state, "m", Trigger.COMMAND, NOW, lambda _: ""), status=JobStatus.RUNNING)
    saved.execute("UPDATE fairness_jobs SET created = 1 WHERE id = :id", id=running.id)
    assert recent_jobs(saved.state, "m") == [saved.job]
    assert not save_job(saved.state, running, NOW)
    promoted = replace(running, status=JobStatus.PROMOTED)
    save_job(saved.state, promoted, NOW)
    assert recent_jobs(saved.state, "m") == [promoted, saved.job]


@on_sqlite
def test_the_commands_set_damage_aside_and_say_so(saved):
    path = write_config(saved.store, MODEL | {"retrain": {"command": ["true"]}}, state=saved.url)
    saved.execute("UPDATE fairness_jobs SET details = substr(details, 1, 20)")
    saved.execute("UPDATE fairness_alarms SET alarms = CAST(x'7bff' AS TEXT)")
    listed = run_command("jobs", "-c", path)
    assert (listed.returncode, listed.stdout) == (0, "No job has run.\n")
    assert f"job {saved.job.id} of m is damaged" in listed.stderr
    retrained = run_command("retrain", "m", "-c", path)
    assert (retrained.returncode, "the alarms of m are damaged" in retrained.stderr) == (0, True)


@pytest.mark.parametrize(
    "change",
    [f"version_num = '{number}'" for number in ("", "000", "0001", "0003", "9002", "0x02")] + ["checksum = 'a'"],
)
def test_a_damaged_format_number_is_mended(saved, change, caplog):
    sound = saved.rows("fairness_schema")
    saved.execute(f"UPDATE fairness_schema SET {change}")
    assert_monitored(saved.restart())
    assert (saved.rows("fairness_schema"), recent_jobs(saved.state, "m")) == (sound, [saved.job])
    assert "format number was damaged" in errors(caplog)[0]


def test_the_next_format_is_not_taken_for_damage(saved):
    with saved.engine.begin() as connection:
        database.write_revision(connection, f"{int(tables.REVISION) + 1:04}")
    with pytest.raises(NewerStateError):
        saved.restart()


def test_rounded_floats_on_the_server_are_not_taken_for_damage(sqlite, postgres):
    url = postgres.create_database()
    with create_engine(parse_url("state", url, sqlite.folder), poolclass=NullPool).begin() as connection:
        connection.exec_driver_sql(f"ALTER DATABASE {url.rpartition('/')[2]} SET extra_float_digits = 0")
    with closing(StateDatabase(url, sqlite.folder)) as state:
        job = create_job(state, "m", Trigger.COMMAND, NOW + 0.1234567, lambda _: "")
        assert recent_jobs(state, "m") == [job]


def test_whatever_byte_of_the_first_formats_alarms_is_changed_they_are_refused_or_can_be_stored_again():
    [data] = [row["alarms"].encode() for row in frozen.stored_rows("fairness_alarms") if row["model"] == "credit"]
    refused = 0
    for place in range(len(data)):
        try:
            read = alarms.decode_alarms((data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]).decode())
        except KeyError, TypeError, ValueError:
            refused += 1
        else:
            assert alarms.decode_alarms(alarms.encode_alarms(read)) == read
    assert refused > len(data) / 3


def test_damage_from_before_the_checksums_does_not_stop_the_migration(tmp_path, caplog):
    url = frozen.sqlite_state(tmp_path)
    with closing(sqlite3.connect(tmp_path / "state.db")) as connection:
        connection.executescript("""
            UPDATE fairness_schema SET version_num = '000';
            UPDATE fairness_counts SET ledger = substr(ledger, 1, 900) WHERE model = 'loans';
            UPDATE fairness_counts SET model = CAST(x'ff' AS TEXT) WHERE model = 'price';
            UPDATE fairness_alarms SET alarms = substr(alarms, 1, 90) WHERE model = 'loans';
            UPDATE fairness_episodes SET started = 'x' WHERE ended IS NOT NULL;
            UPDATE fairness_jobs SET status = 'rejectee' WHERE status = 'rejected';
        """)
    state = StateDatabase(url, tmp_path)
    state.check_rows()
    _, monitors = frozen.started(frozen.config_without_log(tmp_path), state)
    assert [name for name, monitor in monitors.items() if monitor.count_cache] == ["fraud", "routing", "credit"]
    assert [episode.subject.group for episode in monitors["loans"].alarms.open] == ["female"]
    assert (len(recent_jobs(state, None)), len(recent_episodes(state, "loans")), len(errors(caplog))) == (7, 1, 6)


def set_aside_files(saved):
    return sorted(saved.store.folder.glob("state.db.damaged-*"))


@on_sqlite
def test_a_file_that_is_cut_short_is_kept_and_a_new_one_begun(saved, caplog):
    sound = saved.path.read_bytes()
    for size in (10, 100, 3000, 4096, 5000, len(sound) // 2, len(sound) - 4096):
        caplog.clear()
        saved.path.write_bytes(sound[:size])
        assert_monitored(saved.restart())
        [kept] = set_aside_files(saved)
        assert (kept.read_bytes(), saved.path.stat().st_mode & 0o777) == (sound[:size], 0o600)
        [said] = errors(caplog)
        assert str(kept) in said
        kept.unlink()


@on_sqlite
def test_a_file_with_a_changed_byte_or_a_blank_page_leaves_monitoring_and_saving_working(saved):
    sound, rng = saved.path.read_bytes(), random.Random(1)
    # Byte 18 marks a file as read-only, which is respected.
    used = [place for place, byte in enumerate(sound) if byte and place != 18]
    places = rng.sample([place for place in used if place < 4096], 60) + rng.sample(used, 40)
    files = [sound[:place] + bytes([sound[place] ^ rng.randrange(1, 256)]) + sound[place + 1 :] for place in places]
    files += [sound[:start] + bytes(4096) + sound[start + 4096 :] for start in range(0, len(sound), 4096)]
    for content in files:
        saved.path.write_bytes(content)
        assert_monitored(saved.restart())
        assert recent_jobs(saved.state, None) in ([], [saved.job])
    assert set_aside_files(saved)


@on_sqlite
def test_a_file_that_is_damaged_while_the_daemon_runs_is_filled_again_from_memory(saved):
    watch = saved.restart()
    assert_monitored(watch)
    saved.path.write_bytes(saved.path.read_bytes()[:5000])
    assert watch.refresh().value("fairness_state_up") == 0
    assert_monitored(watch)
    assert_monitored(watch)
    assert len(set_aside_files(saved)) == 1
    assert [episode.started for episode in recent_episodes(saved.state, "m")] == [NOW]


@on_sqlite
@pytest.mark.parametrize("kind", ["text", "binary", "other database", "shared database", "read-only", "locked"])
def test_a_file_that_is_not_ours_to_replace_stays(saved, kind, monkeypatch):
    monkeypatch.setattr("exporter.state.engines._TIMEOUT_SECONDS", 0.05)
    if kind == "shared database":
        saved.execute("CREATE TABLE loans (id INTEGER)")
    state = saved.path.read_bytes()
    content = {
        "text": b"CREATE TABLE fairness_jobs (id TEXT);\n" * 200,
        "binary": random.Random(1).randbytes(8192),
        "other database": (saved.store.folder / "log.sqlite").read_bytes()[:9000],
        "locked": state,
    }.get(kind, state[:9000])
    saved.path.write_bytes(content)
    saved.path.chmod(0o400 if kind == "read-only" else 0o600)
    with closing(sqlite3.connect(saved.path)) as other:
        if kind == "locked":
            other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(StateError):
            saved.restart()
        scrape = saved.store.watch(MODEL, state=saved.state).refresh()
    assert (scrape.value("fairness_up"), scrape.value("fairness_state_up")) == (1, 0)
    assert (saved.path.read_bytes(), set_aside_files(saved)) == (content, [])
