"""An accepted disparity on the status page and in every format of `audit`: shown as accepted, and never as fair."""

import csv
import io
import json

import pytest

from exporter.core.durations import format_instant
from tests.report.logs import SCRIPT, cell, create, daily, overflows
from tests.servers import run_command
from tests.stores import DAY, NOW, merged

REASON = f"[bold]Short history {SCRIPT}"
ENTRY = {"metric": "disparate_impact", "attribute": "g", "group": "b", "min": 0.35}
TERMS = {"reason": REASON, "by": "Risk committee", "until": "2099-01-01"}
MODEL = {
    "outcomes": None,
    "min_group_size": 30,
    "predictions": {"person": False},
    "rules": [{"metric": "disparate_impact", "min": 0.8}],
    "accepted": [ENTRY | TERMS],
}
TOLD = (
    "Disparate impact for g = b is 0.500, below the rule's limit of 0.8. "
    f"That is accepted down to 0.35 by Risk committee until 2099-01-01 00:00:00 UTC: {REASON}."
)
GREEN = ".badge.within_limits"


def headline(page):
    return page.inner_text(".headline .badge"), page.inner_text(".sentence")


def command(store, output, **changes):
    path = store.folder / "fairness.yaml"
    path.write_text(json.dumps(store.document(merged(MODEL, changes) | {"outcomes": None})))
    period = "--since", format_instant(NOW - 30 * DAY), "--until", format_instant(NOW)
    return run_command("audit", "-c", path, "--format", output, *period)


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_shows_it_at_every_level_with_its_terms(sqlite, page, show_page, width):
    create(sqlite, daily("a", 40, 50, part="x"), daily("b", 20, 50, part="x"))
    page.set_viewport_size({"width": width, "height": 800})
    show_page(MODEL | {"split_by": "part"})
    assert headline(page) == ("Accepted", TOLD.replace("g = b", "g = b, segment x"))
    assert page.inner_text("h3.segment") == "Segment x Accepted"
    assert page.inner_text("figcaption") == "Disparate impact Accepted"
    assert cell(page, "b", "Disparate impact") == "Accepted 0.500 0.460 to 0.542 own limit: at least 0.35"
    assert page.locator("svg text.alarm").all_text_contents() == ["limit 0.8", "accepted limit 0.35 for b"]
    rule, line, own = (page.locator(path).first.bounding_box()["y"] for path in (".limit", ".line", ".limit.own"))
    assert rule < line < own
    assert page.locator(f"{GREEN}, script").count() == 0
    assert not overflows(page)


def test_a_check_that_cannot_be_judged_does_not_hide_it(sqlite, page, show_page):
    create(sqlite, daily("a", 40, 50), daily("b", 20, 50), daily("c", 38, 50, labelled=False))
    rules = [*MODEL["rules"], {"metric": "accuracy_gap", "max": 0.1}]
    show_page({key: value for key, value in MODEL.items() if key != "outcomes"} | {"rules": rules})
    badge, sentence = headline(page)
    assert badge == "Partly judged"
    assert sentence.startswith("1 disparity is past a rule's limit, and accepted. 1 of 6 checks cannot be judged")
    assert page.inner_text(".acceptance") == f"Accepted {TOLD}"


def test_a_group_within_the_rules_own_limit_needs_no_acceptance(sqlite, page, show_page):
    create(sqlite, daily("a", 40, 50), daily("b", 38, 50))
    show_page(MODEL)
    assert headline(page)[0] == "Within limits"
    assert sqlite.audit(MODEL)["accepted"] == []


def test_a_group_past_its_own_limit_is_described_against_that_limit(sqlite, page, show_page, show_report):
    create(sqlite, daily("a", 40, 50), daily("b", 10, 50))
    show_page(MODEL)
    assert headline(page)[1].startswith("Disparate impact for g = b went below its accepted limit of 0.35.")
    assert cell(page, "b", "Disparate impact").endswith("own limit: at least 0.35")
    show_report(MODEL)
    assert cell(page.locator(".findings"), "Disparate impact for g = b", "Limit") == "0.35 own limit"
    assert cell(page.locator(".breaches"), "Disparate impact for g = b", "Limit") == "0.35"
    assert "at least 0.35, accepted by Risk committee" in page.inner_text(".basis")
    done = command(sqlite, "table")
    assert done.returncode == 1
    assert "is 0.250 for b (g), past its accepted limit 0.35: significant" in done.stdout


def test_every_format_shows_it_and_none_fails(sqlite, page):
    create(sqlite, daily("a", 40, 50), daily("b", 20, 50))
    done = {output: command(sqlite, output) for output in ("table", "json", "csv", "html")}
    assert {each.returncode for each in done.values()} == {0}
    assert done["table"].stdout.strip().splitlines()[-2:] == [
        f"Accepted: {TOLD}",
        "1 disparity is past a rule's limit, and accepted. There is no finding.",
    ]
    records = json.loads(done["json"].stdout)
    assert records["findings"] == records["breaches"] == records["notices"] == []
    about = {"model": "m", "metric": "disparate_impact", "attribute": "g", "group": "b"}
    numbers = {"value": 0.5, "limit": 0.35, "rule_limit": 0.8}
    assert records["accepted"] == [about | numbers | TERMS | {"until": "2099-01-01T00:00:00Z"}]
    assert [row["accepted"] for row in csv.DictReader(io.StringIO(done["csv"].stdout))] == [
        "",
        f"disparate_impact: limit 0.35 by Risk committee until 2099-01-01 00:00:00 UTC: {REASON}.",
    ]
    page.set_content(done["html"].stdout)
    assert headline(page) == ("Accepted", TOLD)
    assert cell(page, "b", "Disparate impact").startswith("Accepted 0.500")
    assert page.locator(f"{GREEN}, script, .findings").count() == 0


def test_one_segments_report_does_not_name_anothers_acceptance(sqlite, page, show_report):
    create(sqlite, *(daily(g, n, 50, part=part) for part in ("north", "south") for g, n in (("a", 40), ("b", 20))))
    show_report(MODEL | {"split_by": "part", "accepted": [ENTRY | TERMS | {"segment": "north"}]}, segment="south")
    assert "north" not in page.content()
    assert "Risk committee" not in page.content()


def test_an_expired_acceptance_is_a_notice_everywhere(sqlite, page, show_page):
    create(sqlite, daily("a", 40, 50), daily("b", 20, 50))
    expired = [ENTRY | TERMS | {"until": "2026-06-01"}]
    notice = "the acceptance of disparate_impact for g = b expired at 2026-06-01T00:00:00Z"
    show_page(MODEL | {"accepted": expired})
    assert "went below its limit of 0.8" in headline(page)[1]
    assert notice in page.inner_text(".notice")
    for output in ("table", "json", "csv", "html"):
        done = command(sqlite, output, accepted=expired)
        assert done.returncode == 1
        assert notice in done.stdout
        assert (notice in done.stderr) == (output != "table")
