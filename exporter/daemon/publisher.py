"""The publisher, which stands between the monitors and the HTTP server."""

import threading
import zlib
from collections.abc import Iterable

from exporter import __version__
from exporter.alarms.evaluation import Evaluation
from exporter.alarms.health import Health, ModelState
from exporter.prometheus.exposition import Rendered, Renderer, join, render
from exporter.prometheus.gauges import Gauge, evaluation_samples, gauge_samples, health_samples


class Publisher:
    """Holds what the HTTP server shows. Monitors post to it, and a scrape reads it without touching a database.

    Samples are rendered when they are posted. The exposition is joined at the first scrape after a change.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._evaluations: dict[str, Evaluation] = {}
        self._health: dict[str, Health] = {}
        self._rendered: dict[tuple[str, str], Rendered] = {}  # By model and topic.
        self._renderers: dict[str, Renderer] = {}  # Of each model's evaluations.
        self._text: bytes | None = None
        self._gzipped: bytes | None = None
        self._footer = b""
        self.post_gauges("", "build", [Gauge("build_info", {"version": __version__}, 1)])

    def post_evaluation(self, evaluation: Evaluation) -> None:
        renderer = self._renderers.setdefault(evaluation.spec.model, Renderer())
        rendered = renderer.render(evaluation_samples(evaluation))
        self._evaluations[evaluation.spec.model] = evaluation
        self._post(evaluation.spec.model, "evaluation", rendered)

    def post_health(self, model: str, health: Health) -> None:
        self._health[model] = health
        self._post(model, "health", render(health_samples(model, health)))

    def post_gauges(self, model: str, topic: str, gauges: Iterable[Gauge]) -> None:
        """Replaces the earlier gauges of this topic. `model` is empty for those about the daemon itself."""
        self._post(model, topic, render(gauge_samples(gauges, {"model": model})))

    def post_footer(self, text: bytes) -> None:
        """Sets the text that ends the exposition, which must be whole metric families."""
        with self._lock:
            self._footer = text
            self._text = self._gzipped = None

    def remove(self, model: str) -> None:
        """Withdraws everything that was posted about a model."""
        with self._lock:
            self._evaluations.pop(model, None)
            self._health.pop(model, None)
            self._renderers.pop(model, None)
            self._rendered = {key: lines for key, lines in self._rendered.items() if key[0] != model}
            self._text = self._gzipped = None

    def _post(self, model: str, topic: str, rendered: Rendered) -> None:
        with self._lock:
            if self._rendered.get((model, topic)) != rendered:
                self._rendered[model, topic] = rendered
                self._text = self._gzipped = None

    def model_states(self) -> dict[str, ModelState]:
        """Returns the state of each model that has posted both an evaluation and its health, in order of name."""
        with self._lock:
            health = dict(self._health)
            return {
                name: ModelState(self._evaluations[name], health[name])
                for name in sorted(health)
                if name in self._evaluations
            }

    def exposition(self, *, gzip: bool = False) -> bytes:
        """Returns what `/metrics` serves."""
        with self._lock:
            if self._text is None:
                self._text = join(self._rendered.values()) + self._footer
            if not gzip:
                return self._text
            if self._gzipped is None:
                self._gzipped = zlib.compress(self._text, level=1, wbits=31)  # 31 selects the gzip container.
            return self._gzipped
