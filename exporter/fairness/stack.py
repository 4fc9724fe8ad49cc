"""Several panels read as one. With few groups, a formula costs the same for forty panels as for one."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exporter.fairness.cube import Cube
from exporter.fairness.estimates import Bounds
from exporter.fairness.panel import Panel, Summer, View
from exporter.fairness.reading import Reading
from exporter.tallies import Floats, Kind

_MAX_PANELS = 64
_MAX_PAIRS = 10_000  # of groups, in a stack of more than one panel; past that, padding costs more than it saves


class Stack(View):
    """Arrays are [panel, span, group], padded with empty groups. `panel` speaks for what the panels share."""

    def __init__(self, panels: Sequence[Panel], summer: Summer) -> None:
        super().__init__(panels[0], summer)
        self.panels = panels

    def _summed(self, kind: Kind, *, matured: bool) -> Cube:
        cubes = [panel.cube(kind, self._summer, matured=matured).data for panel in self.panels]
        return Cube(_padded(cubes), self.spec.measures)

    def by_group(self, of: Callable[[Panel], ArrayLike]) -> NDArray[Any]:
        return _padded([np.asarray(of(panel)) for panel in self.panels])[:, None]

    def by_class(self) -> Iterator[View]:
        for name in {name for panel in self.panels for name in panel.classes}:
            yield Stack([panel.of_class(name) for panel in self.panels], self._summer)


@dataclass(frozen=True, kw_only=True)
class Part(Reading):
    """One panel's part of a stack's reading. What is worked out on demand is worked out for the whole stack."""

    whole: Reading
    at: tuple[int, slice, slice]

    @classmethod
    def of(cls, whole: Reading, index: int, panel: Panel) -> Self:
        at = index, slice(None), slice(len(panel.groups))
        reference = None if whole.reference is None else whole.reference[index]
        rows = None if whole.rows is None else whole.rows[at]
        return cls(whole.computed[at], whole.why[at], whole.bounds, reference, rows, whole=whole, at=at)

    @property
    def value(self) -> Floats:
        return self.whole.value[self.at]

    @property
    def published_bounds(self) -> Floats:
        return self.whole.published_bounds[:, *self.at]

    def interval(self, *, simultaneous: bool = False) -> Bounds:
        lower, upper = self.whole.interval(simultaneous=simultaneous)
        return lower[self.at], upper[self.at]


def _padded(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    shape = map(max, zip(*(array.shape for array in arrays), strict=True))
    stacked = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for place, array in zip(stacked, arrays, strict=True):
        place[tuple(map(slice, array.shape))] = array
    return stacked


def stacks(panels: Iterable[Panel], summer: Summer) -> Iterator[Stack]:
    """Panels with the same metrics, the same kind of reference and about the same number of groups go together."""
    kinds: dict[Hashable, list[Panel]] = defaultdict(list)
    for panel in sorted(panels, key=lambda panel: -len(panel.groups)):
        crowded = frozenset(tally.kind for tally in panel.counts.crowded if tally.attribute == panel.attribute.name)
        direction = panel.has_direction, panel.spec.positive_is_favorable
        kinds[panel.provides, panel.attribute.reference is None, direction, crowded].append(panel)
    for alike in kinds.values():
        while alike:
            size = max(1, min(_MAX_PANELS, _MAX_PAIRS // len(alike[0].groups) ** 2))
            yield Stack(alike[:size], summer)
            del alike[:size]
