"""What the statistics need to know about a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from exporter.core.counts import Measure


class Requirement(StrEnum):
    """Something that a metric needs. The value says what provides it in the config."""

    BINARY = "yes/no predictions"
    CLASSES = "task: binary or multiclass"
    REGRESSION = "task: regression"
    OUTCOMES = "outcomes"
    SCORE = "predictions.score"
    DECISION = "predictions.decision"
    VERSION = "predictions.version"
    SAMPLE_RATE = "predictions.sample_rate"
    CONTROL = "control"
    POPULATION = "population on the attribute"
    FEATURES = "features"
    BASELINE = "baseline"


@dataclass(frozen=True)
class AttributeSpec:
    name: str
    reference: str | None = None
    population: Mapping[str, float] = field(default_factory=dict)
    named: frozenset[str] = frozenset()  # the values and groups that the config names, in any of its parts
    definition: str = ""  # changes whenever the config puts people into other groups, or names another reference


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    model: str
    attributes: tuple[AttributeSpec, ...]
    provides: frozenset[Requirement]
    windows: Mapping[str, int]  # seconds by name, shortest first
    measures: tuple[Measure, ...] = (Measure.ROWS,)
    positive_is_favorable: bool = True
    matures_after: int = 0
    complete_after: int = 0
    observed_always: bool = True
    representative: bool = False
    min_group_size: int = 30
    features: tuple[str, ...] = ()
    requested: frozenset[str] = frozenset()  # the metrics that a rule or `export` names
    class_is_favorable: Mapping[str, bool] = field(default_factory=dict)  # of the classes that have a direction
    ruled_classes: frozenset[str] = frozenset()
    in_full: bool = False  # as in `audit`: with the metrics that are exported on request, and rare values by name

    @property
    def multiclass(self) -> bool:
        return Requirement.CLASSES in self.provides and Requirement.BINARY not in self.provides

    @property
    def fewest_to_name(self) -> int:
        """The number of rows that must share a value before it is shown. A rarer one could identify someone."""
        return 0 if self.in_full else self.min_group_size

    def has_direction(self, class_: str) -> bool:
        """Whether it is known which side is good for the person. Only a class can lack that."""
        return not class_ or class_ in self.class_is_favorable


class Window(NamedTuple):
    """The buckets of a window: `recent` for predictions, `matured` for whatever needs outcomes."""

    name: str
    recent: tuple[int, int]
    matured: tuple[int, int]


def windows_at(spec: ModelSpec, width: int, now: float) -> list[Window]:
    """Each window runs from the bucket that holds `now - length`. A partly matured bucket is left out."""
    stop = int(now // width) + 1
    ripe = now - spec.matures_after
    matured_stop = int(ripe // width) if spec.matures_after else stop
    return [
        Window(name, (int((now - length) // width), stop), (int((ripe - length) // width), matured_stop))
        for name, length in spec.windows.items()
    ]


def closed_windows(spec: ModelSpec, width: int, closed: int, now: float) -> list[Window]:
    """Windows of the same lengths that end with the last closed bucket, or the last that has also matured."""
    stop = min(closed, int(now // width))
    ripe = min(stop, int((now - spec.matures_after) // width))
    lengths = {name: -(-length // width) for name, length in spec.windows.items()}
    return [Window(name, (stop - length, stop), (ripe - length, ripe)) for name, length in lengths.items()]


class Scope(NamedTuple):
    """Whom a table of numbers is about. Parts that do not apply are empty."""

    attribute: str
    segment: str = ""
    class_: str = ""
    feature: str = ""

    @property
    def labels(self) -> dict[str, str]:
        return {name.rstrip("_"): value for name, value in self._asdict().items() if value}
