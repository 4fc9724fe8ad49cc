"""Jobs on a log in which people are scored again and again, or predictions are delivered more than once."""

import json
from pathlib import Path

import numpy as np
import pytest

from exporter.core.errors import ConfigError
from exporter.retrain.request import JobError
from exporter.retrain.trainer.train import train
from tests.retrain.lending import among, handed_off, log, people, request_for, split_of
from tests.stores import NOW, merged

PERSON = {"predictions": {"person": "who"}}


def panel(number, rounds, more=()):
    """Returns the rows of so many people and any `more`, who are scored alike in each of so many rounds."""
    everyone = [row | {"who": f"canary-{index}"} for index, row in enumerate([*people(number), *more])]
    rows = everyone * rounds
    return [row | {"id": index, "ts": int(NOW) - 10 * (len(rows) - index)} for index, row in enumerate(rows)]


def loners(number):
    return [row | {"g": "hermit"} for row in people(number, seed=2)]


def test_validation_rows_and_holdouts_share_nobody_and_a_blank_id_is_a_person_of_its_own(store):
    rows = panel(300, 6)
    for row in rows[::10]:
        row["who"] = "" if row["id"] % 20 else None
    for row in rows[::7]:
        row["label"] = None
    log(store, rows, who="text")
    split = split_of(request_for(store, PERSON))
    parts = split.validation, split.holdout, split.recent_holdout
    validation, holdout, recent = (set(among(rows, part).who.dropna()) - {""} for part in parts)
    assert validation.isdisjoint(holdout | recent)
    assert len(validation | recent) == 270
    assert len(validation) == pytest.approx(135, abs=15)
    blank = among(rows, split.validation).who.fillna("") == ""
    assert len(set(split.validation.person)) == len(validation) + blank.sum()


def test_a_model_and_its_card_hold_no_id_and_name_no_group_of_few_people(sqlite):
    log(sqlite, panel(2500, 8, loners(10)), who="text")
    result = train(request_for(sqlite, PERSON))
    assert result.status == "accepted", result.reason
    card = Path(result.artifact).with_suffix(".json").read_text()
    for text in (card, result.reason, Path(result.artifact).read_text("latin-1")):
        assert "canary" not in text
        assert "hermit" not in text
    assert json.loads(card)["data"]["holdout"]["people"] == 1255
    assert "held-out recent rows of 1,255 people" in result.reason


def test_neither_a_hand_off_nor_an_error_names_a_group_of_few_people(sqlite):
    log(sqlite, panel(300, 20, loners(5)), who="text")
    assert "hermit" in json.dumps(handed_off(sqlite))
    assert {entry["group"] for entry in handed_off(sqlite, PERSON)["weights"]["table"]} == {"a", "b"}
    with pytest.raises(JobError, match='no training row is in "hermits"') as raised:
        train(request_for(sqlite, PERSON | {"retrain": {"weights": {"fixed": {"g": {"hermits": 2}}}}}))
    assert str(raised.value).count("hermit") == 1


def test_the_person_is_refused_as_a_feature(sqlite):
    log(sqlite, panel(300, 2), who="text")
    with pytest.raises(ConfigError, match=r'retrain\.features: "WHO" is predictions\.person'):
        train(request_for(sqlite, PERSON | {"retrain": {"features": ["x", "WHO"]}}))


def test_a_separate_training_set_may_have_the_person_or_lack_it(sqlite):
    log(sqlite, panel(300, 2), who="text")
    log(sqlite, panel(100, 3), "with_person", who="text")
    log(sqlite, people(300), "without")
    training = {
        table: split_of(request_for(sqlite, PERSON | {"retrain": {"data": {"table": table}}})).training
        for table in ("with_person", "without")
    }
    assert len(set(training["with_person"].person)) == 100
    assert training["without"].person is None


def test_a_few_repeated_people_without_outcomes_are_not_selective_outcomes(sqlite):
    small = [row | {"pred": index % 2, "label": None} for index, row in enumerate(loners(40))]
    for index in (0, 1, 3, 5):  # by chance, one of 20 refused people has an outcome, and three of 20 approved
        small[index]["label"] = 1
    log(sqlite, panel(300, 30, small), who="text")
    with pytest.raises(JobError, match="the outcomes are selective"):
        split_of(request_for(sqlite))
    assert len(split_of(request_for(sqlite, PERSON)).training) == 304 * 30 * 3 // 5


@pytest.mark.parametrize("changes", [{}, PERSON])
def test_a_prediction_that_was_delivered_again_is_used_once(store, changes):
    rows = panel(1200, 1)
    for row in rows[::5]:
        row["label"] = None
    log(store, rows, "once", who="text")
    log(store, rows + [row | {"ts": row["ts"] + 1} for row in rows[::3]] * 2, who="text")
    changes = merged(changes, {"outcomes": {"matures_after": "30m"}})
    expected = split_of(request_for(store, merged(changes, {"predictions": {"table": "once"}})))
    found = split_of(request_for(store, changes))
    assert found.available == expected.available == 816
    assert np.array_equal(found.training.time, expected.training.time)
    found_later, expected_later = (sorted([*s.validation.time, *s.recent_holdout.time]) for s in (found, expected))
    assert found_later == expected_later
