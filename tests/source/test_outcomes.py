"""Each prediction counts once, with the one outcome that stands for it."""

import pytest

from exporter.core.errors import ConfigError
from exporter.source.connection import Session
from tests.stores import DAY, HOUR, NOW, at, merged

JOINED = {"outcomes": {"table": "outcomes", "id": "pid"}}
ORDERED = merged(JOINED, {"outcomes": {"inserted_at": "loaded"}})


def fill(store, predictions, outcomes, ids=("int", "int"), loaded="time"):
    rows = [(key, at(NOW - DAY), *rest) for key, *rest in predictions]
    store.create("predictions", {"id": ids[0], "ts": "time", "g": "text", "pred": "int"}, rows)
    store.create("outcomes", {"pid": ids[1], "label": "text", "loaded": loaded}, outcomes)


def labels(store, model):
    """Each group holds one prediction, so its base rate is that prediction's outcome."""
    result = store.audit(model)
    assert {group["predictions"] for group in result["groups"]} == {1}
    return {g["group"]: g["base_rate"] for g in result["groups"]}, result["models"][0]["unusable_rows"]


@pytest.mark.parametrize("as_text", [False, True])
def test_the_latest_outcome_wins_and_rows_that_cannot_be_ordered_are_unusable(store, as_text):
    early, late = (at(NOW - HOUR + fraction) for fraction in (0.25, 0.5))
    if as_text:
        early, late = early.isoformat() + "Z", late.isoformat() + "+00:00"
    stories = {
        "agree": [("1", early), ("Yes", late)],
        "corrected": [("1", early), ("0", late)],
        "tied": [("1", late), ("0", late), ("1", early)],
        "undated": [("1", None), ("0", late)],
        "pending": [("1", early), (None, late), (" ", late)],
        "mended": [("oops", early), ("1", late)],
        "none": [],
    }
    outcomes = [(key, *row) for key, rows in enumerate(stories.values()) for row in rows]
    fill(store, [(key, name, 1) for key, name in enumerate(stories)], outcomes, loaded="text" if as_text else "time")
    found, unusable = labels(store, ORDERED)
    assert found == {"agree": 1, "corrected": 0, "tied": None, "undated": None, "pending": 1, "mended": 1, "none": None}
    assert unusable["conflicting_outcomes"] == 2
    found, unusable = labels(store, JOINED)
    assert {name: rate for name, rate in found.items() if rate is not None} == {"agree": 1, "pending": 1}
    assert unusable["conflicting_outcomes"] == 4


def test_text_ids_join_exactly(store):
    text = "TEXT COLLATE NOCASE" if store.engine == "sqlite" else "text"
    outcomes = [("aB", "1", None), ("Ab", "0", None)]
    fill(store, [("aB", "x", 1), ("Ab", "y", 1), ("ab", "z", 1), (None, "n", 1)], outcomes, (text, text))
    assert labels(store, JOINED)[0] == {"x": 1, "y": 0, "z": None, "n": None}


def test_ids_of_different_types_and_far_apart_join(store):
    fill(
        store,
        [(1, "x", 1), (2**62, "y", 1), (2**62 + 1, "z", 1)],
        [("1", "1", None), (str(2**62), "0", None)],
        ("int", "text"),
    )
    assert labels(store, JOINED)[0] == {"x": 1, "y": 0, "z": None}


def test_a_table_of_events_needs_no_label(store):
    predictions = [(key, "a", key % 2) for key in range(8)]
    fill(store, predictions, [(0, "x", None), (0, "x", None), (1, "x", None), (3, "x", None)])
    events = {"label": None, "favorable": None, "absent_means": "favorable", "observed_when": "always"}
    model = merged(JOINED, {"favorable": "negative"}) | {"outcomes": JOINED["outcomes"] | events}
    group = store.groups(model)["a"]
    assert (group["outcomes"], group["base_rate"], group["precision"]) == (8, 3 / 8, 0.5)
    # Where a flagged payment is blocked, the absence of a chargeback says nothing about it.
    model["outcomes"]["observed_when"] = "favorable"
    group = store.groups(model)["a"]
    assert (group["outcomes"], group["false_omission_rate"]) == (6, 0.25)
    assert (group["accuracy"], group["precision"]) == (None, None)


def test_outcome_metrics_read_only_matured_predictions(store):
    rows = [
        (1, at(NOW - HOUR), "a", 1, 0),
        (2, at(NOW - 14 * DAY - 2 * HOUR), "a", 1, 1),
        (3, at(NOW - 14 * DAY - 60), "a", 1, 0),
    ]
    store.create("predictions", {"id": "int", "ts": "time", "g": "text", "pred": "int", "label": "int"}, rows)
    scrape = store.watch({"outcomes": {"matures_after": "14d"}, "windows": ["1d"]}).refresh()
    assert [scrape.value(f"fairness_{name}") for name in ("predictions", "outcomes", "accuracy")] == [1, 1, 1]


def test_labels_that_match_no_list_are_named(store):
    fill(store, [(1, "a", 1), (2, "a", 0)], [(1, "Repaid", None), (2, "default", None)])
    with pytest.raises(ConfigError, match=r'outcomes\.favorable: matches no value of label.*"repaid" \(1\)'):
        store.audit(merged(JOINED, {"outcomes": {"favorable": ["paid"], "unfavorable": ["default"]}}))


def test_an_outcome_whose_time_is_unreadable_counts_as_undated(store):
    hour_ago = at(NOW - HOUR).isoformat()
    outcomes = [
        (0, "1", "0000-00-00 00:00:00"),
        (1, "1", "2026-06-14 noon"),
        (1, "0", hour_ago),
        (2, "0", "2020-01-01"),
    ]
    fill(store, [(0, "alone", 1), (1, "contradicted", 1), (2, "sound", 1)], outcomes, loaded="text")
    assert labels(store, ORDERED)[0] == {"alone": 1, "contradicted": None, "sound": 0}


def test_outcomes_join_when_their_table_was_empty_at_the_start(sqlite):
    fill(sqlite, [(1, "a", 1)], [], ("int", ""))
    watch = sqlite.watch(JOINED)
    watch.refresh()
    sqlite.insert("outcomes", [(1, "1", None)])
    assert watch.refresh(60).value("fairness_outcomes", window="7d") == 1


@pytest.mark.parametrize("store", ["duckdb"], indirect=True)
def test_a_file_that_grows_between_two_statements_loses_no_outcome(store, monkeypatch):
    store.url = "duckdb://"
    log, answers = store.folder / "log.csv", store.folder / "answers.csv"
    log.write_text(f"id,ts,g,pred\n1,{at(NOW - HOUR)},a,1\n")
    answers.write_text("id,label\n1,1\n2,1\n")
    rows = Session.rows

    def appending(session, sql):
        found = rows(session, sql)
        if sql.startswith("SELECT COUNT(*), MIN("):
            log.write_text(log.read_text() + f"2,{at(NOW - HOUR)},a,1\n")
        return found

    monkeypatch.setattr(Session, "rows", appending)
    group = store.groups({"predictions": {"table": "log.csv"}, "outcomes": {"table": "answers.csv", "id": "id"}})["a"]
    assert (group["predictions"], group["outcomes"]) == (2, 2)
