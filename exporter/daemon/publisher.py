"""What the HTTP server shows. Monitors post to it, and a scrape reads it without touching a database."""

import threading
import zlib
from collections.abc import Iterable

from exporter import __version__
from exporter.alarms.evaluation import Evaluation
from exporter.alarms.health import Health, ModelState
from exporter.prometheus.exposition import Rendered, join, render
from exporter.prometheus.gauges import Gauge, of_evaluation, of_gauges, of_health


class Publisher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._evaluations: dict[str, Evaluation] = {}
        self._health: dict[str, Health] = {}
        self._pieces: dict[tuple[str, str], Rendered] = {}  # by model and topic
        self._text: bytes | None = None
        self._zipped: bytes | None = None
        self._footer = b""
        self.post_gauges("", "build", [Gauge("build_info", {"version": __version__}, 1)])

    def post_evaluation(self, evaluation: Evaluation) -> None:
        rendered = render(of_evaluation(evaluation))
        self._evaluations[evaluation.spec.model] = evaluation
        self._post(evaluation.spec.model, "snapshot", rendered)

    def post_health(self, model: str, health: Health) -> None:
        self._health[model] = health
        self._post(model, "health", render(of_health(model, health)))

    def post_gauges(self, model: str, topic: str, gauges: Iterable[Gauge]) -> None:
        """In place of the topic's earlier gauges. `model` is empty for those about the daemon itself."""
        self._post(model, topic, render(of_gauges(gauges, {"model": model})))

    def post_footer(self, text: bytes) -> None:
        """Whole metric families from elsewhere."""
        with self._lock:
            self._footer, self._text, self._zipped = text, None, None

    def remove(self, model: str) -> None:
        with self._lock:
            self._evaluations.pop(model, None)
            self._health.pop(model, None)
            self._pieces = {key: piece for key, piece in self._pieces.items() if key[0] != model}
            self._text = self._zipped = None

    def _post(self, model: str, topic: str, rendered: Rendered) -> None:
        with self._lock:
            if self._pieces.get((model, topic)) != rendered:
                self._pieces[model, topic] = rendered
                self._text = self._zipped = None

    def reports(self) -> dict[str, ModelState]:
        with self._lock:
            health = dict(self._health)
            return {
                name: ModelState(self._evaluations[name], health[name])
                for name in sorted(health)
                if name in self._evaluations
            }

    def exposition(self, *, gzip: bool = False) -> bytes:
        with self._lock:
            if self._text is None:
                self._text = join(self._pieces.values()) + self._footer
            if gzip and self._zipped is None:
                self._zipped = zlib.compress(self._text, level=1, wbits=31)
            return self._zipped if gzip and self._zipped else self._text
