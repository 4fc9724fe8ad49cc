"""Models on one table are read together, and each serves what it would serve alone."""

import random

import pytest

from exporter.config.load import parse_config
from exporter.config.resolve import resolve_models
from exporter.daemon.monitor import share_scans
from exporter.source.connection import Session, open_sources
from exporter.state.database import StateDatabase
from tests.refresh.logs import MODEL as JOINED
from tests.refresh.logs import day, fill, run
from tests.stores import DAY, MODEL, NOW, Watch, merged

WHERES = {
    "even": "id % 2 = 0",
    "odd": "id % 2 = 1 -- a comment",
    "overlapping": "id % 3 = 0 OR g = 'a'",
    "silent": f"ts < {int(NOW - 3 * DAY)}",
    "none": "id < -5",
    "all": None,
    "all_again": None,
}


def watches(store, wheres=WHERES, *, shared, now=NOW, state=None, **changes):
    models = {
        name: merged(merged(MODEL, JOINED), {"predictions": {"where": where}, **changes})
        for name, where in wheres.items()
    }
    config = parse_config({"sources": {"db": {"url": store.url}}, "models": models}, store.folder)
    databases = open_sources(config)
    by_name = {name: Watch(model, databases[name], now, state) for name, model in resolve_models(config).items()}
    if shared:
        share_scans(watch.monitor for watch in by_name.values())
    return by_name


def served(by_name, after=60):
    """Refreshes every model, and returns the lines of each that do not depend on how long that took."""
    for watch in by_name.values():
        watch.refresh(after)
    return {
        name: {
            line
            for line in watch.publisher.exposition().decode().splitlines()
            if "_seconds{" not in line or "prediction" in line
        }
        for name, watch in by_name.items()
    }


@pytest.fixture
def counts_of_table(monkeypatch):
    seen, rows = [], Session.rows
    monkeypatch.setattr(Session, "rows", lambda session, sql: seen.append("fairness_step" in sql) or rows(session, sql))
    return seen


def test_each_model_serves_what_it_would_alone(store):
    fill(store, per_day=240)
    store.insert("predictions", [(10**6, None, "b", 1)])
    wheres = dict([*WHERES.items()][1:4]) if store.engine == "trino" else WHERES
    together = watches(store, wheres, shared=True)
    assert served(together) == served(watches(store, wheres, shared=False))
    assert all(watch.monitor.shared._cache for watch in together.values())


@pytest.mark.usefixtures("large")
def test_a_change_is_found_for_all_and_holds_back_only_the_models_that_it_touches(sqlite):
    fill(sqlite)
    together = watches(sqlite, shared=True)
    served(together)
    sqlite.execute(f"UPDATE predictions SET pred = 1 WHERE id % 2 = 0 AND {day(6)}")
    served(together, 8 * 60)
    assert [together[name].monitor.health.catching_up for name in ("even", "odd")] == [True, False]
    for _ in range(6):
        lines = served(together)
    alone = served(watches(sqlite, shared=False, now=together["all"].now), 0)
    assert {name: {line for line in each if "fairness_breach" not in line} for name, each in lines.items()} == {
        name: {line for line in each if "fairness_breach" not in line} for name, each in alone.items()
    }


@pytest.mark.usefixtures("large")
def test_a_model_that_is_too_small_for_the_sample_refreshes_by_itself(sqlite, monkeypatch):
    for name in ("shared.FEW_ROWS", "refresher.FEW_ROWS", "refresher._FEW_ROWS_IF_QUICK"):
        monkeypatch.setattr(f"exporter.refresh.{name}", 1000)
    fill(sqlite)
    together = watches(sqlite, {"small": "id % 200 = 0", "large": "id % 200 > 0"}, shared=True)
    served(together)
    served(together)
    assert [watch.monitor.count_cache.whole_recount_at for watch in together.values()] == [NOW + 120, NOW + 60]


@pytest.mark.usefixtures("large")
def test_a_model_that_is_retired_while_it_catches_up_leaves_no_recounts_behind(sqlite):
    fill(sqlite)
    together = watches(sqlite, {name: WHERES[name] for name in ("even", "odd")}, shared=True)
    served(together)
    sqlite.execute(f"UPDATE predictions SET pred = 1 WHERE {day(6)}")
    served(together, 8 * 60)
    served(together)
    together["even"].monitor.retire()
    assert run(together["odd"], 9)[-3:] == [1, 1, 1]


def test_many_models_take_no_more_counting_statements_than_two(sqlite, counts_of_table):
    fill(sqlite, per_day=240)
    taken = []
    for models in (2, 40):
        counts_of_table.clear()
        served(watches(sqlite, {f"m{i}": f"id % {models} = {i}" for i in range(models)}, shared=True))
        taken.append(sum(counts_of_table))
    assert taken[1] <= taken[0] + 1


@pytest.mark.parametrize("fault", ["no_such_column = 1", "id >= 1000000"])
def test_one_models_fault_disturbs_no_other(sqlite, fault):
    fill(sqlite, per_day=240)
    pick = random.Random(0)
    sqlite.insert("predictions", [(10**6 + i, int(NOW) - i, f"g{pick.random()}", 1) for i in range(200)])
    wheres = {"faulty": fault, "sound": "id < 1000000"}
    together = watches(sqlite, wheres, shared=True)
    assert served(together) == served(watches(sqlite, wheres, shared=False))
    faulty, sound = (together[name].monitor.health for name in wheres)
    assert "models.faulty." in faulty.error + "".join(faulty.problems)
    assert (sound.up, sound.problems) == (True, ())


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("names", [["even", "odd", "none"], ["all", "all_again"], list(WHERES)])
def test_a_restart_goes_on_from_the_stored_counts_unless_the_conditions_overlap(sqlite, names):
    fill(sqlite)
    state, wheres = StateDatabase("sqlite:///state.db", sqlite.folder), {name: WHERES[name] for name in names}
    before = served(watches(sqlite, wheres, shared=True, state=state))
    restarted = watches(sqlite, wheres, shared=True, now=NOW + 60, state=state)
    assert served(restarted) == before
    recounted_at = NOW + (120 if "overlapping" in names else 60)
    assert {watch.monitor.count_cache.whole_recount_at for watch in restarted.values()} == {recounted_at}
    state.close()
