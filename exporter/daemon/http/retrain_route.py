"""The route that starts a retraining job, for people, Alertmanager and Grafana."""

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
# Grafana sends these, which name no model, to a rule's contact point: for an outage, and from its Test button.
_NOT_ABOUT_A_MODEL = ("DatasourceError", "DatasourceNoData", "TestAlert")

Start = Callable[[str, float | None], Job | str]  # the model, and since when an alert has been firing


class NoRetrainingError(Exception):
    """No model of that name has a `retrain` section."""


class TriggerRoute(Route):
    """It exists only while `token` gives one, which a reload may change."""

    def __init__(self, token: Callable[[], str | None], start: Start) -> None:
        super().__init__("/api/models/{model:path}/retrain", self._post, methods=["POST"])
        self._token, self._start = token, start

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return super().matches(scope) if self._token() else (Match.NONE, {})

    async def _post(self, request: Request) -> Response:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        token = self._token()
        if not (token and scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())):
            return _refusal(401, "send the retrain_token as Authorization: Bearer", {"WWW-Authenticate": "Bearer"})
        model = request.path_params["model"]
        try:
            if (body := await _read(request)) is None:
                return _refusal(413, f"the body is past the limit of {MAX_BODY // 1024} KiB")
            starts = _firing(json.loads(body) if body.strip() else {}, model)
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError, ClientDisconnect):
            return _refusal(400, "send no body, or the JSON of an Alertmanager or Grafana webhook")
        if starts == []:
            return _refusal(200, "no alert about this model is firing")
        try:
            result = await run_in_threadpool(self._start, model, min(starts) if starts else None)
        except NoRetrainingError:
            return _refusal(404, "no model of this name has a retrain section")
        except StateError:
            return _refusal(503, "the state database cannot be used; see the log")
        if isinstance(result, str):
            return _refusal(200 if starts else 409, result)  # Alertmanager counts any 4xx as a failed delivery
        return JSONResponse({"started": True, "id": result.id, "status": result.status}, 202)


def _refusal(status: int, reason: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"started": False, "reason": reason}, status, headers)


async def _read(request: Request) -> bytes | None:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_BODY:
            return None
    return body


def _firing(document: Any, model: str) -> list[float] | None:
    """When each firing alert about the model began. None if the document is no notification."""
    if not document.keys() & {"alerts", "status", "state"}:
        return None
    status = document.get("status", "firing" if document.get("state") == "alerting" else "resolved")
    return [
        _began(alert)
        for alert in document.get("alerts", [{}])
        if alert.get("status", status) == "firing" and _is_about(alert.get("labels", {}), model)
    ]


def _is_about(labels: dict[str, str], model: str) -> bool:
    return labels.get("model", model) == model and labels.get("alertname") not in _NOT_ABOUT_A_MODEL


def _began(alert: dict[str, Any]) -> float:
    if "startsAt" not in alert:
        return time.time()
    moment = datetime.fromisoformat(alert["startsAt"])
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
