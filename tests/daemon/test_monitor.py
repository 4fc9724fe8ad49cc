"""What one model's gauges say as time passes."""

from itertools import count

from tests.stores import DAY, HOUR, NOW, at

COLUMNS = {"id": "int", "ts": "time", "g": "text", "pred": "int", "label": "int"}
IDS = count()


def rows(group, number, favored, age=HOUR):
    return [(next(IDS), at(NOW - age), group, int(i < favored), None) for i in range(number)]


def groups(scrape, name="fairness_predictions", **labels):
    return {sample.labels["group"]: sample.value for sample in scrape.select(name, **labels)}


def test_a_group_that_leaves_the_window_leaves_the_exposition(sqlite):
    sqlite.create("predictions", COLUMNS, rows("stays", 5, 2) + rows("leaves", 5, 2, age=DAY))
    watch = sqlite.watch({"windows": ["1d"]})
    scrape = watch.refresh()
    assert groups(scrape) == {"stays": 5, "leaves": 5}
    assert scrape.value("fairness_window_start_timestamp_seconds") == NOW - DAY - 1800
    assert "leaves" not in watch.refresh(HOUR).text


def test_rare_groups_are_pooled_and_small_ones_have_no_rate(sqlite):
    thin = rows("thin", 10, 5) + rows("thin", 25, 5, age=3 * DAY)
    sqlite.create("predictions", COLUMNS, rows("a", 40, 20) + thin + rows("x@example.org", 2, 2) + rows("y", 29, 0))
    scrape = sqlite.watch({"min_group_size": 30}).refresh()
    assert "example.org" not in scrape.text
    assert groups(scrape, window="1d") == {"a": 40, "thin": 10, "(rare)": 31}
    assert set(groups(scrape, "fairness_favorable_rate", window="1d")) == {"a", "(rare)"}
    assert groups(scrape, "fairness_disparate_impact", window="1d") == {}
    assert set(groups(scrape, "fairness_disparate_impact", window="7d")) == {"a", "thin"}
    assert set(groups(scrape, "fairness_withheld", window="1d", reason="small_group")) >= {"thin"}
    assert {name for name, group in sqlite.groups({"min_group_size": 30}).items() if group["small"]} == {
        "x@example.org",
        "y",
    }


def test_a_group_with_over_a_tenth_unusable_is_withheld(sqlite):
    strays = [(next(IDS), at(NOW - HOUR), group, 7, None) for group in "abb"]
    sqlite.create("predictions", COLUMNS, rows("a", 9, 4) + rows("b", 9, 4) + strays)
    scrape = sqlite.watch({"windows": ["1d"], "predictions": {"positive": 1, "negative": 0}}).refresh()
    assert set(groups(scrape, "fairness_selection_rate")) == {"a"}
    assert groups(scrape, "fairness_withheld", reason="unusable_rows") == {"b": 1}
    assert scrape.value("fairness_unusable_rows", reason="unlisted_prediction") == 3


def test_groups_that_pile_up_over_time_are_withheld_too(sqlite, caplog):
    sqlite.create(
        "predictions", COLUMNS, [row for i in range(5) for row in rows(f"person{i}", 2, 1, age=i * 7 * DAY + 9)]
    )
    scrape = sqlite.watch({"max_groups": 4}).refresh()
    assert "person" not in scrape.text + caplog.text
    assert "models.m.attributes.g: has more than 4 groups" in caplog.text
    assert scrape.value("fairness_withheld", window="30d", attribute="g", reason="too_many_groups") == 1
    assert scrape.value("fairness_up") == 1


def test_a_failure_shows_at_once_and_rates_go_after_five_intervals(sqlite):
    sqlite.create("predictions", COLUMNS, rows("a", 5, 2))
    watch = sqlite.watch({"windows": ["1d"]})
    watch.refresh()
    sqlite.execute("ALTER TABLE predictions RENAME TO elsewhere")
    for _ in range(5):
        scrape = watch.refresh(60)
        assert (scrape.value("fairness_up"), scrape.value("fairness_selection_rate")) == (0, 0.4)
    scrape = watch.refresh(1)
    assert scrape.value("fairness_selection_rate") is None
    assert scrape.value("fairness_last_refresh_timestamp_seconds") == NOW


def test_an_empty_table_is_no_error_and_its_first_rows_are_read(sqlite):
    sqlite.create("predictions", COLUMNS)
    watch = sqlite.watch({"windows": ["1d"]})
    scrape = watch.refresh()
    assert (scrape.value("fairness_up"), scrape.value("fairness_withheld", reason="no_predictions")) == (1, 1)
    sqlite.insert("predictions", rows("a", 5, 2))
    scrape = watch.refresh(60)
    assert (groups(scrape), scrape.value("fairness_last_prediction_timestamp_seconds")) == ({"a": 5}, NOW - HOUR)


def test_new_segments_appear_by_themselves_with_their_own_reference(sqlite):
    sqlite.create("predictions", COLUMNS, [(0, *row[1:]) for row in rows("a", 10, 8) + rows("b", 10, 4)])
    watch = sqlite.watch({"windows": ["1d"], "split_by": "id", "predictions": {"id": None}})
    watch.refresh()
    sqlite.insert("predictions", [(1, *row[1:]) for row in rows("a", 10, 2) + rows("b", 10, 5)])
    scrape = watch.refresh(60)
    assert groups(scrape, "fairness_disparate_impact", segment="0") == {"a": 1, "b": 0.5}
    assert groups(scrape, "fairness_disparate_impact", segment="1") == {"a": 0.4, "b": 1}


def test_further_metrics_are_exported_on_request(sqlite):
    sqlite.create("predictions", COLUMNS, [(i, at(NOW - HOUR), "a", i % 2, 1) for i in range(4)])
    assert sqlite.watch().refresh().select("fairness_false_negative_rate") == []
    asked = sqlite.watch({"export": "false_negative_rate"}).refresh()
    assert asked.value("fairness_false_negative_rate", window="1d") == 0.5


def test_a_segment_that_cannot_be_judged_is_named_unless_it_is_dormant(sqlite):
    customers = {
        "judged": rows("a", 40, 20) + rows("b", 40, 20),
        "one group": rows("a", 40, 20),
        "dormant": rows("a", 40, 20, age=3 * DAY) + rows("b", 40, 20, age=3 * DAY),
    }
    sqlite.create("predictions", COLUMNS | {"c": "text"}, [(*row, c) for c, own in customers.items() for row in own])
    watch = sqlite.watch({"split_by": "c", "rules": [{"metric": "disparate_impact", "min": 0.8, "window": "1d"}]})

    def judged(after):
        return {s.labels.get("segment"): s.value for s in watch.refresh(after).select("fairness_rule_judged")}

    assert not watch.scrape().select("fairness_rule_judged")
    assert judged(0) == {"judged": 1, "one group": 0}
    assert judged(2 * DAY) == {None: 0}
