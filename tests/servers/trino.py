"""A Trino cluster with the memory connector: a coordinator that does no work itself, and its workers."""

import itertools
import os
import signal
import sys
from pathlib import Path

import trino

from tests.servers.programs import find_program
from tests.servers.server import HOST, Server
from tests.servers.waiting import wait_until
from tests.servers.web import fetch_json


class _Node(Server):
    stop_signal = signal.SIGKILL  # It keeps nothing on disk, and a graceful exit is slow.
    start_timeout = 300

    def __init__(self, heap, coordinator=None):
        super().__init__()
        self.heap = heap
        self.coordinator = coordinator or self
        self.launcher = find_program("trino-server")

    def prepare(self):
        role = "coordinator=false"
        if self.coordinator is self:
            role = "coordinator=true\nnode-scheduler.include-coordinator=false"
        files = {
            # The quick compiler alone starts in about half the time.
            "jvm.config": f"-Xmx{self.heap}\n-XX:+UseG1GC\n-XX:TieredStopAtLevel=1\n"
            "-XX:ReservedCodeCacheSize=256M\n-Djdk.attach.allowAttachSelf=true",
            "node.properties": f"node.environment=test\nnode.id=node-{self.port}\n"
            f"node.bind-ip={HOST}\nnode.internal-address={HOST}",
            "config.properties": f"{role}\nhttp-server.http.port={self.port}\nhttp-server.log.enabled=false\n"
            f"discovery.uri=http://{self.coordinator.address}\nplugin.dir={self.folder}/plugins",
            "catalog/memory.properties": f"connector.name=memory\nmemory.max-data-per-node={self.heap}B",
        }
        (self.folder / "etc/catalog").mkdir(parents=True)
        for name, text in files.items():
            (self.folder / "etc" / name).write_text(text + "\n")
        # Loading every plugin takes minutes. This is the layout of conda-forge's package.
        installed = self.launcher.resolve().parents[1] / "opt/trino-server/plugin"
        (self.folder / "plugins").mkdir()
        (self.folder / "plugins/memory").symlink_to(installed / "memory")

    def arguments(self):
        return ["sh", self.launcher, "run", f"--etc-dir={self.folder}/etc", f"--data-dir={self.folder}/data"]

    def process_options(self):
        # The launcher needs a `python`, and the Java that was installed with it.
        folders = [Path(sys.executable).parent, self.launcher.resolve().parent, *os.get_exec_path()]
        return {"cwd": self.folder, "env": {**os.environ, "PATH": os.pathsep.join(map(str, folders))}}

    def ready(self):
        return not fetch_json(f"http://{self.address}/v1/info")["starting"]


class Trino(_Node):
    """The coordinator, which starts and stops its workers. A restart empties the tables."""

    user = "tester"

    def __init__(self, workers=1, heap="2G"):
        super().__init__(heap)
        self.workers = [_Node(heap, self) for _ in range(workers)]
        self._numbers = itertools.count(1)

    def start(self):
        nodes = [self, *self.workers]
        for node in nodes:
            node.launch()
        for node in nodes:
            node.wait_until_ready()
        active = "SELECT node_id FROM system.runtime.nodes WHERE state = 'active'"
        starting = (trino.exceptions.Error,)
        wait_until(lambda: len(self.execute(active)) == len(nodes), what="the workers", ignoring=starting)
        # A worker announces its catalogs a moment after itself.
        probe = "CREATE TABLE IF NOT EXISTS memory.default.probe AS SELECT 1 AS one"
        wait_until(lambda: self.execute(probe), what="the memory catalog", ignoring=starting)
        return self

    def stop(self):
        for worker in self.workers:
            worker.close()
        return super().stop()

    def url(self, schema="default"):
        return f"trino://{self.user}@{self.address}/memory/{schema}"

    def execute(self, statement):
        with trino.dbapi.connect(host=HOST, port=self.port, user=self.user) as connection:
            return connection.cursor().execute(statement).fetchall()

    def create_database(self):
        """The URL of a new, empty schema."""
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE SCHEMA memory.{name}")
        return self.url(name)
