"""Hands a job to a user's command or webhook.

The job's details travel as JSON, never in arguments. No message repeats a webhook's URL, its headers or the body of
its answer.
"""

import base64
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

import numpy as np

from exporter import __version__
from exporter.config.retrain import Webhook
from exporter.gate.performance import left_alone
from exporter.retrain.log_counts import LogCounts, count_log, known_class
from exporter.retrain.request import JobError, JobRequest, JobResult, Json
from exporter.retrain.weights import balancing_factors, configured_factors
from exporter.source.training_rows import RowGroups
from exporter.state.jobs import JobStatus

FILE_VARIABLE = "FAIRNESS_JOB_FILE"

JOB_PLACEHOLDER, ID_PLACEHOLDER = "{job}", "{id}"
_PAUSES = (0, 1, 4)  # seconds before each attempt
_CONFLICT = 409
_WORTH_RETRYING = (408, 429)  # besides every status from 500 up


def hand_off(request: JobRequest) -> JobResult:
    """Gives the job, with suggested sample weights, to the model's webhook or command."""
    retrain = request.retrain
    document = request.heading() | {"weights": _suggested_weights(request)}
    if retrain.webhook:
        status = post(f"{request.key}.webhook", retrain.webhook, document)
        return JobResult(JobStatus.HANDED_OFF, f"the webhook answered {status}")
    assert retrain.command is not None
    run_command(request, "command", retrain.command, document)
    return JobResult(JobStatus.HANDED_OFF, "the command succeeded")


def run_command(request: JobRequest, key: str, argv: Sequence[str], document: Json) -> None:
    """Runs a command in the config's folder, and raises a JobError that names `key` if it fails.

    The command gets the document on its standard input, and also in the file that FAIRNESS_JOB_FILE names.
    """
    with tempfile.NamedTemporaryFile("w+", suffix=".json") as file:
        json.dump(document, file, indent=2, allow_nan=False)
        file.seek(0)
        try:
            environment = os.environ | {FILE_VARIABLE: file.name}
            code = subprocess.run(argv, stdin=file, cwd=request.config.folder, env=environment).returncode
        except OSError as error:
            raise JobError(f"{request.key}.{key}: cannot run {argv[0]}: {error.strerror}") from None
    if code:
        ending = f"exit status {code}" if code > 0 else f"signal {-code}"
        raise JobError(f"{request.key}.{key}: ended with {ending}; its last lines are in the log")


def _suggested_weights(request: JobRequest) -> Json:
    """Returns the document's `weights`: the configured factors, or else those that balance the log."""
    model = request.resolved.model
    if request.retrain.weights.kind == "fixed":
        table = [
            {"attribute": name, "group": group, "label": None, "weight": factor}
            for name, factors in configured_factors(model).items()
            for group, factor in factors.items()
        ]
        return {"kind": "fixed", "table": table}
    if model.outcomes is None or model.task == "regression":
        return {"kind": "none", "table": []}  # there are no labels to balance
    log_counts = count_log(request)
    targeted = {name for rule in request.resolved.targets for name in rule.attributes}
    attributes = [name for name in log_counts.attributes if name in targeted]
    table = [entry for name in attributes for entry in _balanced_weights(request, log_counts, name)]
    return {"kind": "balanced", **log_counts.period, "table": table}


def _balanced_weights(request: JobRequest, log_counts: LogCounts, attribute: str) -> Iterator[Json]:
    """Yields the balancing weight of each group and label, without the groups that are too rare to be named."""
    favorable = log_counts.reader.schema.favorable_code
    label_names: dict[str | int, str] = {favorable: "favorable", 1 - favorable: "unfavorable"}
    cell_groups, cell_labels, cell_sums = [], [], []
    for cell, rows, weight in log_counts.cells(attribute):
        label = known_class(cell.outcome)
        if label is not None:
            cell_groups.append(cell.group)
            cell_labels.append(label_names.get(label, str(label)))
            cell_sums.append((rows, weight))
    if not cell_sums:
        return
    groups, labels = RowGroups.of(cell_groups), RowGroups.of(cell_labels)
    sums = np.zeros((len(groups.names), len(labels.names), 2))  # by [group, label, rows or weight]
    np.add.at(sums, (groups.index, labels.index), cell_sums)
    counts = sums[..., 0]
    accepted = left_alone(request.resolved.targets, attribute, groups.names, request.breached_groups)
    factors = balancing_factors(sums[..., 1], ~accepted).tolist()
    may_be_named = [
        rows >= request.resolved.spec.min_group_size and log_counts.has_enough_people(attribute, group)
        for group, rows in zip(groups.names, counts.sum(axis=1), strict=True)
    ]
    for g, y in np.argwhere(counts > 0).tolist():
        if may_be_named[g]:
            yield {"attribute": attribute, "group": groups.names[g], "label": labels.names[y], "weight": factors[g][y]}


def post(key: str, webhook: Webhook, document: Json, sleep: Callable[[float], None] = time.sleep) -> int:
    """Posts the document, with retries after a passing fault, and returns the status that accepted it."""
    request = _http_request(webhook, document)
    opener = build_opener(_NoRedirects)
    for attempt, pause in enumerate(_PAUSES):
        sleep(pause)
        try:
            with opener.open(request, timeout=webhook.timeout) as response:
                return int(response.status)
        except HTTPError as error:
            error.close()
            if error.code == _CONFLICT and attempt > 0:
                return error.code  # an earlier attempt arrived after all
            problem = f"answered {error.code}"
            if error.code < 500 and error.code not in _WORTH_RETRYING:
                fix = "redirects are not followed, so give the final URL" if error.code < 400 else "check its settings"
                raise JobError(f"{key}: {problem}; {fix}") from None
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            problem = f"gave no answer ({getattr(cause, 'strerror', None) or type(cause).__name__})"
    raise JobError(f"{key}: {problem} in the last of {len(_PAUSES)} attempts")


class _NoRedirects(HTTPRedirectHandler):
    """Refuses every redirect, since one would carry the headers to a host that nobody configured."""

    def redirect_request(self, *_: object) -> None:
        return None


def _http_request(webhook: Webhook, document: Json) -> Request:
    """Returns the POST request. A login in the URL becomes basic authentication."""
    parts = urlsplit(webhook.url.get_secret_value())
    login, _, host = parts.netloc.rpartition("@")
    headers = {
        "Content-Type": "application/json",
        "User-Agent": f"fairness-exporter/{__version__}",
        "Idempotency-Key": document["id"],
    }
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    headers |= {name: value.get_secret_value() for name, value in webhook.headers.items()}
    body = document if webhook.body is None else fill_placeholders(webhook.body, document)
    return Request(parts._replace(netloc=host).geturl(), json.dumps(body, default=str).encode(), headers)


def fill_placeholders(body: object, document: Json) -> object:
    """Returns `body` with the job in place of each value `{job}`, and its id in place of `{id}` in any text."""
    if body in (JOB_PLACEHOLDER, {"job": None}):  # without quotes, YAML reads a placeholder as a mapping
        return document
    if body == {"id": None}:
        return document["id"]
    if isinstance(body, dict):
        return {key: fill_placeholders(value, document) for key, value in body.items()}
    if isinstance(body, list):
        return [fill_placeholders(value, document) for value in body]
    return body.replace(ID_PLACEHOLDER, document["id"]) if isinstance(body, str) else body
