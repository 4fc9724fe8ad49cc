"""An accepted disparity is quiet within its own limit and date, and one disparity is one page."""

import numpy as np
import pytest

from benchmarks.alarms.detection import history
from benchmarks.alarms.world import MONTH, Traffic, configured, watch
from exporter.alarms.episodes import Alarms, EndReason
from exporter.alarms.evaluation import evaluate
from exporter.alarms.notices import notices
from exporter.core.errors import ConfigError
from exporter.core.values import intersect, parts_of
from tests.stores import DAY, NOW

ENTRY = {
    "metric": "disparate_impact",
    "attribute": "g",
    "group": "G00",
    "min": 0.4,
    "reason": "r",
    "by": "b",
    "until": "1970-02-05",
}
EXPIRY = 35 * 24  # hours
TRAFFIC = Traffic(3, 0.2, 4000)


def story(*stages):
    return history(np.random.default_rng(0), TRAFFIC, *stages)


def test_it_is_quiet_until_it_expires_and_then_pages_at_once():
    model, counts = configured(accepted=[ENTRY]), story((EXPIRY + 2, 0.5))
    *before, (_, expired, alarms) = watch(counts, model, [MONTH, EXPIRY - 1, EXPIRY])
    for _, evaluation, earlier in before:
        [verdict] = evaluation.verdicts
        assert (verdict.accepted.tolist(), verdict.past.any(), earlier.open) == ([True, False, False], False, ())
    assert [(each.subject.group, each.rule.min) for each in alarms.open] == [("g00", 0.8)]
    assert "expired at 1970-02-05" in notices(expired)[0]


def test_it_pages_past_its_own_limit_and_clears_within_it():
    counts = story((600, 0.5), (100, 0.2), (100, 0.6))
    (*_, breached), (*_, recovered) = watch(counts, configured(accepted=[ENTRY]), [700, 800])
    assert [(each.subject.group, each.rule.min) for each in breached.open] == [("g00", 0.4)]
    assert (recovered.open, recovered.ended[0].end_reason) == ((), EndReason.CLEARED)


@pytest.mark.parametrize(("group", "ends"), [("g00", True), ("g01", False)])
def test_an_acceptance_ends_the_breach_of_its_own_group_and_no_other(group, ends):
    counts, plain, model = story((MONTH, 0.5)), configured(), configured(accepted=[ENTRY | {"group": group}])
    _, alarms = evaluate(counts, plain.spec, plain.rules, Alarms(), 30 * DAY)
    _, after = evaluate(counts, model.spec, model.rules, alarms, 30 * DAY + 60)
    assert [each.started for each in after.open] == ([] if ends else [30 * DAY])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"metric": "accuracy_gap"}, 'accepted.0.metric: no rule judges groups on "accuracy_gap"'),
        ({"attribute": "h"}, 'accepted.0.attribute: no "h"'),
        ({"min": 0.9}, "accepted.0.min: must be below the rule's 0.8"),
        ({"min": 0}, "so 0 is no limit"),
        ({"max": 2}, "accepted.0.max: the rule on disparate_impact has no max"),
        ({"segment": "x"}, "applies only to a model with split_by"),
        ({"class": "x"}, "accepted.0.class"),
    ],
)
def test_an_acceptance_that_can_have_no_effect_is_refused(changes, words):
    with pytest.raises(ConfigError, match=words):
        configured(accepted=[ENTRY | changes])


@pytest.mark.parametrize("groups", [("a", "b"), ("a & b", "c"), ("a", 'b & "c"'), ("<25", "x\ny")])
def test_an_intersection_is_taken_apart_again(groups):
    assert parts_of("g & h", intersect(groups)) == set(zip("gh", groups, strict=True))


@pytest.fixture
def two_disparities(sqlite):
    """Groups a and b of g get half the approval of c, whatever their h."""
    rng = np.random.default_rng(0)
    drawn = zip(
        rng.uniform(0, 5, 20_000), rng.choice(["a", "b", "c"], 20_000), rng.choice(["x", "y"], 20_000), strict=True
    )
    rows = [
        (int(NOW - age * DAY), str(g), str(h), int(rng.random() < (0.6 if g == "c" else 0.3))) for age, g, h in drawn
    ]
    sqlite.create("predictions", {"ts": "int", "g": "text", "h": "text", "pred": "int"}, rows)
    rules = [{"metric": "disparate_impact", "min": 0.8}, {"metric": "demographic_parity_gap", "max": 0.1}]
    model = {"outcomes": None, "predictions": {"id": None}, "attributes": {"h": {}}, "intersections": [["g", "h"]]}
    return lambda **changes: sqlite.watch(model | {"rules": rules} | changes).refresh()


def test_each_disparity_has_one_leading_breach(two_disparities):
    samples = two_disparities().select("fairness_breach_follows")
    leading = [(each.labels["metric"], each.labels["group"]) for each in samples if not each.value]
    assert (sorted(leading), len(samples)) == ([("disparate_impact", "a"), ("disparate_impact", "b")], 12)


def test_an_acceptance_covers_the_intersections_within_its_group(two_disparities):
    scrape = two_disparities(accepted=[ENTRY | {"group": "a", "min": 0.3, "until": "2030-01-01"}])
    breached = {
        each.labels["group"] for each in scrape.select("fairness_breach", metric="disparate_impact") if each.value
    }
    assert breached == {"b", "b & x", "b & y"}
    assert {each.labels["group"]: each.value for each in scrape.select("fairness_accepted")} == {
        "a": 1,
        "a & x": 1,
        "a & y": 1,
    }
    assert scrape.value("fairness_accepted_until_timestamp_seconds") == 1893456000
