"""`check` finds people who repeat, and says what the counts by bucket show."""

import random

import pytest

from tests.cli.logs import COLUMNS, ago

WITH_CUSTOMER = COLUMNS | {"customer_id": "text"}


def scored(customers=100, days=4):
    """Returns a row a day for each customer, in groups a and b by turns, with a prediction that never changes."""
    return [
        (day * customers + i, ago(day + 1), "ab"[i % 2], i // 2 % 2, i // 2 % 2, f"secret-{i}")
        for day in range(days)
        for i in range(customers)
    ]


def person(value, **changes):
    return {"predictions": {"person": value}, **changes}


@pytest.mark.parametrize(("changes", "setting"), [(None, "is not set"), (person(False), "is false")])
def test_a_likely_person_who_repeats_is_pointed_out(sqlite, check, changes, setting):
    sqlite.create("predictions", WITH_CUSTOMER, scored())
    said = check(sqlite, changes)
    assert f"warning: models.m.predictions.person: {setting}, but customer_id repeats: 400 rows" in said
    assert "100 people, with 4.0 rows a person and at most 4" in said
    assert "write person: customer_id" in said
    assert "secret" not in said


def test_one_person_with_many_rows_is_enough(sqlite, check):
    again = [(5000 + i, ago(1), "a", 0, 0, "secret-0") for i in range(30)]
    sqlite.create("predictions", WITH_CUSTOMER, scored(1000, days=1) + again)
    assert "1,000 people, with 1.0 rows a person and at most 31" in check(sqlite)


@pytest.mark.parametrize(
    "log",
    [scored(days=1), scored(days=1) * 2, [(*row[:5], f"firm-{row[0] % 15}") for row in scored(3000, days=1)]],
    ids=["once each", "loaded twice", "tenants"],
)
def test_rows_that_are_not_of_recurring_people_are_passed_over(sqlite, check, log):
    sqlite.create("predictions", WITH_CUSTOMER, log)
    assert "person:" not in check(sqlite)


def test_people_and_rows_without_one_are_counted(store, check):
    nameless = [(900, ago(1), "a", 1, 1, None), (901, ago(1), "a", 1, 1, "")]
    log = scored()
    store.create("predictions", WITH_CUSTOMER, log + log[:7] + nameless)
    said = check(store, person("customer_id"))
    assert "By customer_id, 400 rows of the 30d window are about 100 people, with 4.0 rows a person" in said
    assert "person: customer_id is NULL or blank in 2 rows" in said
    assert "holds 402 predictions" in said


def test_rules_are_judged_by_people(sqlite, check):
    sqlite.create("predictions", WITH_CUSTOMER, scored(40))
    assert "at least 0.8 over 30d is judged by g" in check(sqlite, person(False, min_group_size=30))
    assert "at least 0.8 over 30d is never judged by g" in check(sqlite, person("customer_id", min_group_size=30))


@pytest.mark.parametrize("split", [{}, {"split_by": {"sql": "id % 40"}}], ids=["pooled", "in many segments"])
def test_the_group_of_one_person_with_many_rows_is_not_named(sqlite, check, split):
    alone = [(900 + i, ago(1), "ann smith", 0, 0, "secret-x") for i in range(80)]
    sqlite.create("predictions", WITH_CUSTOMER, scored() + alone)
    said = check(sqlite, person("customer_id", min_group_size=30, **split))
    assert "rare name" in said
    assert "smith" not in said


def test_an_id_that_is_a_persons_is_pointed_out_until_person_names_it(sqlite, check):
    sqlite.create("predictions", WITH_CUSTOMER, scored())
    said = check(sqlite, {"predictions": {"id": "customer_id"}})
    assert "customer_id repeats an earlier id in 300 of 400 rows" in said
    assert said.count("write person: customer_id") == 1
    assert "holds 400 predictions" in said  # rows that are a day apart are not copies
    said = check(sqlite, {"predictions": {"id": "customer_id", "person": "customer_id"}})
    assert "repeats" not in said
    assert "holds 400 predictions" in said


def test_a_panel_is_noticed_without_any_column_for_it(sqlite, check):
    sqlite.create("predictions", COLUMNS, [row[:5] for row in scored(400, days=20)])
    assert "warning: models.m.predictions.person: the same people seem to be scored again" in check(sqlite)
    assert "seem to be scored" not in check(sqlite, person(False))


def test_renamed_groups_are_noticed_with_their_map(sqlite, check):
    rng = random.Random(1)
    log = []
    for i in range(4000):
        days = rng.uniform(0, 20)
        log.append((i, ago(days), rng.choice(["m", "f"] if days > 8 else ["male", "female"]), rng.randrange(2), 1))
    sqlite.create("predictions", COLUMNS, log)
    said = check(sqlite)
    assert 'join them by adding to map: {"f": "female", "m": "male"}' in said
    assert "seem to be scored" not in said
