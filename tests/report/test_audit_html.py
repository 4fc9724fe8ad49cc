"""`audit --format html` in a real browser."""

import json

import pytest

from exporter.core.durations import format_instant
from tests.report.logs import SCRIPT, cell, create, create_unfair, daily, overflows
from tests.servers import run_command
from tests.stores import DAY, NOW


@pytest.fixture
def show(show_report):
    return lambda **changes: show_report({"min_group_size": 30} | changes)


@pytest.mark.parametrize("width", [1280, 360])
def test_the_report_shows_the_numbers_of_the_json(sqlite, page, show, width):
    create_unfair(sqlite)
    page.set_viewport_size({"width": width, "height": 800})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    show()
    women = sqlite.groups({"min_group_size": 30})["women"]
    expected = "Significant 0.500 {disparate_impact_lower:.3f} to {disparate_impact_upper:.3f}".format(**women)
    assert cell(page, "women", "Disparate impact") == expected
    assert cell(page, "Disparate impact for g = women", "Value") == expected
    assert cell(page, "Disparate impact for g = women", "Against") == "men"
    assert page.inner_text(".sentence") == (
        "Disparate impact for g = women is in breach at the end of the period, on predictions since "
        "2026-05-27 10:00:00 UTC. So is 1 more check. 2 values are past a limit, 2 significantly."
    )
    assert cell(page, SCRIPT, "Favorable rate") == "76.0%"
    assert page.locator("script").count() == 0
    assert not overflows(page)
    assert requests == [page.url]


def test_no_table_is_cut_off_in_print(sqlite, page, show):
    create_unfair(sqlite)
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 within its margins
    page.emulate_media(media="print")
    show(predictions={"score": "pred", "decision": "label"}, control="part")
    assert not overflows(page)


def test_a_small_group_is_shown_marked_and_not_compared(sqlite, page, show):
    create_unfair(sqlite)
    show()
    assert cell(page, "tiny *", "Favorable rate") == "25.0% small_group"
    assert cell(page, "tiny *", "Disparate impact") == "withheld small_group"


def test_the_report_says_what_stands_behind_its_numbers(sqlite, page, show):
    create(sqlite, daily("a", 40, 50), daily("b", 38, 50))
    sqlite.execute("UPDATE predictions SET pred = NULL WHERE id < 7")
    show(attributes={"g": {"reference": "b"}}, outcomes={"matures_after": "2d"})
    said = dict(zip(page.locator("dt").all_inner_texts(), page.locator("dd").all_inner_texts(), strict=True))
    basis = page.inner_text(".basis")
    assert "From 2026-05-16 12:00:00 UTC to 2026-06-15 12:30:01 UTC." in basis
    assert "to 2026-06-13 12:00:00 UTC. They take 2 days to mature." in basis
    assert "Against g = b." in basis
    assert said["Rows left out"] == "7 for missing_prediction."
    assert "95%" in said["Intervals"]
    assert said["Disparate impact"].startswith("The group's favorable rate ÷ the reference's")


def test_local_law_144_gets_its_figures_and_no_claim(sqlite, page, show):
    create(sqlite, daily("a", 40, 50), daily("b", 20, 50), daily("c", 9, 10, [1]), daily(None, 5, 5))
    show()
    assert [cell(page, group, "Impact ratio") for group in ("a", "b", "c †")] == ["0.889", "0.444", "1.000"]
    assert "Unknown g: 100 predictions." in page.inner_text(".attribute")
    assert "make no claim of compliance" in page.inner_text(".about")


@pytest.mark.parametrize(
    ("changes", "section", "column", "expected"),
    [
        ({"split_by": "part"}, "By g, segment x", "Favorable rate", "40.0%"),
        ({"task": "multiclass", "outcomes": {"favorable": None}}, "By g, class 0", "Class rate", "60.0%"),
        ({"task": "regression", "outcomes": {"favorable": None}}, "By g", "Mean error", "−0.100"),
        ({"features": ["pred"], "outcomes": None}, "By g", "Favorable rate", "40.0%"),
    ],
)
def test_every_kind_of_model_has_a_report(sqlite, page, show, changes, section, column, expected):
    create(sqlite, daily("a", 40, 50, part="x"), daily("b", 20, 50, part="x"))
    show(**changes)
    assert cell(page.locator(".attribute", has_text=section), "b", column).split()[0] == expected


def test_a_period_without_predictions_is_not_a_pass(sqlite, page, show):
    create(sqlite)
    show()
    assert page.inner_text(".headline .badge") == "Not judged"
    assert "Could not be judged" in page.inner_text(".basis")


def test_the_command_prints_the_report_and_names_a_model_that_failed(sqlite, page, tmp_path):
    create_unfair(sqlite)
    document = sqlite.document()
    document["models"]["gone"] = sqlite.document({"predictions": {"table": "dropped"}})["models"]["m"]
    (tmp_path / "fairness.yaml").write_text(json.dumps(document))
    period = "--since", format_instant(NOW - 30 * DAY), "--until", format_instant(NOW)
    done = run_command("audit", "--format", "html", *period, cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 2
    page.set_content(done.stdout)
    assert "This report is incomplete: models.gone" in page.inner_text(".notice")
    assert cell(page, "women", "Favorable rate") == "40.0%"
