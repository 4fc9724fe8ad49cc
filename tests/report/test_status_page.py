"""The status page in a real browser."""

from dataclasses import replace

import pytest

from exporter.state.jobs import JobStatus, Trigger, create_job, save_job
from tests.report.logs import SCRIPT, cell, create, create_unfair, daily, overflows
from tests.stores import DAY, HOUR, NOW

MODEL = {"min_group_size": 30}
GREEN = ".badge.within_limits"


@pytest.fixture
def show(show_page):
    return lambda watch=None, **changes: show_page(MODEL | changes, watch)


def headline(page):
    return page.inner_text(".headline .badge"), page.inner_text(".sentence")


@pytest.mark.parametrize("width", [1280, 360])
def test_a_breach_is_told_in_a_sentence_a_table_and_a_chart(sqlite, page, show, width):
    create_unfair(sqlite)
    page.set_viewport_size({"width": width, "height": 800})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    scrape = show().scrape()
    badge, sentence = headline(page)
    assert badge == "Breach"
    assert sentence.startswith("Disparate impact for g = women went below its limit of 0.8.")
    assert "at 0.500. It is 0.500 over 30d." in sentence
    lower, upper = (
        scrape.value("fairness_disparate_impact_bound", window="30d", group="women", side=side)
        for side in ("lower", "upper")
    )
    assert cell(page, "women", "Disparate impact") == f"Breach 0.500 {lower:.3f} to {upper:.3f}"
    assert cell(page, "men", "Disparate impact") == "1.000 reference"
    assert cell(page, "women", "Favorable rate") == "40.0%"
    assert cell(page, "women", "Predictions") == "1,000"
    chart = page.locator("figure", has_text="Disparate impact")
    women = chart.locator(".legend li", has_text="women").get_attribute("class")
    line, band, limit = (chart.locator(path).bounding_box() for path in (f".line.{women}", f".band.{women}", ".limit"))
    assert limit["y"] < band["y"] < line["y"] < band["y"] + band["height"]
    assert "Open Disparate impact for g = women: 0.500 against men" in " ".join(page.inner_text(".episodes").split())
    assert not overflows(page)
    assert requests == [page.url]


def test_a_breach_that_the_whole_window_does_not_show_yet_is_explained(sqlite, page, show):
    create(sqlite, daily("a", 80, 100), daily("b", 80, 100, range(3, 20)), daily("b", 20, 100, range(3)))
    show()
    assert "at 0.250. It is still 0.887 over the whole 30d window." in headline(page)[1]


def test_a_group_named_like_a_script_stays_text(sqlite, page, show):
    create_unfair(sqlite)
    show()
    assert cell(page, SCRIPT, "Favorable rate") == "76.0%"
    assert SCRIPT in page.locator(".legend li").all_inner_texts()
    assert page.locator("script").count() == 0


def test_the_policy_stops_a_script_that_got_in(sqlite, page, show):
    create_unfair(sqlite)
    show()
    page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert page.evaluate("window.ran") is None
    assert "Content Security Policy" in page.errors[0]
    page.errors.clear()


def test_rare_groups_are_only_shown_pooled(sqlite, page, show):
    create_unfair(sqlite)
    show()
    assert "tiny" not in page.content()
    assert cell(page, "(rare)", "Predictions") == "4"
    assert cell(page, "(rare)", "Favorable rate") == "withheld small_group"


def test_a_fair_model_is_green(sqlite, page, show):
    create(sqlite, daily("a", 40, 50), daily("b", 38, 50))
    show()
    assert headline(page) == ("Within limits", "Every group is within the limits of every rule.")
    assert page.locator(f".headline {GREEN}").count() == 1


def test_a_group_without_outcomes_keeps_the_model_from_being_green(sqlite, page, show):
    create(sqlite, daily("a", 40, 50), daily("b", 38, 50), daily("c", 38, 50, labelled=False))
    show()
    badge, sentence = headline(page)
    assert badge == "Partly judged"
    assert "2 of 9 checks cannot be judged, such as equal opportunity gap for g = c" in sentence
    assert cell(page, "c", "Accuracy gap") == "withheld no_outcomes"


@pytest.mark.parametrize(
    ("groups", "changes", "why"),
    [("a", {}, "no other group"), ("", {}, "no predictions"), ("abc", {"max_groups": 2}, "more distinct values")],
)
def test_what_cannot_be_judged_is_never_green(sqlite, page, show, groups, changes, why):
    create(sqlite, *(daily(group, 40, 50) for group in groups))
    show(**changes)
    badge, sentence = headline(page)
    assert badge == "Not judged"
    assert why in sentence
    assert page.locator(GREEN).count() == 0


def test_a_model_not_yet_counted_says_so(sqlite, page, show):
    create(sqlite)
    show(sqlite.watch())
    assert headline(page)[0] == "Starting"


def test_a_model_whose_predictions_stopped_is_not_green(sqlite, page, show):
    create(sqlite, daily("a", 40, 50, range(3, 20)), daily("b", 38, 50, range(3, 20)))
    show()
    assert headline(page) == ("Stopped", "No prediction has arrived for 3.1 days.")


@pytest.mark.parametrize(("silence", "overdue"), [(25 * HOUR, False), (25 * HOUR + 1, True)])
def test_predictions_count_as_stopped_from_the_same_second_as_in_the_alert(sqlite, silence, overdue):
    create(sqlite, daily("a", 40, 50, [0]))
    watch = sqlite.watch()
    watch.refresh(silence - 2 * HOUR)
    assert watch.publisher.model_states()["m"].overdue == silence * overdue


@pytest.mark.parametrize(("approved", "expected"), [(38, "Failing"), (20, "Breach")])
def test_an_outage_withdraws_the_numbers_and_keeps_the_breach(sqlite, page, show, approved, expected):
    create(sqlite, daily("a", 40, 50), daily("b", approved, 50))
    watch = show()
    sqlite.execute("DROP TABLE predictions")
    watch.refresh(HOUR)
    page.reload()
    assert headline(page)[0] == expected
    assert "Refreshing fails" in page.inner_text(".headline")
    assert page.locator(f"table, {GREEN}").count() == 0


def test_ended_breaches_and_jobs_are_listed(sqlite, state, page, show):
    create(sqlite, daily("a", 40, 50), daily("b", 20, 50))
    watch = show(predictions={"person": False})
    job = create_job(state, "m", Trigger.BREACH, NOW, lambda _: "")
    save_job(state, replace(job, status=JobStatus.REJECTED, reason=f"lost {SCRIPT}", finished=NOW), NOW)
    mended = daily("a", 400, 500, [-1, -2]) + daily("b", 400, 500, [-1, -2])
    sqlite.insert("predictions", [(id_, *row[1:]) for id_, row in enumerate(mended, 10_000)])
    watch.refresh(DAY)
    watch.refresh(DAY)
    page.reload()
    ended = page.locator(".episodes li", has_text="Disparate impact").inner_text()
    assert ended.startswith("Ended")
    assert ended.endswith("cleared")
    assert f"Rejected lost {SCRIPT}" in " ".join(page.inner_text(".jobs").split())


def test_the_worst_segment_is_shown_and_the_others_are_a_click_away(sqlite, page, show):
    odd = 'a&b="c" #1'
    fair = daily("a", 40, 50, part=odd) + daily("b", 38, 50, part=odd)
    create(sqlite, fair, daily("a", 40, 50, part="z"), daily("b", 20, 50, part="z"))
    show(split_by="part")
    assert "for g = b, segment z went below" in headline(page)[1]
    assert cell(page, "b", "Favorable rate") == "40.0%"
    page.get_by_role("link", name=odd).click()
    assert page.inner_text("h3.segment") == f"Segment {odd} Within limits"
    assert cell(page, "b", "Favorable rate") == "76.0%"


def test_a_multiclass_model_is_shown_class_by_class(sqlite, page, show):
    create(sqlite, daily("a", 40, 50), daily("b", 20, 50))
    rules = [{"metric": "disparate_impact", "class": 1, "min": 0.8}]
    show(task="multiclass", outcomes={"favorable": None}, rules=rules)
    assert "for g = b, class 1 went below" in headline(page)[1]
    page.get_by_role("link", name="g, class 0").click()
    assert cell(page, "a", "Class rate ratio").startswith("0.333 ")


@pytest.mark.parametrize(("rules", "expected"), [(None, "No rule"), ([{"metric": "mean_error", "max": 0.1}], "Breach")])
def test_a_regression_shows_its_means(sqlite, page, show, rules, expected):
    create(sqlite, daily("a", 40, 50), daily("b", 20, 50))
    show(task="regression", outcomes={"favorable": None}, rules=rules)
    assert headline(page)[0] == expected
    assert cell(page, "b", "Mean prediction").startswith("0.400 ")
    assert page.locator("path.line").count() == (2 if rules else 0)


def test_each_source_of_bias_has_its_sign_or_says_what_it_needs(sqlite, page, show):
    create(sqlite, daily("a", 40, 50, part="north"), daily("b", 20, 50, part="south"))
    rules = [{"metric": "proxy_strength", "max": 0.5}]
    show(attributes={"g": {"population": {"a": 0.2, "b": 0.8}}}, features=["part"], rules=rules)
    told = {text.split()[0]: " ".join(text.split()) for text in page.locator(".source").all_inner_texts()}
    assert list(told) == ["Historical", "Representation", "Measurement", "Deployment", "Automation", "Feedback"]
    assert "Bias amplification 0.400 g = b" in told["Historical"]
    assert "Representation ratio 0.625 g = b" in told["Representation"]
    assert "Proxy strength 1.000 g, feature part" in told["Measurement"]
    assert "Not measured: needs baseline" in told["Deployment"]
    assert cell(page, "Proxy strength of g, feature part", "Value") == "Breach 1.000"


def test_a_falling_share_is_shown_as_a_sign_of_a_loop(sqlite, page, show):
    leaving = (daily("b", 5 + 2 * day, 10 + 4 * day, [day]) for day in range(30))
    create(sqlite, daily("a", 50, 100, range(30)), *leaving)
    show()
    assert "Group share falling seen g = b" in " ".join(page.locator(".source").last.inner_text().split())
