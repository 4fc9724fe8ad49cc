"""Jobs that are handed to a webhook on a local server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
from ruamel.yaml import YAML

from exporter.config.retrain import Webhook
from exporter.retrain.handoff import fill_placeholders, hand_off, post
from exporter.retrain.request import JobError
from tests.retrain.lending import RULE, log, people, request_for


@pytest.fixture
def receiver(monkeypatch):
    """Yields a server that answers with each of its `statuses` in turn, where None is no answer."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.seen.append((self.path, self.headers, body))
            if (status := server.statuses.pop(0)) is None:
                over.wait()
                return
            self.send_response(status, "canary")
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        do_GET = do_POST  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.statuses, server.url = [], [200], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        over.set()
        server.shutdown()


def test_the_job_and_its_balanced_weights_arrive_inside_the_configured_body(sqlite, receiver):
    rows = people(1000)
    log(sqlite, [*rows, rows[0] | {"id": -1, "g": "one of a kind"}])
    body = {"dag_run_id": "fairness-{id}", "conf": "{job}"}
    webhook = {"url": f"{receiver.url}/runs".replace("//", "//me:p%40ss@"), "headers": {"X-Key": "k"}, "body": body}
    request = request_for(sqlite, base={"min_group_size": 30, "rules": [RULE], "retrain": {"webhook": webhook}})
    assert hand_off(request).status == "handed_off"
    [(path, headers, sent)] = receiver.seen
    assert (path, headers["X-Key"], headers["Idempotency-Key"]) == ("/runs", "k", "1")
    assert headers["Authorization"] == "Basic bWU6cEBzcw=="
    document, frame = json.loads(sent), pd.DataFrame([*rows, rows[0] | {"g": "rare"}])
    assert (document["dag_run_id"], document["conf"]["model"]) == ("fairness-1", "m")
    table = {(entry["group"], entry["label"]): entry["weight"] for entry in document["conf"]["weights"]["table"]}
    assert {group for group, _ in table} == {"a", "b"}
    assert table["b", "favorable"] == pytest.approx(frame.label.mean() / frame.label[frame.g == "b"].mean())


def test_placeholders_need_no_quotes():
    body = YAML(typ="safe").load("{run: {id}, conf: {job}, logical_date: null}")
    assert fill_placeholders(body, {"id": "7"}) == {"run": "7", "conf": {"id": "7"}, "logical_date": None}


@pytest.mark.parametrize("statuses", [[503, 429, 200], [None, 409]])
def test_a_passing_fault_is_retried_with_the_same_id(receiver, statuses):
    receiver.statuses = list(statuses)
    assert post("hook", Webhook(url=receiver.url, timeout="1s"), {"id": "7"}, lambda _: None) == statuses[-1]
    assert [headers["Idempotency-Key"] for _, headers, _ in receiver.seen] == ["7"] * len(statuses)


@pytest.mark.parametrize(
    ("status", "attempts", "reason"),
    [(500, 3, "500 in the last of 3"), (401, 1, "401"), (302, 1, "not followed"), (307, 1, "not followed")],
)
def test_a_lasting_fault_ends_the_job_without_a_secret(receiver, status, attempts, reason):
    receiver.statuses = [status] * 5
    webhook = Webhook(url=f"{receiver.url}/canary", headers={"Authorization": "canary"})
    with pytest.raises(JobError, match=reason) as raised:
        post("hook", webhook, {"id": "7"}, lambda _: None)
    assert [path for path, _, _ in receiver.seen] == ["/canary"] * attempts
    assert "canary" not in str(raised.value)
