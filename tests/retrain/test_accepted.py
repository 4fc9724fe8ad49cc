"""Jobs for a model with an accepted disparity."""

import json
from pathlib import Path

import pytest

from exporter.retrain.trainer.train import train
from tests.retrain.lending import accepting, handed_off, log, people, request_for


def with_group_c():
    """Returns the usual rows, and those of a group in an area of its own, approved about 0.35 as often as group a."""
    others = [row for row in people(4000, seed=2) if row["g"] == "b" and (row["x"] < 0.6 or row["id"] % 2)]
    shifted = [row | {"g": "c", "area": "East", "ts": row["ts"] * 2 - others[-1]["ts"] - 1} for row in others]
    return [row | {"id": index} for index, row in enumerate(people(8000) + shifted)]


def card_of(result):
    assert result.status == "accepted", result.reason
    return json.loads(Path(result.artifact).with_suffix(".json").read_text())


def impact(card, group, contender):
    [entry] = [e for e in card["groups"] if (e["group"], e["metric"]) == (group, "disparate_impact")]
    return entry[contender]["value"]


@pytest.mark.parametrize("weights", ["tuned", "balanced"])
def test_a_job_mends_the_breach_and_leaves_the_accepted_disparity_alone(sqlite, weights):
    log(sqlite, with_group_c())
    result = train(request_for(sqlite, accepting("c", 0.25) | {"retrain": {"weights": weights}}))
    card = card_of(result)
    assert impact(card, "b", "live") < 0.7 < 0.8 < impact(card, "b", "candidate")
    assert card["candidate"]["disparate_impact"] == impact(card, "b", "candidate")
    value = impact(card, "c", "candidate")
    assert 0.25 < value < 0.6
    assert [e["weight"] for e in card["weights"]["table"] if e["group"] == "c"] == pytest.approx([1, 1], abs=0.1)
    assert card["accepted"] == [
        {"attribute": "g", "group": "c", "metric": "disparate_impact", "value": value, "limit": 0.25}
    ]
    assert result.reason.endswith(f"an accepted disparity remains: disparate_impact {value:.3f} for g = c")


def test_a_group_in_breach_of_its_own_limit_is_tuned_to_that_limit(sqlite):
    log(sqlite, people(20_000))
    strict = {"rules": [{"metric": "disparate_impact", "min": 0.95}]}
    card = card_of(train(request_for(sqlite, strict | accepting("b", 0.7))))
    assert impact(card, "b", "live") < 0.7 < impact(card, "b", "candidate") < 0.87


def test_a_hand_off_suggests_no_weight_against_an_accepted_disparity(sqlite):
    log(sqlite, with_group_c())
    table = handed_off(sqlite, accepting("c", 0.25))["weights"]["table"]
    weights = {entry["group"]: entry["weight"] for entry in table if entry["label"] == "favorable"}
    assert weights == pytest.approx({"a": 0.86, "b": 1.33, "c": 1}, abs=0.04)
