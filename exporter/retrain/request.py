"""The request that a job's process is given, and the result that it answers with."""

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
    """A job error ends the job as failed, with its message as the reason."""


@dataclass(frozen=True)
class JobRequest:
    """A job request holds everything that a job's process needs, including the config with its secrets."""

    job: Job
    config: Config
    resolved: ResolvedModel
    breaches: tuple[Episode, ...] = ()  # the confirmed breaches of the target
    earlier: tuple[Job, ...] = ()  # the model's earlier jobs, the newest first

    @property
    def retrain(self) -> Retrain:
        """Returns the model's `retrain` settings."""
        assert self.resolved.model.retrain is not None
        return self.resolved.model.retrain

    @property
    def breached_groups(self) -> set[tuple[str, str]]:
        """Returns the attribute and group of each confirmed breach."""
        return {(episode.subject.scope.attribute, episode.subject.group) for episode in self.breaches}

    @property
    def key(self) -> str:
        """Returns the config key of those settings, with which error messages begin."""
        return f"models.{self.resolved.name}.retrain"

    @property
    def prefix(self) -> str:
        """Returns the model's name as a harmless part of a file name, which no other model shares."""
        name = self.resolved.name
        plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name).lstrip("-")[:80]
        return name if plain == name else f"{plain}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"

    @property
    def artifact(self) -> Path:
        """Returns the path of the model file that the job writes if its candidate is accepted."""
        return self.retrain.output / f"{self.prefix}-{self.job.id}.skops"

    @property
    def staging(self) -> Path:
        """Returns the folder in which the job's files are written, before they are renamed into place."""
        return self.retrain.output / f".{self.prefix}.{self.job.id}.partial"

    def heading(self) -> Json:
        """Returns the fields with which every JSON document about the job begins."""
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
    """A job result says how a job ended. With the status `running`, its reason says what is under way."""

    status: JobStatus
    reason: str
    artifact: str | None = None
    details: Json = field(default_factory=dict)
