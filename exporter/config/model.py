"""One monitored model.

Which tallies and measures a model's config asks for.
"""

import hashlib
import json
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from exporter.config.columns import Attributes, Features, Outcomes, Predictions
from exporter.config.retrain import Retrain
from exporter.config.types import (
    ColumnOrSql,
    ConfigSection,
    Duration,
    Instant,
    KeyedError,
    Many,
    Name,
    NamedDuration,
    WindowLength,
    Word,
)
from exporter.core.counts import TOTAL, Aggregation, AggregationKind, Measure
from exporter.core.durations import DAY, HOUR, MINUTE, format_duration
from exporter.core.errors import suggest

MAX_BUCKETS = 50_000


class RuleConfig(ConfigSection):
    metric: Annotated[str, Word]
    min: float | None = None
    max: float | None = None
    attributes: Many[str] | None = Field(None, min_length=1)
    window: WindowLength | None = None
    class_: Name | None = Field(None, alias="class")
    confirm: bool = True

    @model_validator(mode="after")
    def _has_limit(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("a rule needs min, max or both")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise KeyedError("max", "must be above min")
        return self


class Baseline(ConfigSection):
    since: Instant
    until: Instant

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.since >= self.until:
            raise KeyedError("until", "must be later than since")
        return self


class Model(ConfigSection):
    source: str | None = None
    task: Annotated[Literal["binary", "multiclass", "regression"], Word] = "binary"
    favorable: Annotated[Literal["positive", "negative"], Word] | None = None
    classes: dict[Name, Annotated[Literal["favorable", "unfavorable"], Word]] = Field({}, max_length=100)
    predictions: Predictions
    outcomes: Outcomes | None = None
    attributes: Attributes = Field(min_length=1, max_length=30)
    intersections: Many[Many[str]] = Field((), max_length=30)
    split_by: ColumnOrSql | None = None
    control: ColumnOrSql | None = None
    features: Features = Field({}, max_length=100)
    baseline: Baseline | None = None
    windows: Many[WindowLength] = Field(
        (NamedDuration("1d", DAY), NamedDuration("7d", 7 * DAY), NamedDuration("30d", 30 * DAY)),
        min_length=1,
        max_length=10,
    )
    bucket: Duration | None = None
    interval: Duration | None = None
    schedule: str | None = None
    recount_every: Duration | None = None
    features_every: Duration | None = None
    min_group_size: int = Field(30, ge=1)
    max_groups: int = Field(100, ge=1, le=1000)
    max_segments: int = Field(100, ge=1, le=1000)
    export: Many[Annotated[str, Word]] = ()
    rules: Many[RuleConfig] | None = Field(None, max_length=100)
    retrain: Retrain | None = None

    @property
    def groupings(self) -> dict[str, tuple[str, ...]]:
        """Each attribute and intersection, with the attributes that it is made of."""
        return {name: (name,) for name in self.attributes} | {" & ".join(p): p for p in self.intersections}

    @property
    def longest(self) -> NamedDuration:
        return self.windows[-1]

    @property
    def matures_after(self) -> int:
        return self.outcomes.matures_after if self.outcomes else 0

    @property
    def retention(self) -> int:
        return self.longest.seconds + self.matures_after

    def bucket_width(self, *, dates: bool = False) -> int:
        """The configured bucket, or 1d for dates, or 1h where the windows allow."""
        if self.bucket or dates:
            return self.bucket or DAY
        if self.retention > MAX_BUCKETS * HOUR:
            return DAY
        return next(width for width in (HOUR, MINUTE, 1) if width <= self.windows[0].seconds)

    @field_validator("intersections", mode="before")
    @classmethod
    def _nested(cls, value: object) -> object:
        """[race, sex] and "race & sex" can only mean [[race, sex]]."""
        items = value if isinstance(value, list) else [value]
        if items and all(isinstance(item, str) and " & " not in item for item in items):
            return [items]
        return [item.split(" & ") if isinstance(item, str) else item for item in items]

    @field_validator("windows")
    @classmethod
    def _rising(cls, windows: tuple[NamedDuration, ...]) -> tuple[NamedDuration, ...]:
        if len({window.seconds for window in windows}) < len(windows):
            raise ValueError("two windows have the same length")
        return tuple(sorted(windows, key=lambda window: window.seconds))

    @field_validator("schedule")
    @classmethod
    def _cron(cls, text: str) -> str:
        from exporter.config.cron import cron_trigger  # APScheduler is slow to import

        cron_trigger(text)
        return text

    @model_validator(mode="after")
    def _intersections_exist(self) -> Self:
        for parts in self.intersections:
            if len(set(parts)) != len(parts) or len(parts) < 2:
                raise KeyedError("intersections", "each needs two or more different attributes: [[race, sex]]")
            for name in parts:
                if name not in self.attributes:
                    raise KeyedError("intersections", f'no attribute "{name}"; {suggest(name, self.attributes)}')
        if len(self.groupings) < len(self.attributes) + len(self.intersections):
            raise KeyedError("intersections", "one is listed twice, or has the name of an attribute")
        return self

    @model_validator(mode="after")
    def _times_fit(self) -> Self:
        width = self.bucket_width()
        if width > self.windows[0].seconds:
            raise KeyedError("bucket", f"is longer than the window {self.windows[0].name}; shorten it")
        if self.retention // width > MAX_BUCKETS:
            raise KeyedError(
                "bucket",
                f"{format_duration(self.retention)} in buckets of {format_duration(width)} is past the limit "
                f"of {MAX_BUCKETS:,} buckets; lengthen it",
            )
        if self.schedule and self.interval:
            raise KeyedError("schedule", "give interval or schedule, not both")
        return self

    @model_validator(mode="after")
    def _fits_task(self) -> Self:
        if self.favorable is None and self.task != "multiclass":
            which = "positive" if self.task == "binary" else "higher"
            raise KeyedError(
                "favorable",
                f"required; write positive if a {which} prediction is good for the person (a loan), "
                "or negative if it is bad (a fraud flag)",
            )
        if self.outcomes and self.outcomes.named and self.predictions.id is None:
            raise KeyedError("predictions.id", "required with an outcomes table; give the column it refers to")
        if self.classes and self.task != "multiclass":
            raise KeyedError("classes", "applies only to task: multiclass; here, favorable gives the direction")
        if self.task != "binary":
            self._refuse_binary_keys()
        elif self.outcomes:
            try:
                self.outcomes.require_lists()
            except KeyedError as error:
                raise KeyedError(f"outcomes.{error.key}", str(error)) from None
        return self

    def _refuse_binary_keys(self) -> None:
        predictions, outcomes = self.predictions, self.outcomes
        given: dict[str, object] = {
            "control": self.control,
            "favorable": self.task == "multiclass" and self.favorable == "negative",
            "predictions.sample_rate": self.task == "regression" and isinstance(predictions.sample_rate, dict),
        }
        for key in ("positive", "negative", "score", "threshold", "decision", "version"):
            given[f"predictions.{key}"] = getattr(predictions, key)
        if outcomes:
            given |= {
                "outcomes.favorable": outcomes.favorable,
                "outcomes.unfavorable": outcomes.unfavorable,
                "outcomes.absent_means": outcomes.absent_means != "unknown",
                "outcomes.observed_when": self.task == "multiclass" and outcomes.observed_when == "favorable",
                "outcomes.representative": outcomes.representative,
            }
        for key, value in given.items():
            if value:
                raise KeyedError(key, f"needs yes/no predictions, so it does not apply to task: {self.task}")


def measures_of(model: Model) -> tuple[Measure, ...]:
    measures = [Measure.ROWS]
    if model.predictions.sample_rate:
        measures += [Measure.WEIGHT, Measure.WEIGHT_2]
    if model.predictions.score:
        measures += [Measure.SCORED, Measure.SCORE, Measure.SCORE_2]
    if model.task == "regression":
        measures += [Measure.SCORE, Measure.SCORE_2]
        if model.outcomes:
            measures += [Measure.ERROR, Measure.ERROR_ABS, Measure.ERROR_2, Measure.ERROR_4]
    return tuple(measures)


def aggregations_of(model: Model) -> tuple[Aggregation, ...]:
    """The tallies that are kept by bucket."""
    given = {
        AggregationKind.OUTCOMES: True,
        AggregationKind.DECISIONS: model.predictions.decision,
        AggregationKind.VERSIONS: model.predictions.version,
        AggregationKind.STRATA: model.control,
    }
    overall = [TOTAL, Aggregation(AggregationKind.DECISIONS)] if model.predictions.decision else [TOTAL]
    return (
        *overall,
        *(Aggregation(kind, name) for kind, value in given.items() if value for name in model.groupings),
        *(Aggregation(AggregationKind.NON_ANSWERS, name) for name in model.attributes),
    )


def fingerprint(model: Model, *also: object) -> str:
    """Changes with whatever changes the meaning of a model's numbers, and not with the order of its keys."""
    meaning = model.model_dump(
        include={
            "task": True,
            "favorable": True,
            "predictions": True,
            "outcomes": True,
            "attributes": {"__all__": {"column", "sql", "bins", "map"}},
            "split_by": True,
            "control": True,
            "bucket": True,
        },
        exclude={"predictions": {"complete_after"}, "outcomes": {"matures_after", "representative"}},
        exclude_defaults=True,
        warnings=False,
    )
    meaning["intersections"] = sorted(model.intersections)
    return hashlib.sha256(json.dumps([meaning, *also], sort_keys=True).encode()).hexdigest()
