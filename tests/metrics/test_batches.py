"""Attribute counts that are computed together in a batch give the results that each gives alone."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.alarms.rows import counted
from benchmarks.alarms.world import OUTCOMES, configured, reporting_all
from exporter.metrics.attribute_counts import CountsView, over_windows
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


@pytest.mark.parametrize("reference", [None, "b"])
@pytest.mark.parametrize(
    ("task", "columns", "keys"),
    [
        ("binary", {"decision": "d", "score": "s"}, {"control": "c", "outcomes": OUTCOMES}),
        ("binary", {"sample_rate": "r"}, {"outcomes": OUTCOMES | {"representative": True}}),
        ("multiclass", {}, {"favorable": None, "outcomes": {"label": "label", "matures_after": "0s"}}),
        ("regression", {}, {"outcomes": {"label": "label", "matures_after": "0s"}}),
    ],
)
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
        assert list(table.results) == list(alone)
        for name, result in table.results.items():
            assert np.array_equal(result.why, alone[name].why), name
            assert np.array_equal(result.reference, alone[name].reference), name
            found, expected = ([r.value, *r.interval(), *r.interval(simultaneous=True)] for r in (result, alone[name]))
            assert np.allclose(found, expected, rtol=1e-9, equal_nan=True), name
