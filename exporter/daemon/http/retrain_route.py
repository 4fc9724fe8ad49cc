"""The route by which a person, Alertmanager or Grafana starts a retraining job."""

import hmac
import json
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Match, Route
from starlette.types import Scope

from exporter.core.errors import StateError
from exporter.state.jobs import Job

MAX_BODY = 1024 * 1024
# Grafana sends these alerts, which name no model, to a rule's contact point: in an outage, and from its Test button.
_GRAFANAS_OWN_ALERTS = ("DatasourceError", "DatasourceNoData", "TestAlert")

# It takes a model's name and the time since which an alert has been firing, which is None if no alert asks.
# It returns the new job, or the reason why none starts.
StartJob = Callable[[str, float | None], Job | str]


class NoRetrainingError(Exception):
    """No model of that name has a `retrain` section."""


class RetrainRoute(Route):
    """`POST /api/models/NAME/retrain`. The route exists only while `token` returns one, which a reload may change."""

    def __init__(self, token: Callable[[], str | None], start_job: StartJob) -> None:
        super().__init__("/api/models/{model:path}/retrain", self._post, methods=["POST"])
        self._token = token
        self._start_job = start_job

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return super().matches(scope) if self._token() else (Match.NONE, {})

    async def _post(self, request: Request) -> Response:
        if not self._is_authorized(request):
            return _not_started(401, "send the retrain_token as Authorization: Bearer", {"WWW-Authenticate": "Bearer"})
        model = request.path_params["model"]
        try:
            body = await _read_body(request)
            if body is None:
                return _not_started(413, f"the body is past the limit of {MAX_BODY // 1024} KiB")
            document = json.loads(body) if body.strip() else {}
            from_alert = _is_notification(document)
            firing_since = _firing_since(document, model) if from_alert else None
        except ValueError, TypeError, AttributeError, OverflowError, RecursionError, ClientDisconnect:
            return _not_started(400, "send no body, or the JSON of an Alertmanager or Grafana webhook")
        if from_alert and firing_since is None:
            return _not_started(200, "no alert about this model is firing")
        try:
            job_or_reason = await run_in_threadpool(self._start_job, model, firing_since)
        except NoRetrainingError:
            return _not_started(404, "no model of this name has a retrain section")
        except StateError:
            return _not_started(503, "the state database cannot be used; see the log")
        if isinstance(job_or_reason, str):
            # Alertmanager counts any 4xx as a failed delivery.
            return _not_started(200 if from_alert else 409, job_or_reason)
        return JSONResponse({"started": True, "id": job_or_reason.id, "status": job_or_reason.status}, 202)

    def _is_authorized(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        token = self._token()
        if not token or scheme.lower() != "bearer":
            return False
        return hmac.compare_digest(given.strip().encode(), token.encode())


def _not_started(status: int, reason: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"started": False, "reason": reason}, status, headers)


async def _read_body(request: Request) -> bytes | None:
    """Returns the request's body, or None if it is longer than `MAX_BODY`."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            return None
    return body


def _is_notification(document: Any) -> bool:
    """Returns whether a JSON document comes from a webhook of Alertmanager or Grafana."""
    return bool(document.keys() & {"alerts", "status", "state"})


def _firing_since(notification: Any, model: str) -> float | None:
    """Returns when the earliest firing alert about the model began, or None if no such alert is firing."""
    status_from_state = "firing" if notification.get("state") == "alerting" else "resolved"
    overall_status = notification.get("status", status_from_state)
    start_times = [
        _start_time(alert)
        for alert in notification.get("alerts", [{}])
        if alert.get("status", overall_status) == "firing" and _is_about(alert.get("labels", {}), model)
    ]
    return min(start_times, default=None)


def _is_about(labels: dict[str, str], model: str) -> bool:
    """Returns whether an alert is about the model. One without a `model` label is, unless it is Grafana's own."""
    return labels.get("model", model) == model and labels.get("alertname") not in _GRAFANAS_OWN_ALERTS


def _start_time(alert: dict[str, Any]) -> float:
    if "startsAt" not in alert:
        return time.time()
    moment = datetime.fromisoformat(alert["startsAt"])
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
