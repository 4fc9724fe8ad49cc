"""Which notifications ask for a job."""

import json
from urllib.request import Request, urlopen

import pytest

from exporter.daemon.http.retrain_route import RetrainRoute
from exporter.daemon.publisher import Publisher
from tests.daemon.http.serving import serving


@pytest.mark.parametrize(
    ("name", "asks"),
    [
        ("FairnessRelatedBreach", True),
        ("MyOwnAlert", True),
        ("DatasourceError", False),
        ("DatasourceNoData", False),
        ("TestAlert", False),
    ],
)
def test_grafanas_alerts_about_itself_ask_for_no_job(state, name, asks):
    asked = []
    route = RetrainRoute(lambda: "token", lambda model, _: asked.append(model) or "held")
    body = json.dumps({"status": "firing", "alerts": [{"status": "firing", "labels": {"alertname": name}}]}).encode()
    with serving(Publisher(), state, routes=[route]) as server:
        urlopen(Request(f"{server.url}/api/models/m/retrain", body, {"Authorization": "Bearer token"})).close()
    assert asked == (["m"] if asks else [])
