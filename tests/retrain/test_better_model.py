"""Whole jobs, which must be tuned and judged on the rows that breach, and must never accept a worse model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from exporter.alarms.episodes import AlarmSubject, Episode
from exporter.metrics.spec import Scope
from exporter.retrain.trainer.train import train
from tests.retrain.lending import among, log, request_for, split_of
from tests.retrain.test_trainer import impact, model_of
from tests.stores import DAY, NOW

SLOW_OUTCOMES = {"outcomes": {"matures_after": "90d"}}


def applicants(*periods, seed=0):
    """Returns rows over periods that end today, each given as (days, rows, how far group b's x lags).

    Group b lives in the south.
    """
    rng, rows = np.random.default_rng(seed), []
    end = NOW - DAY * sum(days for days, *_ in periods)
    for days, number, lag in periods:
        start, end = end, end + days * DAY
        for moment in np.linspace(start, end, number, endpoint=False):
            b = rng.random() < 0.5
            x = rng.normal(0.25 - lag * b)
            row = {"id": len(rows), "ts": int(moment), "g": "ab"[b], "x": x, "area": "South" if b else "North"}
            rows.append(row | {"pred": int(x > 0), "label": int(x + rng.normal() > 0)})
    return rows


def with_breach(request, days):
    """Returns the request with a confirmed breach for group b that began so many days ago."""
    [rule] = request.resolved.targets
    subject = AlarmSubject(rule.metric, rule.window, Scope("g"), "b")
    times = {"began": NOW - days * DAY, "evidence_from": NOW - days * DAY}
    evidence = {**times, "reference": "a", "value": 0.67, "rows": 500, "score": 10}
    return replace(request, breaches=(Episode(subject=subject, rule=rule, started=NOW, confirmed=NOW, **evidence),))


def test_a_live_model_that_passes_is_not_replaced_by_a_worse_one(sqlite):
    # The live model makes up for most of the lag. The candidate has only x, and cannot.
    rows = [row | {"pred": int(row["x"] + 0.35 * (row["g"] == "b") > 0)} for row in applicants((25, 2500, 0.5))]
    log(sqlite, rows)
    result = train(request_for(sqlite, {"retrain": {"features": ["x"]}}))
    assert result.details["candidate"]["disparate_impact"] < 0.8 < result.details["live"]["disparate_impact"]
    assert (result.status, result.artifact) == ("rejected", None)
    assert result.reason.startswith("the live model does not fail")
    assert "disparate_impact gets significantly worse" in result.reason


@pytest.mark.parametrize("max_rows", [200_000, 12_000])
@pytest.mark.parametrize("stored_breach", [False, True])
def test_a_job_is_tuned_and_judged_on_four_days_of_breach_whose_outcomes_take_ninety(sqlite, stored_breach, max_rows):
    rows = applicants((90, 9000, 0.24), (26, 20_000, 0.24), (4, 8000, 0.5))
    log(sqlite, [row | {"label": None} if row["ts"] > NOW - 90 * DAY else row for row in rows])
    request = request_for(sqlite, SLOW_OUTCOMES | {"retrain": {"max_rows": max_rows}})
    request = with_breach(request, 1) if stored_breach else request
    result, split = train(request), split_of(request)
    assert result.status == "accepted", result.reason
    assert result.details["live"]["disparate_impact"] == pytest.approx(0.67, abs=0.05)
    for part in (split.validation, split.recent_holdout):
        assert part.time.min() == pytest.approx(NOW - 4 * DAY, abs=1.5 * DAY)
    assert split.holdout.time.max() <= NOW - 90 * DAY
    fresh = pd.DataFrame(applicants((1, 20_000, 0.5), seed=1))
    assert impact(fresh.g, model_of(result).predict(fresh)) > 0.8


@pytest.mark.parametrize("matures_after", ["0s", "5d"])
def test_no_row_that_judges_has_a_part_in_training_or_tuning(sqlite, matures_after):
    log(sqlite, applicants((26, 6000, 0.1), (4, 2000, 0.7)))
    split = split_of(request_for(sqlite, {"outcomes": {"matures_after": matures_after}}))
    assert split.recent_holdout.time.min() == pytest.approx(NOW - 4 * DAY, abs=DAY)
    assert not {*split.holdout.time, *split.recent_holdout.time} & {*split.training.time, *split.validation.time}


def test_a_breach_that_is_over_promotes_nothing(sqlite):
    log(sqlite, applicants((25, 10_000, 0.7), (5, 2000, 0)))
    result = train(with_breach(request_for(sqlite), 20))
    assert result.status == "rejected"
    assert result.reason.startswith("the live model does not fail")


def test_a_confirmed_breach_says_where_to_look_when_its_start_is_too_faint_to_find(sqlite):
    log(sqlite, applicants((28, 4000, 0.15), (2, 300, 0.4)))
    request = request_for(sqlite)
    assert split_of(request).recent_holdout.time.min() < NOW - 8 * DAY
    assert split_of(with_breach(request, 2)).recent_holdout.time.min() >= NOW - 2 * DAY


def test_matured_rows_without_an_outcome_are_among_the_recent_ones(sqlite):
    rows = [row | {"label": None} if row["id"] % 2 else row for row in applicants((20, 4000, 0.5))]
    log(sqlite, rows)
    split = split_of(request_for(sqlite))
    assert among(rows, split.recent_holdout).label.isna().mean() == pytest.approx(0.5, abs=0.01)
    assert among(rows, split.holdout).label.notna().all()


def test_tuning_comes_back_from_a_step_that_puts_the_other_group_behind(sqlite):
    rng, rows = np.random.default_rng(3), applicants((20, 10_000, 0.5))
    # With outcomes this noisy, a small tilt moves many people across the threshold.
    log(sqlite, [row | {"label": int(row["x"] + rng.normal(0, 2.5) > 0)} for row in rows])
    result, frame = train(request_for(sqlite)), pd.DataFrame(rows)
    assert result.status == "accepted", result.reason
    rates = frame.assign(new=model_of(result).predict(frame)).groupby("g").new.mean()
    assert 0.8 < rates["b"] / rates["a"] < 1


@pytest.mark.parametrize(("periods", "max_rows"), [([(40, 3000, 0.5), (35, 0, 0)], 200_000), ([(400, 8000, 0.5)], 600)])
def test_history_takes_the_place_of_a_window_that_yields_too_few_rows(sqlite, periods, max_rows):
    log(sqlite, applicants(*periods))
    split = split_of(request_for(sqlite, {"retrain": {"history": "400d", "max_rows": max_rows}}))
    assert split.recent_holdout.time.tolist() == split.holdout.time.tolist()


@pytest.mark.parametrize("unfair_now", [False, True])
def test_a_target_on_outcomes_is_judged_on_the_labelled_rows_since_the_last_change(sqlite, unfair_now):
    rows = applicants((30, 30_000, 0))
    for row in rows:
        unfair = (row["ts"] > NOW - 3 * DAY) == unfair_now
        row["pred"] = int(row["x"] - 0.6 * (unfair and row["g"] == "b") > 0)
    log(sqlite, rows)
    result = train(request_for(sqlite, {"rules": [{"metric": "equal_opportunity_gap", "max": 0.1}]}))
    rates = pd.DataFrame(rows).query(f"ts > {NOW - 3 * DAY} and label == 1").groupby("g").pred.mean()
    assert result.details["live"]["equal_opportunity_gap"] == pytest.approx(rates.max() - rates.min(), abs=0.05)
    assert result.status == ("accepted" if unfair_now else "rejected"), result.reason
