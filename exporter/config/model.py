"""The config section of one monitored model, and the aggregations and measures that it calls for."""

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
    IgnoreCase,
    Instant,
    KeyedError,
    Name,
    NamedDuration,
    OneOrMany,
    WindowLength,
)
from exporter.core.counts import TOTAL, Aggregation, AggregationKind, Measure
from exporter.core.durations import DAY, HOUR, MINUTE, format_duration
from exporter.core.errors import suggest

MAX_BUCKETS = 50_000


class RuleConfig(ConfigSection):
    """An entry of `rules` as the user wrote it: limits on one metric. Resolving turns it into a `Rule`."""

    metric: Annotated[str, IgnoreCase]
    min: float | None = None
    max: float | None = None
    max_worsening: float | None = Field(None, gt=0)
    attributes: OneOrMany[str] | None = Field(None, min_length=1)
    window: WindowLength | None = None
    class_: Name | None = Field(None, alias="class")
    confirm: bool = True

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.min is None and self.max is None and self.max_worsening is None:
            raise ValueError("a rule needs min, max or max_worsening")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise KeyedError("max", "must be above min")
        return self


class AcceptanceConfig(ConfigSection):
    """An entry of `accepted`: a known disparity, for which one group has a looser limit. `until` is not included."""

    metric: Annotated[str, IgnoreCase]
    attribute: str
    group: Name
    segment: Name | None = None
    class_: Name | None = Field(None, alias="class")
    min: float | None = None
    max: float | None = None
    reason: str = Field(min_length=1)
    by: str = Field(min_length=1)
    until: Instant

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("an accepted disparity needs a min or max of its own, past which it pages again")
        return self


class Baseline(ConfigSection):
    """The period that shift and worsening are measured against. `until` is not included."""

    since: Instant
    until: Instant

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.since >= self.until:
            raise KeyedError("until", "must be later than since")
        return self


class ModelConfig(ConfigSection):
    """An entry of `models`: where its data is, which groups are compared, and the rules that it must meet."""

    source: str | None = None
    task: Annotated[Literal["binary", "multiclass", "regression"], IgnoreCase] = "binary"
    favorable: Annotated[Literal["positive", "negative"], IgnoreCase] | None = None
    classes: dict[Name, Annotated[Literal["favorable", "unfavorable"], IgnoreCase]] = Field({}, max_length=100)
    predictions: Predictions
    outcomes: Outcomes | None = None
    attributes: Attributes = Field(min_length=1, max_length=30)
    intersections: OneOrMany[OneOrMany[str]] = Field((), max_length=30)
    split_by: ColumnOrSql | None = None
    control: ColumnOrSql | None = None
    features: Features = Field({}, max_length=100)
    baseline: Baseline | None = None
    windows: OneOrMany[WindowLength] = Field(
        (NamedDuration("1d", DAY), NamedDuration("7d", 7 * DAY), NamedDuration("30d", 30 * DAY)),
        min_length=1,
        max_length=10,
    )
    bucket: Duration | None = None
    interval: Duration | None = None
    schedule: str | None = None
    recount_every: Duration = 12 * HOUR
    features_every: Duration | None = None
    min_group_size: int = Field(30, ge=1)
    max_groups: int = Field(100, ge=1, le=1000)
    max_segments: int = Field(100, ge=1, le=1000)
    export: OneOrMany[Annotated[str, IgnoreCase]] = ()
    rules: OneOrMany[RuleConfig] | None = Field(None, max_length=100)
    accepted: OneOrMany[AcceptanceConfig] = Field((), max_length=1000)
    retrain: Retrain | None = None

    @property
    def groupings(self) -> dict[str, tuple[str, ...]]:
        """The name of each attribute and intersection, with the attributes that it is made of."""
        attributes = {name: (name,) for name in self.attributes}
        intersections = {" & ".join(parts): parts for parts in self.intersections}
        return attributes | intersections

    @property
    def has_id_of_each_prediction(self) -> bool:
        """Whether rows that share an id are one prediction. They are not where the id is also the `person`."""
        written = self.predictions.id, self.predictions.person
        id_column, person = (each.strip('"` ').lower() if isinstance(each, str) else each for each in written)
        return id_column is not None and id_column != person

    @property
    def measures_worsening(self) -> bool:
        """Whether some metric is compared with its own value in the baseline."""
        rules = self.rules or ()
        names = [*self.export, *(rule.metric for rule in rules)]
        return any(rule.max_worsening for rule in rules) or any(name.endswith("_worsening") for name in names)

    @property
    def longest_window(self) -> NamedDuration:
        """The longest window."""
        return self.windows[-1]

    @property
    def matures_after(self) -> int:
        """The seconds until a prediction's outcome is normally known, or 0 without outcomes."""
        return self.outcomes.matures_after if self.outcomes else 0

    @property
    def retention(self) -> int:
        """The seconds of history that the windows need: the longest window plus `matures_after`."""
        return self.longest_window.seconds + self.matures_after

    def bucket_width(self, *, dates: bool = False) -> int:
        """Returns the width of a bucket in seconds. `dates` says that the time column holds only dates.

        Unless `bucket` is configured, it is a day for dates, or where hours would make too many buckets. Otherwise it
        is the longest of an hour, a minute and a second that fits in the shortest window.
        """
        if self.bucket:
            return self.bucket
        if dates or self.retention > MAX_BUCKETS * HOUR:
            return DAY
        return next(width for width in (HOUR, MINUTE, 1) if width <= self.windows[0].seconds)

    @field_validator("intersections", mode="before")
    @classmethod
    def _nest_intersections(cls, value: object) -> object:
        """Reads the short forms [race, sex] and "race & sex", which can only mean [[race, sex]]."""
        items = value if isinstance(value, list) else [value]
        if items and all(isinstance(item, str) and " & " not in item for item in items):
            return [items]
        return [item.split(" & ") if isinstance(item, str) else item for item in items]

    @field_validator("windows")
    @classmethod
    def _sort_windows(cls, windows: tuple[NamedDuration, ...]) -> tuple[NamedDuration, ...]:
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
    def _check_intersections(self) -> Self:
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
    def _check_durations(self) -> Self:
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
    def _check_task(self) -> Self:
        """Checks that the keys which the model's task needs are given, and that no others are."""
        if self.favorable is None and self.task != "multiclass":
            which = "positive" if self.task == "binary" else "higher"
            raise KeyedError(
                "favorable",
                f"required; write positive if a {which} prediction is good for the person (a loan), "
                "or negative if it is bad (a fraud flag)",
            )
        if self.outcomes and self.outcomes.has_table_or_query and self.predictions.id is None:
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
        """Raises an error for the first key that is given although it needs yes/no predictions."""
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


def measures_of(model: ModelConfig) -> tuple[Measure, ...]:
    """Returns the sums that are kept for each cell of the counts, starting with the number of rows."""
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


def aggregations_of(model: ModelConfig) -> tuple[Aggregation, ...]:
    """Returns the aggregations that are counted by bucket: the overall ones, and then those of each attribute."""
    aggregations = [TOTAL]
    kinds = [AggregationKind.OUTCOMES]
    if model.predictions.decision:
        aggregations.append(Aggregation(AggregationKind.DECISIONS))
        kinds.append(AggregationKind.DECISIONS)
    if model.predictions.version:
        kinds.append(AggregationKind.VERSIONS)
    if model.control:
        kinds.append(AggregationKind.STRATA)
    aggregations += [Aggregation(kind, name) for kind in kinds for name in model.groupings]
    aggregations += [Aggregation(AggregationKind.NON_ANSWERS, name) for name in model.attributes]
    return tuple(aggregations)


def fingerprint(model: ModelConfig, *also: object) -> str:
    """Returns a digest of the settings that decide what a model's numbers mean, and of the values in `also`.

    The order of the keys in the config does not affect it.
    """
    settings = model.model_dump(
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
        exclude={"predictions": {"complete_after", "person"}, "outcomes": {"matures_after", "representative"}},
        exclude_defaults=True,
        warnings=False,
    )
    if model.predictions.id is not None and not model.has_id_of_each_prediction:
        settings["id_is_person"] = True
    settings["intersections"] = sorted(model.intersections)
    return hashlib.sha256(json.dumps([settings, *also], sort_keys=True).encode()).hexdigest()
