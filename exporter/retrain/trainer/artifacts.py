"""Model files and their cards on disk.

The parts of a model card.
"""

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
from exporter.core.counts import Floats
from exporter.core.durations import format_instant
from exporter.gate.performance import Performance, is_gated
from exporter.retrain.request import JobError, JobRequest, Json
from exporter.retrain.trainer.data_split import DataSplit, as_sample
from exporter.retrain.trainer.learner import predict
from exporter.source.training_rows import TrainingRows
from exporter.state.jobs import Job

MAX_REPLAYS = 5


@contextmanager
def _writing(request: JobRequest) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JobError(f"{request.key}.output: cannot write in {request.retrain.output}: {error.strerror}") from None


def prepare(request: JobRequest) -> None:
    """Fails before any time is spent on training. Also clears up after a machine that lost power."""
    with _writing(request):
        for stale in request.retrain.output.glob(f".{request.prefix}.*.partial"):
            shutil.rmtree(stale, ignore_errors=True)
        request.staging.mkdir(parents=True)


def _loaded(content: bytes) -> Any:
    return skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))


def stored(key: str, model: Any) -> tuple[bytes, Any]:
    """The file's content, and the model as it loads from that, which is what the gate should see."""
    try:
        content: bytes = skops.io.dumps(model)
        return content, _loaded(content)
    except (AttributeError, RecursionError, TypeError) as error:
        raise JobError(
            f"{key}: skops cannot store it ({error}); "
            "leave out lambdas, local functions and set_fit_request, which the weights do not need"
        ) from None


def describe(request: JobRequest, content: bytes) -> Json:
    return {
        "artifact": str(request.artifact),
        "sha256": hashlib.sha256(content).hexdigest(),
        "trusted_types": skops.io.get_untrusted_types(data=content),
    }


def publish(request: JobRequest, content: bytes, card: Json) -> None:
    """The card goes first, so that no model is ever seen without one."""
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
    """Its types are trusted only because the file is, to the byte, the one that the job wrote."""
    content = Path(str(job.artifact)).read_bytes()
    if hashlib.sha256(content).hexdigest() != job.details.get("sha256"):
        raise JobError("the file has changed since it was written")
    return _loaded(content)


def _number(value: float) -> float | None:
    return float(value) if isfinite(value) else None


def versions() -> Json:
    libraries = {name: version(name) for name in ("scikit-learn", "skops", "numpy", "scipy", "pandas")}
    return {"fairness-exporter": __version__, "python": platform.python_version(), **libraries}


def data_used(parts: DataSplit) -> Json:
    def described(rows: TrainingRows) -> Json:
        first, last = (format_instant(t) if t else None for t in (rows.time.min(), rows.time.max()))
        return {"rows": len(rows), "positives": int((rows.label == 1).sum()), "first": first, "last": last}

    named = {
        "training": parts.training,
        "validation": parts.validation,
        "holdout": parts.holdout,
        "recent_holdout": parts.recent_holdout,
    }
    return {"labelled_rows_in_log": parts.available} | {name: described(rows) for name, rows in named.items()}


def weights_used(request: JobRequest, rows: TrainingRows, weights: Floats) -> Iterator[Json]:
    """The mean weight by group and label, without the groups that are too rare to be named."""
    spec = request.resolved.spec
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


def by_group(live: Performance, candidate: Performance) -> Iterator[Json]:
    """Before and after, with 95% intervals."""
    metrics = dict.fromkeys(["favorable_rate", "accuracy", *live.metrics])
    for tables in zip(live.tables, candidate.tables, strict=True):
        for metric in metrics:
            results = [table.results[metric] for table in tables]
            sides = [[r.value[0], *(bound[0] for bound in r.interval())] for r in results]
            for index, group in enumerate(tables[0].groups):
                before, after = (
                    {name: _number(values[index]) for name, values in zip(("value", "lower", "upper"), s, strict=True)}
                    for s in sides
                )
                about = {"attribute": tables[0].scope.attribute, "group": group, "metric": metric}
                yield about | {"live": before, "candidate": after}


def replays(request: JobRequest, parts: DataSplit) -> Iterator[Json]:
    """Earlier accepted models on this holdout, the newest first. A gap that grows along them is being amplified."""
    rules = list(filter(is_gated, request.resolved.rules))
    for job in [job for job in request.earlier if job.artifact][:MAX_REPLAYS]:
        about = {"id": job.id, "status": job.status}
        try:
            model = load_earlier(job)
            recent, labelled = (as_sample(rows, predict(model, rows)) for rows in (parts.recent_holdout, parts.holdout))
        except Exception as error:  # noqa: BLE001 - an old model may fail in any way, and must not end this job
            yield about | {"error": str(error) if isinstance(error, JobError) else type(error).__name__}
        else:
            yield about | Performance.of("candidate", recent, labelled, request.resolved.spec, rules).summary()
