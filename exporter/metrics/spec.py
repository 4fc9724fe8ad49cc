"""What the statistics need to know about a model, and the windows and scopes for which they are computed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from exporter.core.counts import Measure


class Requirement(StrEnum):
    """A requirement is something that a metric needs from a model. Its value names what provides it in the config."""

    BINARY = "yes/no predictions"
    CLASSES = "task: binary or multiclass"
    REGRESSION = "task: regression"
    OUTCOMES = "outcomes"
    SCORE = "predictions.score"
    DECISION = "predictions.decision"
    VERSION = "predictions.version"
    PERSON = "predictions.person"
    ID = "predictions.id"
    SAMPLE_RATE = "predictions.sample_rate"
    CONTROL = "control"
    POPULATION = "population on the attribute"
    FEATURES = "features"
    BASELINE = "baseline"


@dataclass(frozen=True)
class AttributeSpec:
    """An attribute spec describes one protected attribute, or an intersection of several."""

    name: str
    reference: str | None = None  # the group that the others are compared with; by default, the best-off
    population: Mapping[str, float] = field(default_factory=dict)  # each group's share of the population
    named: frozenset[str] = frozenset()  # the values and groups that the config names, in any of its parts
    definition: str = ""  # changes whenever the config puts people into other groups, or names another reference


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """A model spec is the part of a model's config that the statistics depend on."""

    model: str
    attributes: tuple[AttributeSpec, ...]
    provides: frozenset[Requirement]
    windows: Mapping[str, int]  # seconds by name, shortest first
    measures: tuple[Measure, ...] = (Measure.ROWS,)  # the measure axis of the model's bucket counts
    positive_is_favorable: bool = True
    matures_after: int = 0  # seconds from a prediction until its outcome is due
    complete_after: int = 0  # seconds until all of a bucket's rows have been loaded
    observed_always: bool = True  # false where only favorable predictions get an outcome
    representative: bool = False  # whether the known outcomes may stand in for the unknown ones
    may_hide_repeats: bool = False  # whether the config neither names a `person` nor says that none repeats
    min_group_size: int = 30
    features: tuple[str, ...] = ()
    requested: frozenset[str] = frozenset()  # the metrics that a rule or `export` names
    class_is_favorable: Mapping[str, bool] = field(default_factory=dict)  # of the classes that have a direction
    ruled_classes: frozenset[str] = frozenset()  # the classes that a rule names
    in_full: bool = False  # as in `audit`: with the metrics that are exported on request, and rare values by name

    @property
    def multiclass(self) -> bool:
        return Requirement.CLASSES in self.provides and Requirement.BINARY not in self.provides

    @property
    def fewest_to_name(self) -> int:
        """The number of people who must share a value before it is shown. A rarer one could identify someone."""
        return 0 if self.in_full else self.min_group_size

    def has_direction(self, class_: str) -> bool:
        """Returns whether it is known which prediction is favorable. Only for a class can that be unknown."""
        return not class_ or class_ in self.class_is_favorable


class Window(NamedTuple):
    """A window is two spans of buckets, each a (start, stop): `recent` for predictions, and `matured` for outcomes."""

    name: str
    recent: tuple[int, int]
    matured: tuple[int, int]


def windows_at(spec: ModelSpec, width: int, now: float) -> list[Window]:
    """Returns the model's windows, each from the bucket that holds `now - length` to the one that holds `now`.

    The matured span lies `matures_after` earlier, and leaves out a bucket that has only partly matured.
    """
    stop = int(now // width) + 1
    matured_until = now - spec.matures_after
    matured_stop = int(matured_until // width) if spec.matures_after else stop
    return [
        Window(
            name,
            recent=(int((now - length) // width), stop),
            matured=(int((matured_until - length) // width), matured_stop),
        )
        for name, length in spec.windows.items()
    ]


def closed_windows(spec: ModelSpec, width: int, closed: int, now: float) -> list[Window]:
    """Returns the model's windows, moved back so that each ends with the last closed bucket.

    The matured span ends with the last bucket that has both closed and matured.
    """
    stop = min(closed, int(now // width))
    matured_stop = min(stop, int((now - spec.matures_after) // width))
    lengths = {name: -(-seconds // width) for name, seconds in spec.windows.items()}  # in buckets, rounded up
    return [
        Window(name, recent=(stop - length, stop), matured=(matured_stop - length, matured_stop))
        for name, length in lengths.items()
    ]


class Scope(NamedTuple):
    """A scope says what a table of results is about. The parts that do not apply are empty."""

    attribute: str
    segment: str = ""
    class_: str = ""
    feature: str = ""

    @property
    def labels(self) -> dict[str, str]:
        """The parts that apply, by the names of their labels."""
        return {name.rstrip("_"): value for name, value in self._asdict().items() if value}
