"""How the page and `audit` tell of people who recur, renamed groups, a worsening, and a source that is catching up."""

import io
from dataclasses import replace

import pytest
from rich.console import Console

from exporter.analysis.audit import Period, audit
from exporter.core.durations import format_instant
from exporter.report.audit_terminal import print_tables
from tests.report.logs import cell, create, daily
from tests.stores import DAY, NOW

MODEL = {
    "outcomes": None,
    "min_group_size": 30,
    "predictions": {"person": False},
    "rules": [{"metric": "disparate_impact", "min": 0.8}],
}


def terminal(store, model):
    out = io.StringIO()
    print_tables([audit(*store.open(model), Period(), NOW)], Console(file=out, width=200))
    return out.getvalue()


def test_people_are_shown_and_decide_which_group_is_small(sqlite, page, show_page, show_report):
    rows = [*daily("a", 40, 50), *daily("b", 38, 50), *daily("few", 2, 5)]
    sizes = {"a": 50, "b": 50, "few": 5}
    create(sqlite, [(*row[:-1], f"{row[2]}{n % sizes[row[2]]}") for n, row in enumerate(rows)])
    model = MODEL | {"predictions": {"person": "part"}}
    found = {name: (each["predictions"], each["people"], each["small"]) for name, each in sqlite.groups(model).items()}
    assert found == {"a": (1000, 50, False), "b": (1000, 50, False), "few": (100, 5, True)}
    assert "people" not in sqlite.groups(MODEL)["a"]
    assert "* Too few people" in terminal(sqlite, model)
    show_page(model)
    assert cell(page, "a", "People") == "50"
    show_report(model)
    assert cell(page, "few *", "People") == "5"
    assert "30 people, however many rows they have." in page.inner_text(".basis")


def test_people_who_seem_to_recur_are_a_notice(sqlite, page, show_page):
    create(sqlite, daily("a", 240, 300), daily("b", 220, 300), daily("few", 2, 5))
    model = MODEL | {"predictions": {}}
    [notice] = sqlite.audit(model)["notices"]
    assert notice["text"].startswith("models.m.predictions.person: the same people seem")
    assert sqlite.groups(model)["few"]["small"]
    show_page(model)
    assert page.inner_text(".notice") == notice["text"]


def create_renamed(store):
    """Ten days ago m and f became male and female, and the ratio went from 0.5 to 0.95."""
    before, since = range(10, 25), range(10)
    old = daily("m", 50, 100, before) + daily("f", 20, 80, before)
    create(store, old, daily("male", 80, 100, since), daily("female", 61, 80, since))


def test_after_a_renaming_the_page_says_what_its_numbers_cover(sqlite, page, show_page):
    create_renamed(sqlite)
    show_page(MODEL)
    assert page.inner_text(".headline .badge") == "Partly judged"
    assert page.inner_text(".sentence").endswith("so it is not compared with those that do.")
    assert 'map: {"f": "female", "m": "male"}' in page.inner_text(".notice")
    assert page.inner_text(".renaming").startswith("Groups seem to have been renamed at 2026-06-06 10:00:00 UTC.")
    assert "at least 0.8, the time since the renaming" in page.inner_text("thead")
    assert cell(page, "female", "Disparate impact").startswith("0.953 ")
    assert cell(page, "f", "Disparate impact") == "withheld vanished"
    assert "vanished The group no longer gets predictions" in page.inner_text(".attribute")
    assert "Predictions before the renaming are left out" in page.inner_text("figure")
    days = [text for text in page.locator("svg text").all_text_contents() if text.startswith(("May", "Jun"))]
    assert days
    assert all("Jun 06" <= day <= "Jun 15" for day in days)


def test_after_a_renaming_an_audit_says_what_its_numbers_cover(sqlite, page, show_report):
    create_renamed(sqlite)
    groups = sqlite.groups(MODEL)
    assert groups["female"]["compared_since_renaming"]
    assert groups["f"]["withheld"]["disparate_impact"] == "vanished"
    assert "use only the predictions since then" in terminal(sqlite, MODEL)
    show_report(MODEL)
    assert "use only the predictions since then" in page.inner_text(".renaming")
    assert "The group no longer gets predictions" in page.inner_text(".about")


@pytest.mark.parametrize("is_renamed", [True, False], ids=["renamed", "stopped"])
def test_an_audit_finds_the_disparity_of_a_group_that_did_not_last(sqlite, page, show_report, is_renamed):
    if is_renamed:
        create_renamed(sqlite)
    else:
        create(
            sqlite, daily("m", 50, 100, range(25)), daily("x", 50, 100, range(25)), daily("f", 20, 80, range(10, 25))
        )
    [finding] = sqlite.audit(MODEL)["findings"]
    assert (finding["group"], finding["value"], finding["significant"]) == ("f", pytest.approx(0.5), True)
    assert finding["until"].startswith("2026-06-0")
    assert f"is 0.500 for f (g) until {finding['until']}, past" in terminal(sqlite, MODEL)
    show_report(MODEL)
    assert ", until 2026-06-0" in page.inner_text(".findings")
    assert "0.500" in page.inner_text(".findings")


def test_a_worsening_is_told_against_the_baseline(sqlite, page, show_page, show_report):
    create(sqlite, daily("a", 80, 100, range(60)), daily("b", 76, 100, range(30, 60)), daily("b", 56, 100, range(30)))
    baseline = {"since": format_instant(NOW - 60 * DAY), "until": format_instant(NOW - 31 * DAY)}
    model = MODEL | {"baseline": baseline, "rules": [{"metric": "disparate_impact", "max_worsening": 0.05}]}
    show_page(model)
    sentence = page.inner_text(".sentence")
    assert sentence.startswith("Disparate impact worsening for g = b went above its limit of 0.05.")
    assert sentence.endswith("It is +0.250 over 30d. In the baseline, the disparate impact was 0.950.")
    assert "Zero is the baseline, and higher is worse" in page.inner_text("figure")
    line, limit = (page.locator(path).bounding_box()["y"] for path in (".line", ".limit"))
    assert line < limit
    b = sqlite.groups(model)["b"]
    assert b["disparate_impact_worsening"] == pytest.approx(0.25)
    assert b["disparate_impact_worsening_lower"] < 0.25 < b["disparate_impact_worsening_upper"]
    assert "accuracy_worsening" not in b
    show_report(model)
    assert cell(page, "b", "Disparate impact worsening").startswith("Significant +0.250")
    assert "How much lower the disparate impact is than in the baseline." in page.inner_text(".definitions")


def test_nothing_is_green_while_the_source_is_catching_up(sqlite, page, show_page):
    def color():
        return page.locator("figcaption .badge").evaluate("badge => getComputedStyle(badge).color")

    create(sqlite, daily("a", 40, 50), daily("b", 38, 50))
    watch = show_page(MODEL)
    green = color()
    state = watch.publisher.model_states()["m"]
    watch.publisher.model_states = lambda: {"m": replace(state, health=replace(state.health, catching_up=True))}
    page.reload()
    assert page.inner_text(".headline .badge") == "Catching up"
    assert color() != green
