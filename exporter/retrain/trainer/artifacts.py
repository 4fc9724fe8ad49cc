"""Writes an accepted model to disk with its model card, and loads the models of earlier jobs."""

import hashlib
import json
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np
import skops.io

from exporter import __version__
from exporter.alarms.evaluation import Evaluation
from exporter.core.counts import Floats
from exporter.core.durations import format_instant
from exporter.gate.decision import GateDecision
from exporter.gate.performance import Performance, is_gated, limit_nearest
from exporter.metrics.results import MetricResult
from exporter.retrain.request import JobError, JobRequest, Json
from exporter.retrain.trainer.data_split import DataSplit, as_sample, nameable_groups
from exporter.retrain.trainer.learner import Fit, predict
from exporter.source.training_rows import TrainingRows
from exporter.state.jobs import Job

MAX_REPLAYS = 5  # earlier models that a card reports on


@contextmanager
def _writing(request: JobRequest) -> Iterator[None]:
    """Turns a failure to write into a JobError that names the `output` key."""
    try:
        yield
    except OSError as error:
        raise JobError(f"{request.key}.output: cannot write in {request.retrain.output}: {error.strerror}") from None


def prepare_output(request: JobRequest) -> None:
    """Makes the staging folder, so that a job that cannot write fails before any time is spent on training.

    It also removes the staging folders that a machine left behind when it lost power.
    """
    with _writing(request):
        for stale in request.retrain.output.glob(f".{request.prefix}.*.partial"):
            shutil.rmtree(stale, ignore_errors=True)
        request.staging.mkdir(parents=True)


def serialize(key: str, model: Any) -> tuple[bytes, Any]:
    """Returns the model file's content, and the model as it loads from that, which is what the gate should see."""
    try:
        content: bytes = skops.io.dumps(model)
        return content, _loaded(content)
    except (AttributeError, RecursionError, TypeError) as error:
        raise JobError(
            f"{key}: skops cannot store it ({error}); "
            "leave out lambdas, local functions and set_fit_request, which the weights do not need"
        ) from None


def publish(request: JobRequest, content: bytes, card: Json) -> None:
    """Writes the model file and its card. The card goes first, so that no model is ever seen without one."""
    text = json.dumps(card, indent=2, allow_nan=False) + "\n"
    files = {request.artifact.with_suffix(".json"): text.encode(), request.artifact: content}
    with _writing(request):
        for path, data in files.items():
            with (request.staging / path.name).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        for path in files:
            (request.staging / path.name).replace(path)


def load_earlier(job: Job) -> Any:
    """Returns the model that an earlier job wrote.

    Its types are trusted only because the file is, to the byte, the one that the job wrote.
    """
    content = Path(str(job.artifact)).read_bytes()
    if hashlib.sha256(content).hexdigest() != job.details.get("sha256"):
        raise JobError("the file has changed since it was written")
    return _loaded(content)


def _loaded(content: bytes) -> Any:
    return skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))


def model_card(request: JobRequest, content: bytes, split: DataSplit, fit: Fit, decision: GateDecision) -> Json:
    """Returns the card of an accepted model, whose file holds `content`: how it was made, and how it was judged."""
    features = split.training.features
    return {
        **request.heading(),
        "artifact": str(request.artifact),
        "sha256": hashlib.sha256(content).hexdigest(),
        "trusted_types": skops.io.get_untrusted_types(data=content),
        "features": {name: "text" if values.dtype == object else "number" for name, values in features.items()},
        "estimator": type(fit.estimator).__name__,
        "threshold": fit.threshold,
        "data": {
            "labelled_rows_in_log": split.available,
            "training": _describe_rows(split.training),
            "validation": _describe_rows(split.validation),
            "holdout": _describe_rows(split.holdout),
            "recent_holdout": _describe_rows(split.recent_holdout),
        },
        "weights": {
            "kind": request.retrain.weights.kind,
            "table": list(_mean_weights(request, split.training, fit.weights)),
        },
        "live": decision.live.summary(),
        "candidate": decision.candidate.summary(),
        "groups": list(_metrics_by_group(decision.live.evaluation, decision.candidate.evaluation)),
        **_accepted_disparities(decision.candidate),
        "rules_not_checked": [rule.metric for rule in request.resolved.rules if not is_gated(rule)],
        "replay": list(_replays(request, split)),
        "versions": _versions(),
    }


def _accepted_disparities(candidate: Performance) -> Json:
    """Returns the card's `accepted`, which it has only if the candidate relies on some group's looser limit."""
    entries = [
        {
            "attribute": verdict.table.scope.attribute,
            "group": verdict.table.groups[index],
            "metric": verdict.rule.metric,
            "value": float(verdict.value[index]),
            "limit": limit_nearest(verdict, index),
        }
        for verdict, index in candidate.accepted_disparities()
    ]
    return {"accepted": entries} if entries else {}


def _describe_rows(rows: TrainingRows) -> Json:
    """Returns the size and the time span of one part of the data. The rows of a separate training set have no time."""
    first, last = (format_instant(time) if time else None for time in (rows.time.min(), rows.time.max()))
    people = {} if rows.person is None else {"people": len(np.unique(rows.person))}
    return {"rows": len(rows), **people, "positives": int((rows.label == 1).sum()), "first": first, "last": last}


def _mean_weights(request: JobRequest, rows: TrainingRows, weights: Floats) -> Iterator[Json]:
    """Yields the mean weight of each group and label, without the groups that are too rare to be named."""
    spec = request.resolved.spec
    for attribute, groups in rows.groups.items():
        cell = groups.index * 2 + rows.label
        counts = np.bincount(cell, minlength=2 * len(groups.names)).reshape(-1, 2)
        sums = np.bincount(cell, weights, minlength=2 * len(groups.names)).reshape(-1, 2)
        nameable = set(nameable_groups(rows, attribute, spec.min_group_size))
        for group, label in np.argwhere(counts > 0).tolist():
            if groups.names[group] in nameable:
                yield {
                    "attribute": attribute,
                    "group": groups.names[group],
                    "label": "favorable" if label == spec.positive_is_favorable else "unfavorable",
                    "weight": float(sums[group, label] / counts[group, label]),
                }


def _metrics_by_group(live: Evaluation, candidate: Evaluation) -> Iterator[Json]:
    """Yields each group's metrics under the live model and under the candidate."""
    metrics = dict.fromkeys(["favorable_rate", "accuracy", *(rule.metric for rule in live.rules)])
    for live_table, candidate_table in zip(live.tables, candidate.tables, strict=True):
        attribute = live_table.scope.attribute
        for metric in metrics:
            before = _estimates(live_table.results[metric])
            after = _estimates(candidate_table.results[metric])
            for i, group in enumerate(live_table.groups):
                yield {
                    "attribute": attribute,
                    "group": group,
                    "metric": metric,
                    "live": before[i],
                    "candidate": after[i],
                }


def _estimates(result: MetricResult) -> list[Json]:
    """Returns each group's value with its 95% interval, and None for a number that is not finite."""
    lower, upper = result.interval()
    return [
        {"value": _finite(value), "lower": _finite(low), "upper": _finite(high)}
        for value, low, high in zip(result.value[0], lower[0], upper[0], strict=True)
    ]


def _finite(value: float) -> float | None:
    return float(value) if isfinite(value) else None


def _replays(request: JobRequest, split: DataSplit) -> Iterator[Json]:
    """Yields how earlier accepted models do on this job's holdouts, the newest first.

    A gap that grows from one model to the next is being amplified.
    """
    rules = list(filter(is_gated, request.resolved.rules))
    accepted = [job for job in request.earlier if job.artifact]
    for job in accepted[:MAX_REPLAYS]:
        about = {"id": job.id, "status": job.status}
        try:
            model = load_earlier(job)
            recent, labelled = (as_sample(rows, predict(model, rows)) for rows in (split.recent_holdout, split.holdout))
        except Exception as error:  # noqa: BLE001 - an old model may fail in any way, and must not end this job
            yield about | {"error": str(error) if isinstance(error, JobError) else type(error).__name__}
        else:
            yield about | Performance.of("candidate", recent, labelled, request.resolved.spec, rules).summary()


def _versions() -> Json:
    libraries = {name: version(name) for name in ("scikit-learn", "skops", "numpy", "scipy", "pandas")}
    return {"fairness-exporter": __version__, "python": platform.python_version(), **libraries}
