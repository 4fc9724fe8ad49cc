"""Alertmanager, alone rather than in a cluster."""

import json

from tests.servers.programs import find_program
from tests.servers.server import Server
from tests.servers.web import fetch, fetch_json


class Alertmanager(Server):
    """`config` is the content of alertmanager.yml, as a dict. By default nobody is notified."""

    def __init__(self, config=None):
        super().__init__()
        self.url = f"http://{self.address}"
        self.program = find_program("prometheus-alertmanager", "alertmanager")
        self.config = config or {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}

    def prepare(self):
        (self.folder / "alertmanager.yml").write_text(json.dumps(self.config))

    def arguments(self):
        return [
            self.program,
            "--config.file=alertmanager.yml",
            "--storage.path=data",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
        ]

    def ready(self):
        return fetch(f"{self.url}/-/ready")

    def alerts(self):
        """The active alerts, each with its `labels` and `annotations`."""
        return fetch_json(f"{self.url}/api/v2/alerts")
