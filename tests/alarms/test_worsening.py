"""A rule against the model's own baseline."""

import numpy as np
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep

from benchmarks.alarms.detection import WATCHED, history, median_delay
from benchmarks.alarms.looks import first_breach
from benchmarks.alarms.world import MONTH, Traffic, configured
from benchmarks.alarms.worsening import WORSENING, with_baseline
from exporter.core.durations import format_instant
from exporter.core.errors import ConfigError
from tests.stores import DAY, NOW

BASELINE = {"since": format_instant(NOW - 60 * DAY), "until": format_instant(NOW - 40 * DAY)}


def test_a_fall_is_confirmed_in_half_the_time_and_a_steady_model_is_left_alone():
    rng, traffic = np.random.default_rng(0), Traffic(2, 0.1, 2000)

    def confirmed(*stages):
        return first_breach(with_baseline(history(rng, traffic, *stages), 30), WORSENING, WATCHED)

    assert median_delay([confirmed((MONTH, 0.95), (MONTH, 0.7)) for _ in range(30)]) <= 99
    assert not any(confirmed((2 * MONTH, 0.6)) for _ in range(30))


def test_a_lucky_baseline_of_few_rows_is_no_breach():
    rng, traffic = np.random.default_rng(0), Traffic(2, 0.1, 2000)
    assert not any(
        first_breach(with_baseline(history(rng, traffic, (2 * MONTH, 0.8)), 1), WORSENING, WATCHED) for _ in range(40)
    )


@pytest.fixture
def fallen(sqlite):
    """Group a was approved at 0.5 in the baseline and is at 0.3 now. Group b stays at 0.55, and c is new."""
    rng = np.random.default_rng(0)
    periods = [("a", 0.5, 50), ("b", 0.55, 50), ("a", 0.3, 5), ("b", 0.55, 5), ("c", 0.5, 5)]
    rows = [
        (int(NOW - (age + rng.uniform(-4, 4)) * DAY), group, int(i < 4000 * rate), i % 2)
        for group, rate, age in periods
        for i in range(4000)
    ]
    sqlite.create("predictions", {"ts": "int", "g": "text", "pred": "int", "label": "int"}, rows)
    return lambda *rules: {"predictions": {"id": None}, "baseline": BASELINE, "rules": list(rules)}


@pytest.mark.parametrize(
    ("metric", "worsened_by"),
    [
        ("disparate_impact", 0.2 / 0.55),
        ("demographic_parity_gap", 0.2),
        ("equal_opportunity_gap", 0.2),
        ("favorable_rate", 0.2),
    ],
)
def test_the_daemon_and_audit_report_it_under_its_own_name(sqlite, fallen, metric, worsened_by):
    model, name = fallen({"metric": metric, "max_worsening": 0.05}), f"{metric}_worsening"
    scrape, report = sqlite.watch(model).refresh(), sqlite.audit(model)
    assert {each.labels["group"]: each.value for each in scrape.select("fairness_breach", metric=name)} == {
        "a": 1,
        "b": 0,
    }
    assert scrape.value("fairness_rule_value", group="a") == pytest.approx(worsened_by)
    assert scrape.value("fairness_withheld", group="c", window="30d", reason="no_baseline") == 1
    assert [(each["metric"], each["group"]) for each in report["findings"] + report["breaches"]] == [(name, "a")] * 2
    assert report["breaches"][0]["value"] == pytest.approx(worsened_by, abs=0.15)


def test_its_bounds_include_the_uncertainty_of_the_baseline(sqlite, fallen):
    scrape = sqlite.watch(fallen({"metric": "favorable_rate", "max_worsening": 0.05})).refresh()
    bounds = [scrape.value("fairness_rule_bound", group="a", side=side) for side in ("lower", "upper")]
    assert bounds == pytest.approx(confint_proportions_2indep(2000, 4000, 1200, 4000, method="newcomb"))


def test_a_reference_that_alone_has_a_baseline_is_not_judged_against_itself(sqlite, fallen):
    model = fallen({"metric": "disparate_impact", "max_worsening": 0.05})
    model["predictions"]["where"] = f"g <> 'a' OR ts > {int(NOW - 30 * DAY)}"
    scrape = sqlite.watch(model).refresh()
    assert scrape.value("fairness_rule_judged", metric="disparate_impact_worsening") == 0


def test_one_entry_may_hold_both_kinds_of_limit():
    model = configured(rules=[{"metric": "disparate_impact", "min": 0.8, "max_worsening": 0.05}], baseline=BASELINE)
    assert [(rule.metric, rule.limits) for rule in model.rules] == [
        ("disparate_impact", {"min": 0.8}),
        ("disparate_impact_worsening", {"max": 0.05}),
    ]


@pytest.mark.parametrize(
    ("rule", "baseline", "words"),
    [
        ({"metric": "disparate_impact", "max_worsening": 0.05}, None, "needs a baseline"),
        ({"metric": "disparate_impact", "max_worsening": 5}, BASELINE, "write shares as 0.05"),
        ({"metric": "population_shift", "max_worsening": 0.05}, BASELINE, "does not apply to population_shift"),
    ],
)
def test_one_that_cannot_work_is_refused(rule, baseline, words):
    with pytest.raises(ConfigError, match=f"rules.0.max_worsening: .*{words}"):
        configured(rules=[rule], baseline=baseline)
