"""A non-answer says only that the group is not known, so its rows count as missing."""

import pytest

from exporter.core.values import is_non_answer, normalise
from tests.stores import DAY, NOW

COLUMNS = {"id": "int", "ts": "int", "g": "text", "h": "text", "pred": "int"}
MODEL = {"outcomes": None, "min_group_size": 30}
NON_ANSWERS = (
    "Prefer not to say|prefer_not_to_answer|I don\u2019t wish to answer|I do not want to disclose|Declined|"
    "Sex Not Available|not available|Not applicable|N/A|n.a.|#N/A|<NA>|nan|NaN|NULL|(null)|\\N|?|-|Unknown|"
    "Information not provided by applicant in mail, Internet, or telephone application|Patient refused|"
    "Not Specified|undisclosed|Don't know|No answer|Choose not to disclose|Race unknown|Decline to self-identify|"
    "Unable to obtain|XNA|Free Form Text Only"
)
ANSWERS = "NA|None|No|Other|Non-binary|Not Hispanic or Latino|Not disabled|Nana|No religion|Namibia|U|0|-1|Not married"


def fill(store, approved):
    """Each group has 200 rows, of which so many are approved."""
    rows = [(i, int(NOW - DAY), g, "x", int(i < k)) for g, k in approved.items() for i in range(200)]
    store.create("predictions", COLUMNS, rows)


def test_the_usual_spellings_are_non_answers_and_real_groups_are_not():
    assert [value for value in NON_ANSWERS.split("|") if not is_non_answer(normalise(value))] == []
    assert [value for value in ANSWERS.split("|") if is_non_answer(normalise(value))] == []


def test_non_answers_are_missing_without_a_map_and_the_output_says_which(store):
    fill(store, {"female": 116, "male": 120, "Sex Not Available": 200, "nan": 10})
    changes = MODEL | {"attributes": {"h": {}}, "intersections": [["g", "h"]]}
    report, scrape = store.audit(changes), store.watch(changes).refresh()
    assert report["findings"] == report["breaches"] == []
    missing = [(g["attribute"], g["predictions"]) for g in report["groups"] if g["group"] == "(missing)"]
    assert missing == [("g", 400), ("g & h", 400)]
    taken = {"nan": 200, "sex not available": 200}
    assert {entry["value"]: entry["rows"] for entry in report["models"][0]["non_answers"]} == taken
    assert {s.labels["value"]: s.value for s in scrape.select("fairness_non_answer_rows", attribute="g")} == taken


@pytest.mark.parametrize("options", [{"map": {"unknown": "unknown"}}, {"reference": "unknown"}])
def test_a_config_that_names_a_non_answer_keeps_it_as_a_group(sqlite, options):
    fill(sqlite, {"a": 100, "Unknown": 200})
    report = sqlite.audit(MODEL | {"attributes": {"g": options}})
    assert [(finding["group"], finding["value"]) for finding in report["findings"]] == [("a", 0.5)]
    assert report["models"][0]["non_answers"] == []


def test_na_is_compared_but_is_not_the_reference_by_default(sqlite):
    fill(sqlite, {"female": 116, "male": 120, "NA": 200})
    groups = sqlite.groups(MODEL)
    ratios = {"female": 116 / 120, "male": 1, "na": 200 / 120}
    for metric in ("disparate_impact", "impact_ratio"):
        assert {name: group[metric] for name, group in groups.items()} == pytest.approx(ratios)
    assert sqlite.audit(MODEL)["breaches"] == []
    named = sqlite.groups(MODEL | {"attributes": {"g": {"map": {"NA": "north america"}}}})
    assert named["male"]["disparate_impact"] == 0.6


def test_na_is_in_breach_like_any_group(sqlite):
    fill(sqlite, {"eu": 160, "NA": 40})
    assert [(breach["group"], breach["reference"]) for breach in sqlite.audit(MODEL)["breaches"]] == [("na", "eu")]


def test_the_only_other_group_does_not_pass_against_itself(sqlite):
    fill(sqlite, {"eu": 40, "NA": 160})
    [entry] = sqlite.audit(MODEL)["models"][0]["not_judged"]
    assert "Say what it is with map or reference" in entry["advice"]
