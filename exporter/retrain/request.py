"""What a job's process is told, and what it answers."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from exporter.alarms.episodes import Episode
from exporter.config.resolve import ResolvedModel
from exporter.config.retrain import Retrain
from exporter.config.schema import Config
from exporter.core.durations import format_instant
from exporter.core.errors import ExporterError
from exporter.state.jobs import Job, JobStatus

Json = dict[str, Any]


class JobError(ExporterError):
    """Ends a job as failed, with this as its reason."""


@dataclass(frozen=True)
class JobRequest:
    job: Job
    config: Config
    resolved: ResolvedModel
    breaches: tuple[Episode, ...] = ()  # of the target
    earlier: tuple[Job, ...] = ()  # the newest first

    @property
    def retrain(self) -> Retrain:
        assert self.resolved.model.retrain is not None
        return self.resolved.model.retrain

    @property
    def breached_groups(self) -> set[tuple[str, str]]:
        """Returns the attribute and group of each confirmed breach."""
        return {(episode.subject.scope.attribute, episode.subject.group) for episode in self.breaches}

    @property
    def key(self) -> str:
        return f"models.{self.resolved.name}.retrain"

    @property
    def prefix(self) -> str:
        """The model's name, as one harmless part of a file name that no other model shares."""
        name = self.resolved.name
        plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name).lstrip("-")[:80]
        return name if plain == name else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"

    @property
    def artifact(self) -> Path:
        return self.retrain.output / f"{self.prefix}-{self.job.id}.skops"

    @property
    def staging(self) -> Path:
        """Files are written in here, and renamed once they are whole."""
        return self.retrain.output / f".{self.prefix}.{self.job.id}.partial"

    def heading(self) -> Json:
        """How every document about the job begins."""
        return {
            "id": self.job.id,
            "model": self.job.model,
            "trigger": self.job.trigger,
            "created": format_instant(self.job.created),
            "target": self.resolved.targets[0].metric,
            "breaches": [
                {
                    **episode.subject.labels,
                    "reference": episode.reference or None,
                    "value": episode.value,
                    "side": episode.side,
                    "limit": episode.rule.limits[episode.side],
                    "started": format_instant(episode.started),
                }
                for episode in self.breaches
            ],
        }


@dataclass(frozen=True)
class JobResult:
    status: JobStatus
    reason: str
    artifact: str | None = None
    details: Json = field(default_factory=dict)
