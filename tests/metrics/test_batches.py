"""Attribute counts that are computed together in a batch give the results that each gives alone."""

import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.alarms.rows import counted
from benchmarks.alarms.world import OUTCOMES, configured, reporting_all
from exporter.metrics.attribute_counts import CountsView, over_windows
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.data_quality_guards import Guards
from exporter.metrics.measure import measure, metrics_of
from exporter.metrics.spec import Window

WINDOWS = [Window("short", (2, 3), (1, 2)), Window("long", (0, 3), (0, 2))]
NAMES = ["a", "b", "c", "d", "e", "f", "(missing)"]


def random_segment(rng, name, task):
    """Returns the rows of a segment that has its own groups, strata, classes and way of losing outcomes."""
    size = rng.choice([20, 300, 3000])
    classes = list("xyz")[: rng.integers(2, 4)] if task == "multiclass" else [0, 1]
    rows = pd.DataFrame(
        {
            "segment": name,
            "bucket": rng.integers(0, 3, size),
            "group": rng.choice(rng.permutation(NAMES)[: rng.integers(1, 8)], size),
            "stratum": rng.choice(list("pqr")[: rng.integers(1, 4)], size),
            "prediction": rng.choice(classes, size),
            "outcome": rng.choice(classes, size),
            "decision": rng.integers(0, 2, size),
            "score": rng.random(size),
            "weight": rng.choice([1, 4], size),
        }
    )
    known = np.where(rows.prediction == classes[0], rng.choice([0, 0.65, 1, 1]), 1)
    return rows.assign(outcome=rows.outcome.where(rng.random(size) < known))


each_kind_of_model = pytest.mark.parametrize(
    ("task", "columns", "keys"),
    [
        ("binary", {"decision": "d", "score": "s"}, {"control": "c", "outcomes": OUTCOMES}),
        ("binary", {"sample_rate": "r"}, {"outcomes": OUTCOMES | {"representative": True}}),
        ("multiclass", {}, {"favorable": None, "outcomes": {"label": "label", "matures_after": "0s"}}),
        ("regression", {}, {"outcomes": {"label": "label", "matures_after": "0s"}}),
    ],
)


def assert_same(results, expected_results):
    assert list(results) == list(expected_results)
    for name, result in results.items():
        other = expected_results[name]
        assert np.array_equal(result.why, other.why), name
        assert np.array_equal(result.reference, other.reference), name
        found, expected = ([r.value, *r.interval(), *r.interval(simultaneous=True)] for r in (result, other))
        assert np.allclose(found, expected, rtol=1e-9, equal_nan=True), name


@pytest.mark.parametrize("reference", [None, "b"])
@each_kind_of_model
@np.errstate(all="ignore")
def test_no_segment_changes_another_segments_numbers(task, columns, keys, reference):
    rng = np.random.default_rng(0)
    rows = pd.concat([random_segment(rng, f"s{number}", task) for number in range(70)], ignore_index=True)
    attributes = {"g": {"reference": reference, "population": {"a": 0.5, "absent": 0.1}}}
    model = reporting_all(configured(columns, task=task, attributes=attributes, split_by="customer", **keys))
    tables = measure(counted(rows, model), model.spec, WINDOWS)
    assert len({len(table.groups) for table in tables}) > 3
    for table in tables:
        view = CountsView(table.attribute_counts, over_windows(WINDOWS))
        guards = Guards(view)
        alone = {metric.name: metric.compute(view, guards) for metric in metrics_of(table.attribute_counts)}
        assert_same(table.results, alone)


def model_and_rows(task, columns, keys):
    rng = np.random.default_rng(1)
    rows = pd.concat([random_segment(rng, f"s{number}", task) for number in range(8)], ignore_index=True)
    return reporting_all(configured(columns, task=task, attributes=["g"], split_by="customer", **keys)), rows


def replacing_bucket(counts, bucket, rows, model):
    return counts.replacing(bucket, bucket + 1, counted(rows[rows.bucket == bucket], model).by_aggregation)


@each_kind_of_model
def test_the_results_that_need_outcomes_are_reused_after_a_change_to_the_last_bucket(task, columns, keys):
    model, rows = model_and_rows(task, columns, keys)
    rows = pd.concat([rows] * 30)  # so that no group or class is rare, before or after
    counts = counted(rows, model)
    previous = measure(counts, model.spec, WINDOWS)
    changed = replacing_bucket(counts, 2, pd.concat([rows, rows.sample(1000, random_state=0)]), model)
    tables = measure(changed, model.spec, WINDOWS, previous=previous)
    for table, earlier, afresh in zip(tables, previous, measure(changed, model.spec, WINDOWS), strict=True):
        assert_same(table.results, afresh.results)
        for name, result in table.results.items():
            assert (result is earlier.results[name]) == CATALOGUE[name].reads.matured, name

    # A result that is reused must not keep the counts that it came from in memory.
    old_counts = weakref.ref(counts)
    del counts, previous, earlier
    assert old_counts() is None


@each_kind_of_model
def test_previous_tables_change_no_result(task, columns, keys):
    model, rows = model_and_rows(task, columns, keys)
    counts, spec = counted(rows, model), model.spec
    newcomers = counted(pd.concat([rows, rows[rows.bucket == 2].assign(group="new")]), model)
    other_decisions = rows.assign(decision=1 - rows.decision)
    cases = [
        ((counts, spec, WINDOWS), (replacing_bucket(counts, 1, rows[::2], model), spec, WINDOWS)),
        ((counts, spec, WINDOWS), (replacing_bucket(counts, 1, other_decisions, model), spec, WINDOWS)),
        ((counts, spec, WINDOWS), (newcomers, spec, WINDOWS)),
        ((newcomers, spec, WINDOWS), (newcomers, spec, [each._replace(recent=(0, 2)) for each in WINDOWS])),
        ((counts, spec, WINDOWS), (counts, spec, [each._replace(matured=(0, 1)) for each in WINDOWS])),
        ((counts, spec, WINDOWS), (counts, replace(spec, min_group_size=500), WINDOWS)),
        ((counts, spec, WINDOWS, {"outcomes"}), (counts, spec, WINDOWS)),
    ]
    for before, after in cases:
        for table, afresh in zip(measure(*after, previous=measure(*before)), measure(*after), strict=True):
            assert_same(table.results, afresh.results)
