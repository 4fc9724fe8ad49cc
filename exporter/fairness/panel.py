"""The groups of one attribute, and their counts over any spans of time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exporter.counts.counts import Counts
from exporter.fairness import cube
from exporter.fairness.cube import Cube
from exporter.fairness.roster import Roster
from exporter.fairness.spec import Need, Scope, Spec, Window
from exporter.tallies import Bools, Floats, Kind, Sheet, Tally

# Sums a sheet into [span, cell, measure]. The flag asks for the matured spans in place of the recent ones.
Summer = Callable[[Sheet, bool], Floats]


def over_windows(windows: Sequence[Window]) -> Summer:
    """It remembers its last sums, since every class reads the same sheets."""
    return lru_cache(8)(lambda sheet, matured: sheet.totals([w.matured if matured else w.recent for w in windows]))


class Panel:
    """One attribute in one segment, and for a multiclass model perhaps one class against the rest."""

    def __init__(self, roster: Roster, class_: str = "") -> None:
        self._roster = roster
        self.counts, self.spec, self.attribute = roster.counts, roster.spec, roster.attribute
        if not self.spec.class_is_favorable.get(class_, True):
            self.spec = replace(self.spec, positive_is_favorable=False)
        self.scope = Scope(self.attribute.name, roster.segment, class_)
        self.groups, self.classes = roster.groups, roster.classes
        self.real = roster.real  # which groups may be compared and judged
        self.may_be_reference, self.unambiguous = roster.may_be_reference, roster.unambiguous
        self.has_direction = self.spec.has_direction(class_)
        provides = self.spec.provides | {Need.BINARY} if class_ else self.spec.provides
        self.provides = provides if self.attribute.population else provides - {Need.POPULATION}

    def of_class(self, name: str) -> "Panel":
        return Panel(self._roster, name)

    def sheet(self, kind: Kind = Kind.OUTCOMES) -> Sheet | None:
        return self._roster.sheet(kind)

    def levels(self, kind: Kind) -> list[str | int]:
        """The versions or strata, in the order of a cube's level axis."""
        return self._roster.levels(kind)

    def cube(self, kind: Kind, summer: Summer, *, matured: bool) -> Cube:
        measures = self.spec.measures
        sheet = self.sheet(kind) or Sheet((), np.empty(0, int), np.empty(0, np.int32), np.empty((0, len(measures))))
        shape, places = self._roster.places(kind, self.scope.class_)
        sums, size = summer(sheet, matured), prod(shape)
        index = np.add.outer(np.arange(len(sums)) * size, places)
        data = np.bincount(index.ravel(), sums.ravel(), len(sums) * size).astype(float, copy=False)
        return Cube(data.reshape(-1, *shape), measures)


def panels(counts: Counts, spec: Spec) -> Iterator[Panel]:
    """Every attribute that is not withheld, in every segment and class."""
    for segment in counts.segments:
        for attribute in spec.attributes:
            if (Tally(Kind.OUTCOMES, attribute.name), segment) in counts.sheets:
                roster = Roster(counts, spec, attribute, segment)
                yield from (Panel(roster, name) for name in ("", *roster.classes))


class View:
    """A panel's counts over some spans of time: what the catalogue's formulas read."""

    def __init__(self, panel: Panel, summer: Summer) -> None:
        self.panel = panel
        self.spec = panel.spec
        self._summer = summer
        self._cubes: dict[tuple[Kind, bool], Cube] = {}
        good = panel.spec.positive_is_favorable
        self.favorable = cube.PREDICTED_POSITIVE if good else cube.PREDICTED_NEGATIVE
        self.unfavorable = cube.PREDICTED_NEGATIVE if good else cube.PREDICTED_POSITIVE
        self.deserving = cube.WAS_POSITIVE if good else cube.WAS_NEGATIVE
        self.undeserving = cube.WAS_NEGATIVE if good else cube.WAS_POSITIVE
        self.granted = cube.DECIDED_POSITIVE if good else ~cube.DECIDED_POSITIVE

    def cube(self, kind: Kind, *, matured: bool = False) -> Cube:
        if (kind, matured) not in self._cubes:
            self._cubes[kind, matured] = self._summed(kind, matured=matured)
        return self._cubes[kind, matured]

    def _summed(self, kind: Kind, *, matured: bool) -> Cube:
        return self.panel.cube(kind, self._summer, matured=matured)

    def by_group(self, of: Callable[[Panel], ArrayLike]) -> NDArray[Any]:
        """Something about each of the panel's groups, in the shape of the view's sums."""
        return np.asarray(of(self.panel))

    @cached_property
    def real(self) -> Bools:
        return self.by_group(lambda panel: panel.real)

    @property
    def recent(self) -> Cube:
        return self.cube(Kind.OUTCOMES)

    @property
    def matured(self) -> Cube:
        return self.cube(Kind.OUTCOMES, matured=True)

    def stand_in(self, matured: Cube) -> Cube:
        """Matured counts, with known outcomes standing in for the rest where the config says they can."""
        return matured.covering() if self.spec.representative else matured

    @cached_property
    def labelled(self) -> Cube:
        return self.stand_in(self.matured)

    def by_class(self) -> Iterator["View"]:
        """The same spans, for each class against the rest."""
        return (View(self.panel.of_class(name), self._summer) for name in self.panel.classes)
