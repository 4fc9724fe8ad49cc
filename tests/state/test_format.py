"""The stored format is what is written here, whatever the classes and fields are called in the source."""

import io
import json
from dataclasses import MISSING, fields, replace

import numpy as np
import pytest

from exporter.alarms.episodes import Alarms, AlarmSubject, Episode, FeedbackSignal
from exporter.alarms.rules import Acceptance, Rule
from exporter.config.model import ModelConfig, fingerprint
from exporter.core.counts import Aggregation, AggregationKind, BucketCounts, Cell, Counts
from exporter.metrics.spec import Scope
from exporter.refresh.cache import CountCache
from exporter.state import alarms, counts
from exporter.state.jobs import JobStatus, Trigger
from tests.release.frozen import stored_rows

SCOPE = Scope(attribute="sex", segment="acme", class_="fast", feature="area")
SUBJECT = AlarmSubject(metric="accuracy_gap", window="7d", scope=SCOPE, group="größe")
RULE = Rule(
    definitions=("digest",),
    metric="accuracy_gap",
    window="7d",
    attributes=("sex",),
    min=0.1,
    max=0.2,
    class_="fast",
    confirm=False,
    accepted=(Acceptance(attribute="sex", group="f", segment="acme", min=0.05, max=0.3, reason="r", by="b", until=9),),
)
EPISODE = Episode(
    subject=SUBJECT,
    rule=RULE,
    began=0.5,
    started=1,
    confirmed=2,
    evidence_from=3,
    evidence_until=4,
    reference="m",
    value=5,
    rows=6,
    score=float("inf"),
    side="max",
    ended=7,
    end_reason="cleared",
)
ALARMS = Alarms(
    open=(EPISODE,),
    ended=(EPISODE,),
    doubted=frozenset({SUBJECT}),
    scanned=8,
    rules=(RULE,),
    cleared=((SUBJECT, 9),),
    widening=((SUBJECT, True),),
    signals=(FeedbackSignal(name="group_share_falling", scope=SCOPE, group="f", holds=True),),
)


@pytest.mark.parametrize("example", [RULE, EPISODE, ALARMS], ids=lambda example: type(example).__name__)
def test_the_examples_set_every_field_so_that_a_new_one_cannot_go_unstored(example):
    assert [f.name for f in fields(example) if f.default is not MISSING and getattr(example, f.name) == f.default] == []


def test_every_field_is_read_back():
    assert alarms.decode_alarms(alarms.encode_alarms(ALARMS)) == replace(ALARMS, ended=(), doubted=frozenset())
    assert alarms.decode_episode(alarms.encode_episode(EPISODE)) == EPISODE


def test_a_key_that_a_later_release_adds_is_ignored():
    later = json.loads(alarms.encode_episode(EPISODE)) | {"added": 1}
    assert alarms.decode_episode(json.dumps(later)) == EPISODE


def test_a_subject_is_always_the_same_text():
    expected = r'["accuracy_gap", "7d", ["sex", "acme", "fast", "area"], "gr\u00f6\u00dfe"]'
    assert alarms.encode_subject(SUBJECT) == expected


def test_statuses_and_triggers_keep_their_stored_names():
    jobs = stored_rows("fairness_jobs")
    assert {job["status"] for job in jobs} <= {status.value for status in JobStatus}
    assert {job["trigger"] for job in jobs} <= {trigger.value for trigger in Trigger}


def test_the_counts_of_the_first_release_are_written_back_whole():
    """Only what served to move outcomes between cells is dropped."""
    for row in stored_rows("fairness_counts"):
        old, new = (np.load(io.BytesIO(data)) for data in (row["ledger"], counts.encode(counts.decode(row["ledger"]))))
        old_header, new_header = (json.loads(each["header"].tobytes()) for each in (old, new))
        del old_header["ledger"]["watermark"], old_header["ledger"]["rewritten"]
        assert new_header == old_header | {"ledger": old_header["ledger"] | {"sample": None}, "without_time": {}}
        for name in set(old) - {"header", "moved", "ahead"}:
            np.testing.assert_array_equal(new[name], old[name], strict=True)


def test_the_fingerprint_of_a_model_with_every_key_stays_the_same():
    """Another fingerprint would discard every user's stored counts at an upgrade."""
    predictions = {"query": "q", "where": "w", "id": "i", "time": {"sql": "t"}, "timezone": "Europe/Paris"}
    predictions |= {"prediction": "p", "positive": ["a"], "negative": ["b"], "score": "s", "version": "v"}
    predictions |= {"decision": "d", "sample_rate": {"positive": 1, "negative": 0.1}, "complete_after": "1h"}
    outcomes = {"table": "o", "where": "w", "id": "i", "label": "l", "favorable": ["x"], "unfavorable": ["y"]}
    outcomes |= {"inserted_at": "at", "absent_means": "favorable", "observed_when": "favorable", "matures_after": "1d"}
    attributes = {"g": {"column": "c", "map": {"a": "b"}}, "h": {"sql": "e", "bins": [1, 2]}}
    model = {"favorable": "negative", "predictions": predictions, "outcomes": outcomes, "attributes": attributes}
    model |= {"intersections": [["g", "h"]], "split_by": "s", "control": "c", "bucket": "2h"}
    expected = "fa3d395ca06e924a8d08ebeeab1191e2148ae5ea3dd1033b53572fd0a3a98b48"
    assert fingerprint(ModelConfig.model_validate(model)) == expected


def test_counts_of_every_kind_are_read_back():
    bucket_counts = BucketCounts((Cell("a", "n/a"),), np.array([3]), np.array([0], dtype=np.int32), np.array([[7.0]]))
    written = {(Aggregation(kind, "g"), ""): bucket_counts for kind in AggregationKind}
    read = counts.decode(counts.encode(CountCache(Counts(3600, written), first=3))).counts.by_aggregation
    assert {key: found.rows_by_cell() for key, found in read.items()} == {key: {Cell("a", "n/a"): 7} for key in written}
