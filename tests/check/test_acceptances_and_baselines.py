"""`check` lists accepted disparities, and says whether a baseline can be compared with."""

from tests.cli.logs import COLUMNS, ago, rows


def accepted(**changes):
    entry = {"metric": "disparate_impact", "attribute": "g", "group": "a", "min": 0.5, "until": "2999-01-01"}
    return {"accepted": [entry | {"reason": "Short histories", "by": "Risk committee"} | changes]}


def worsening(since, until):
    baseline = {"since": f"{ago(since):%F}", "until": f"{ago(until):%F}"}
    return {
        "baseline": baseline,
        "rules": [{"metric": "disparate_impact", "max_worsening": 0.05}],
        "min_group_size": 30,
    }


def test_an_acceptance_is_listed_once_and_stays_text(sqlite, check):
    sqlite.create("predictions", COLUMNS, rows())
    rules = [{"metric": "disparate_impact", "min": 0.8, "window": window} for window in ("7d", "30d")]
    said = check(sqlite, accepted(reason="[bold]Short\nerror: x") | {"rules": rules})
    listed = 'For "a" of g, disparate_impact at least 0.5 is accepted until 2999-01-01T00:00:00Z, by Risk committee'
    assert said.count(listed + r": [bold]Short\nerror: x") == 1
    assert "models.m.accepted" not in said


def test_an_acceptance_expires_by_todays_date_even_for_an_old_log(sqlite, check):
    sqlite.create("predictions", COLUMNS, rows(days=400))
    said = check(sqlite, accepted(until=f"{ago(10):%F}"))
    assert "was accepted until" in said
    assert "warning: models.m.accepted: the acceptance of disparate_impact for g = a expired" in said


def test_an_accepted_name_that_never_occurs_gets_a_suggestion_but_not_a_rare_one(sqlite, check):
    sqlite.create("predictions", COLUMNS, [*rows(), (999, ago(1), "smith", 1, 77)])
    assert '"aa" of g never occurs; did you mean "a"?' in check(sqlite, accepted(group="aa"))
    assert "never occurs; choose from a, b\n" in check(sqlite, accepted(group="smyth") | {"min_group_size": 30})
    said = check(sqlite, accepted(segment="7") | {"split_by": "label", "min_group_size": 30})
    assert 'the segment "7" never occurs; choose from 0, 1\n' in said


def test_a_baseline_is_sized_and_one_that_cannot_be_judged_is_named(sqlite, check):
    earlier = [(1000 + i, *row[1:]) for i, row in enumerate(rows(200, days=60) + rows(10, days=90))]
    sqlite.create("predictions", COLUMNS, rows() + earlier)
    said = check(sqlite, worsening(70, 50))
    assert "Worsening is measured against the 200 predictions from" in said
    assert "disparate_impact_worsening at most 0.05 over 30d is judged by g" in said
    assert "with this baseline, disparate_impact_worsening at most 0.05" in check(sqlite, worsening(100, 80))
    assert "warning: models.m.baseline: no prediction was made from" in check(sqlite, worsening(200, 150))
    assert "warning: models.m.baseline.until: is in the future" in check(sqlite, worsening(70, -5))
