"""Hands a job to a command or a webhook. Its details travel as JSON, never in arguments.

Posts a job to a URL. Neither the URL, the headers nor the answer's body is ever repeated.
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
from exporter.retrain.log_counts import LogCounts, count_log, known_class
from exporter.retrain.request import JobError, JobRequest, JobResult, Json
from exporter.retrain.weights import balancing, configured_factors
from exporter.source.training_rows import RowGroups
from exporter.state.jobs import JobStatus

FILE_VARIABLE = "FAIRNESS_JOB_FILE"

JOB_PLACEHOLDER, ID_PLACEHOLDER = "{job}", "{id}"
_PAUSES = (0, 1, 4)  # seconds before each attempt
_CONFLICT = 409


def hand_off(request: JobRequest) -> JobResult:
    retrain = request.retrain
    document = request.heading() | {"weights": _weights(request)}
    if retrain.webhook:
        status = post(f"{request.key}.webhook", retrain.webhook, document)
        return JobResult(JobStatus.HANDED_OFF, f"the webhook answered {status}")
    assert retrain.command is not None
    run_command(request, "command", retrain.command, document)
    return JobResult(JobStatus.HANDED_OFF, "the command succeeded")


def run_command(request: JobRequest, key: str, argv: Sequence[str], document: Json) -> None:
    """In the config's folder. The document is a file that a variable names, and also the standard input."""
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


def _weights(request: JobRequest) -> Json:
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
    found = count_log(request)
    targeted = {name for rule in request.resolved.targets for name in rule.attributes}
    table = [entry for name in found.attributes if name in targeted for entry in _balanced(found, name)]
    return {"kind": "balanced", **found.period, "table": table}


def _balanced(found: LogCounts, attribute: str) -> Iterator[Json]:
    """Without the groups that are too rare to be named."""
    good = found.reader.schema.favorable_code
    names: dict[str | int | None, str] = {good: "favorable", 1 - good: "unfavorable"}
    cells = [
        (cell.group, names.get(label, str(label)), rows, weight)
        for cell, rows, weight in found.cells(attribute)
        if (label := known_class(cell.outcome)) is not None
    ]
    if not cells:
        return
    groups, labels = RowGroups.of(cell[0] for cell in cells), RowGroups.of(cell[1] for cell in cells)
    sums = np.zeros((len(groups.names), len(labels.names), 2))
    np.add.at(sums, (groups.index, labels.index), [cell[2:] for cell in cells])
    counts, factors = sums[..., 0], balancing(sums[..., 1]).tolist()
    for g, y in np.argwhere(counts > 0).tolist():
        if counts[g].sum() >= found.reader.model.min_group_size:
            yield {"attribute": attribute, "group": groups.names[g], "label": labels.names[y], "weight": factors[g][y]}


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would carry the headers to a host that nobody configured."""

    def redirect_request(self, *_: object) -> None:
        return None


def wrapped(body: object, document: Json) -> object:
    """`body` with the job in place of each value `{job}`, and its id in place of `{id}` in any text."""
    if body in (JOB_PLACEHOLDER, {"job": None}):  # without quotes, YAML reads a placeholder as a mapping
        return document
    if body == {"id": None}:
        return document["id"]
    if isinstance(body, dict):
        return {key: wrapped(value, document) for key, value in body.items()}
    if isinstance(body, list):
        return [wrapped(value, document) for value in body]
    return body.replace(ID_PLACEHOLDER, document["id"]) if isinstance(body, str) else body


def _request(webhook: Webhook, document: Json) -> Request:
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
    body = document if webhook.body is None else wrapped(webhook.body, document)
    return Request(parts._replace(netloc=host).geturl(), json.dumps(body, default=str).encode(), headers)


def post(key: str, webhook: Webhook, document: Json, sleep: Callable[[float], None] = time.sleep) -> int:
    """The status of the answer that accepted it."""
    request, opener = _request(webhook, document), build_opener(_NoRedirects)
    for attempt, pause in enumerate(_PAUSES):
        sleep(pause)
        try:
            with opener.open(request, timeout=webhook.timeout) as response:
                return int(response.status)
        except HTTPError as error:
            error.close()
            if error.code == _CONFLICT and attempt:
                return error.code  # an earlier attempt arrived after all
            problem = f"answered {error.code}"
            if error.code < 500 and error.code not in (408, 429):
                fix = "redirects are not followed, so give the final URL" if error.code < 400 else "check its settings"
                raise JobError(f"{key}: {problem}; {fix}") from None
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            problem = f"gave no answer ({getattr(cause, 'strerror', None) or type(cause).__name__})"
    raise JobError(f"{key}: {problem} in the last of {len(_PAUSES)} attempts")
