"""The parts of a model card."""

import platform
from collections.abc import Iterator
from importlib.metadata import version
from math import isfinite

import numpy as np

from exporter import __version__
from exporter.durations import format_instant
from exporter.gate.evaluation import Evaluation, is_gated
from exporter.retrain.artifacts import load_earlier
from exporter.retrain.data import Parts, as_sample
from exporter.retrain.learner import predict
from exporter.retrain.order import JobError, Json, Order
from exporter.source.training import Examples
from exporter.tallies import Floats

MAX_REPLAYS = 5


def _number(value: float) -> float | None:
    return float(value) if isfinite(value) else None


def versions() -> Json:
    libraries = {name: version(name) for name in ("scikit-learn", "skops", "numpy", "scipy", "pandas")}
    return {"fairness-exporter": __version__, "python": platform.python_version(), **libraries}


def data_used(parts: Parts) -> Json:
    def described(rows: Examples) -> Json:
        first, last = (format_instant(t) if t else None for t in (rows.time.min(), rows.time.max()))
        return {"rows": len(rows), "positives": int((rows.label == 1).sum()), "first": first, "last": last}

    named = {
        "training": parts.training,
        "validation": parts.validation,
        "holdout": parts.holdout,
        "recent_holdout": parts.recent_holdout,
    }
    return {"labelled_rows_in_log": parts.available} | {name: described(rows) for name, rows in named.items()}


def weights_used(order: Order, rows: Examples, weights: Floats) -> Iterator[Json]:
    """The mean weight by group and label, without the groups that are too rare to be named."""
    spec = order.wired.spec
    for attribute, groups in rows.groups.items():
        cell, size = groups.index * 2 + rows.label, 2 * len(groups.names)
        numbers, sums = (np.bincount(cell, w, size).reshape(-1, 2) for w in (None, weights))
        for group, label in np.argwhere(numbers > 0).tolist():
            if numbers[group].sum() >= spec.min_group_size:
                yield {
                    "attribute": attribute,
                    "group": groups.names[group],
                    "label": "favorable" if label == spec.positive_is_favorable else "unfavorable",
                    "weight": float(sums[group, label] / numbers[group, label]),
                }


def by_group(live: Evaluation, candidate: Evaluation) -> Iterator[Json]:
    """Before and after, with 95% intervals."""
    metrics = dict.fromkeys(["favorable_rate", "accuracy", *live.metrics])
    for tables in zip(live.tables, candidate.tables, strict=True):
        for metric in metrics:
            readings = [table.readings[metric] for table in tables]
            sides = [[r.value[0], *(bound[0] for bound in r.interval())] for r in readings]
            for index, group in enumerate(tables[0].groups):
                before, after = (
                    {name: _number(values[index]) for name, values in zip(("value", "lower", "upper"), s, strict=True)}
                    for s in sides
                )
                about = {"attribute": tables[0].scope.attribute, "group": group, "metric": metric}
                yield about | {"live": before, "candidate": after}


def replays(order: Order, parts: Parts) -> Iterator[Json]:
    """Earlier accepted models on this holdout, the newest first. A gap that grows along them is being amplified."""
    rules = list(filter(is_gated, order.wired.rules))
    for job in [job for job in order.earlier if job.artifact][:MAX_REPLAYS]:
        about = {"id": job.id, "status": job.status}
        try:
            model = load_earlier(job)
            recent, labelled = (as_sample(rows, predict(model, rows)) for rows in (parts.recent_holdout, parts.holdout))
        except Exception as error:  # noqa: BLE001 - an old model may fail in any way, and must not end this job
            yield about | {"error": str(error) if isinstance(error, JobError) else type(error).__name__}
        else:
            yield about | Evaluation.of("candidate", recent, labelled, order.wired.spec, rules).summary()
