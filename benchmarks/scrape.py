"""A scrape of 5,000 series against query-exporter's: python -m benchmarks.scrape PATH_OF_QUERY_EXPORTER"""

import json
import sys
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median, quantiles

from benchmarks.log import SERVER_SETTINGS, SIX_ATTRIBUTES, Log, model
from benchmarks.measuring import row, timed
from tests.servers import Exporter, Postgres, wait_until

SERIES = 5000


class Peer(Exporter):
    def arguments(self):
        return [*self._arguments, "--host=127.0.0.1", f"--port={self.port}", "--log-level=error"]


def scrape_times(server: Exporter, wanted: int) -> list[float]:
    """Returns the milliseconds of each scrape, on a kept connection and with gzip, as Prometheus asks."""
    times = []
    with closing(HTTPConnection(server.address)) as connection:

        def scrape() -> None:
            connection.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
            connection.getresponse().read()

        for _ in range(wanted):
            time.sleep(0.01)
            times.append(1000 * timed(scrape))
    return times


def peer_times(program: str, folder: Path, series: int) -> list[float]:
    labels = ["model", "window", "attribute", "grp"]
    sql = f"""WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {series})
        SELECT 'loans' AS model, '30d' AS window, 'race' AS attribute, 'group ' || i AS grp, 1.0 / i AS rate FROM n"""
    config = {
        "databases": {"db": {"dsn": "sqlite://"}},
        "metrics": {"rate": {"type": "gauge", "labels": labels}},
        "queries": {"rates": {"interval": 3600, "databases": ["db"], "metrics": ["rate"], "sql": sql}},
    }
    (folder / "peer.yaml").write_text(json.dumps(config))
    with Peer(program, "--config", folder / "peer.yaml") as peer:
        wait_until(lambda: len(peer.scrape().select("rate")) == series, what="the peer's series")
        return scrape_times(peer, 100)


def main(program: str) -> None:
    with Postgres(SERVER_SETTINGS) as server, tempfile.TemporaryDirectory() as name:
        log = Log(server.create_database(), 300_000, time.time(), wide=True).build()
        # Everything is recounted every second, so a refresh is nearly always running.
        busy = model(**SIX_ATTRIBUTES, recount_every="1s")
        found = {}
        for label, interval in (("idle", "1h"), ("during refreshes", "1s")):
            with Exporter("run", "-c", log.config(Path(name, interval), {"m": busy}, interval=interval)) as daemon:
                series = len(daemon.scrape_until(lambda scrape: scrape.value("fairness_up") == 1).samples)
                assert series >= SERIES, series
                found[label] = scrape_times(daemon, 500)
        peer = median(peer_times(program, Path(name), SERIES))
    row("scrape", "series", "median ms", "95th percentile", "query-exporter ÷ median")
    row("query-exporter", SERIES, peer, "", 1)
    for label, times in found.items():
        row(label, series, median(times), quantiles(times, n=20)[-1], peer / median(times))


if __name__ == "__main__":
    main(sys.argv[1])
