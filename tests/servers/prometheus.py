"""Prometheus, scraping and evaluating every second."""

import json
from urllib.error import HTTPError
from urllib.parse import urlencode

from tests.servers.programs import find_program
from tests.servers.server import Server
from tests.servers.web import fetch, fetch_json


class Prometheus(Server):
    """`targets` are host:port. `data` is an existing TSDB folder. `scrape` adds keys to the scrape job."""

    job = "fairness-exporter"

    def __init__(self, targets=(), *, rule_files=(), alertmanager=None, data=None, scrape=None):
        super().__init__()
        self.url = f"http://{self.address}"
        self.program = find_program("prometheus")
        self.data = data
        self.config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(path) for path in rule_files],
            "scrape_configs": [
                {"job_name": self.job, "static_configs": [{"targets": list(targets)}], **(scrape or {})}
            ],
        }
        if alertmanager:
            receivers = [{"static_configs": [{"targets": [alertmanager.address]}]}]
            self.config["alerting"] = {"alertmanagers": receivers}

    def prepare(self):
        (self.folder / "prometheus.yml").write_text(json.dumps(self.config))

    def arguments(self):
        return [
            self.program,
            "--config.file=prometheus.yml",
            f"--web.listen-address={self.address}",
            f"--storage.tsdb.path={self.data or 'data'}",
            "--storage.tsdb.retention.time=100y",
            "--rules.alert.resend-delay=1s",
        ]

    def ready(self):
        return fetch(f"{self.url}/-/ready")

    def query(self, expression, at=None):
        """The API's result: `[{"metric": {labels}, "value": [time, "text"]}]`. Times are epoch seconds."""
        return self.api("query", query=expression, **({} if at is None else {"time": at}))["result"]

    def query_range(self, expression, start, end, step=1):
        """The API's result: `[{"metric": {labels}, "values": [[time, "text"]]}]`."""
        return self.api("query_range", query=expression, start=start, end=end, step=step)["result"]

    def api(self, path, **parameters):
        try:
            return fetch_json(f"{self.url}/api/v1/{path}?{urlencode(parameters)}")["data"]
        except HTTPError as error:
            raise ValueError(f"Prometheus refused {parameters}: {error.read().decode()}") from None
