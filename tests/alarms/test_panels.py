"""The same people scored again and again raise no false breach, and independent rows are not taken for them."""

import numpy as np
import pytest

from benchmarks.alarms.detection import history
from benchmarks.alarms.looks import first_breach
from benchmarks.alarms.people import (
    NONE_REPEATS,
    UNNAMED,
    Panel,
    first_breach_with_person,
    first_breach_without_person,
    fixed_batches,
    simulate,
)
from benchmarks.alarms.world import MONTH, Traffic, watch
from exporter.alarms.notices import notices
from exporter.alarms.panels import inferred_people

LOOKS = range(1, MONTH + 1)


def test_a_group_blind_model_that_scores_the_same_accounts_daily_is_not_in_breach():
    rng = np.random.default_rng(0)
    months = [simulate(rng, Panel(2000, 24, rate=0.05, ratio=1), MONTH, LOOKS[::72]) for _ in range(10)]
    assert sum(bool(first_breach(counts, NONE_REPEATS, LOOKS)) for counts, _ in months) >= 7
    assert not any(first_breach_with_person(counts, people, 72) for counts, people in months)
    assert sum(bool(first_breach_without_person(counts, LOOKS)) for counts, _ in months) <= 1


@pytest.mark.parametrize("every", [1, 24, 168])
def test_a_real_disparity_among_the_same_people_is_confirmed(every):
    counts, people = simulate(
        np.random.default_rng(0), Panel(5000, every, shares=(0.9, 0.1), ratio=0.5), MONTH, LOOKS[::72]
    )
    assert first_breach_with_person(counts, people, 72)
    assert first_breach_without_person(counts, LOOKS)


@pytest.mark.parametrize("every", [1, 24, 168])
def test_a_panel_is_recognised_with_its_size_and_the_notice_names_the_key(every):
    counts, _ = simulate(np.random.default_rng(0), Panel(3000, every, turnover=0.1, correlation=0.98), MONTH, range(0))
    [(_, evaluation, _)] = watch(counts, UNNAMED, [MONTH])
    assert sum(evaluation.people.by_group("g", "").values()) == pytest.approx(3000, abs=5)
    assert notices(evaluation)[0].startswith("models.model.predictions.person: ")
    [(_, declared, _)] = watch(counts, NONE_REPEATS, [MONTH])
    assert (declared.people, notices(declared)) == (None, [])


def test_independent_rows_are_no_panel_even_in_batches_of_one_size():
    rng, ratio = np.random.default_rng(0), np.full(MONTH, 0.9)
    for traffic in [Traffic(groups, 0.1, per_day) for groups in (2, 10) for per_day in (200, 2000, 20_000)] * 5:
        assert inferred_people(history(rng, traffic, (MONTH, 0.9)), UNNAMED.spec) is None
        assert inferred_people(fixed_batches(rng, traffic, ratio, by_group=False), UNNAMED.spec) is None
