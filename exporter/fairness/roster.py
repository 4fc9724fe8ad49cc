"""The groups of one attribute in one segment, and where each cell of its sheets belongs in a cube."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from exporter.counts.counts import Counts
from exporter.fairness.cube import STATES
from exporter.fairness.spec import AttributeSpec, Spec
from exporter.tallies import ABSENT_NEGATIVE, TOTAL, UNKNOWN, Bools, Ints, Kind, Sheet, Tally, classes_in
from exporter.values import AMBIGUOUS_GROUP, MISSING, RARE


def _state(code: str | int) -> int:
    """A code's place on an axis of a cube. A class is negative until it is held against the rest."""
    if isinstance(code, str):
        return 0
    return code % ABSENT_NEGATIVE if code >= 0 else 2 if code == UNKNOWN else 3


class _Layout(NamedTuple):
    shape: tuple[int, ...]  # of one span of a cube
    places: Ints  # [cell, measure]
    predicted: Ints  # [cell]: the number of its class, or -1
    true: Ints


@dataclass(frozen=True)
class Roster:
    """The panels of all classes share one."""

    counts: Counts
    spec: Spec
    attribute: AttributeSpec
    segment: str
    _levels: dict[Kind, list[str | int]] = field(default_factory=dict)
    _layouts: dict[Kind, _Layout] = field(default_factory=dict)

    def sheet(self, kind: Kind = Kind.OUTCOMES) -> Sheet | None:
        return self.counts.sheets.get((Tally(kind, self.attribute.name), self.segment))

    @cached_property
    def _served_as(self) -> dict[str, str]:
        """Each group's public name. Rare ones could identify someone, unless the config itself names them."""
        rows = Counter[str]()
        for cell, number in sheet.rows_by_cell().items() if (sheet := self.sheet()) else ():
            rows[cell.group] += number
        least = self.spec.fewest_to_name
        names = {name: name if number >= least or name == MISSING else RARE for name, number in rows.items()}
        return names | {name: name for name in self.attribute.population}

    @cached_property
    def groups(self) -> tuple[str, ...]:
        return tuple(sorted(set(self._served_as.values()), key=lambda name: (name in (MISSING, RARE), name)))

    @cached_property
    def real(self) -> Bools:
        return np.array([name not in (MISSING, RARE) and self.segment != RARE for name in self.groups], dtype=bool)

    @cached_property
    def may_be_reference(self) -> Bools:
        if self.attribute.reference is not None:
            return np.array([name == self.attribute.reference for name in self.groups], dtype=bool)
        return self.unambiguous

    @cached_property
    def unambiguous(self) -> Bools:
        """Which groups are surely groups, and not a non-answer."""
        ambiguous = {AMBIGUOUS_GROUP} - self.attribute.named
        return np.array([ambiguous.isdisjoint(name.split(" & ")) for name in self.groups], dtype=bool)

    @cached_property
    def classes(self) -> list[str]:
        """The classes that are held against the rest. A rare one is left out, unless the config names it."""
        if not self.spec.multiclass:
            return []
        sheet, spec, rows = self.counts.sheets[TOTAL, self.segment], self.spec, Counter[str | int]()
        for cell, number in sheet.rows_by_cell().items():
            rows.update(dict.fromkeys((cell.prediction, cell.outcome), number))
        named = {*spec.class_is_favorable, *spec.ruled_classes}
        return [name for name in self._all_classes if rows[name] >= spec.fewest_to_name or name in named]

    @cached_property
    def _all_classes(self) -> list[str]:
        return classes_in(self.counts.sheets[TOTAL, self.segment].cells) if self.spec.multiclass else []

    def levels(self, kind: Kind) -> list[str | int]:
        if kind not in self._levels:
            self._levels[kind] = sorted({cell.level for cell in sheet.cells}) if (sheet := self.sheet(kind)) else []
        return self._levels[kind]

    def places(self, kind: Kind, class_: str) -> tuple[tuple[int, ...], Ints]:
        """The shape of one span of a cube, and the place in it of each [cell, measure]."""
        if kind not in self._layouts:
            self._layouts[kind] = self._layout(kind)
        shape, places, predicted, true = self._layouts[kind]
        if not (classes := self._all_classes):
            return shape, places
        if class_:
            number = classes.index(class_) if class_ in classes else len(classes)
            positive, happened = predicted == number, true == number
        else:
            # Over all classes at once, a prediction is positive, and so is an outcome that matches it.
            positive, happened = predicted >= 0, (true >= 0) & (true == predicted)
        return shape, places + (positive * STATES + happened)[:, None]

    def _layout(self, kind: Kind) -> _Layout:
        cells = sheet.cells if (sheet := self.sheet(kind)) else ()
        level = {name: _state(name) if kind is Kind.DECISIONS else at for at, name in enumerate(self.levels(kind))}
        depth, measures = STATES if kind is Kind.DECISIONS else max(1, len(level)), len(self.spec.measures)
        size = depth * STATES**2  # of one group's measure
        group = {name: index * measures * size for index, name in enumerate(self.groups)}
        first = [
            group[self._served_as[name]] + (level[at] * STATES + _state(prediction)) * STATES + _state(outcome)
            for name, at, prediction, outcome in cells
        ]
        numbers: dict[str | int, int] = {name: number for number, name in enumerate(self._all_classes)}
        return _Layout(
            (len(group), measures, depth, STATES, STATES),
            np.add.outer(np.array(first, dtype=int), np.arange(measures) * size),
            np.array([numbers.get(cell.prediction, -1) for cell in cells if numbers], dtype=int),
            np.array([numbers.get(cell.outcome, -1) for cell in cells if numbers], dtype=int),
        )
