"""The columns that a statement groups by, and the cells that their values stand for."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from exporter.source.database import Row
from exporter.source.dimensions import Dimension
from exporter.source.mapping import Mapping
from exporter.tallies import UNKNOWN, Cell, Kind, SheetKey, Tally
from exporter.values import intersect

_REMEMBERED = 100_000


class _Use(NamedTuple):
    """The columns of one tally."""

    tally: Tally
    parts: list[str]  # of its groups
    level: str  # or empty
    all: frozenset[str]


class Keys:
    """A key is the index of a set, and then a value for each of `names`. A tally within another's set has none."""

    def __init__(self, mapping: Mapping, tallies: Sequence[Tally], feature: Dimension | None) -> None:
        self._mapping = mapping
        self._levels = {**mapping.levels, Kind.FEATURE: feature}
        self.columns: dict[Dimension, str] = {}
        self.segment = self._column(mapping.segment) if mapping.segment else ""
        self._uses = [self._use(tally) for tally in tallies]
        used = list(dict.fromkeys(use.all for use in self._uses))
        self.sets = [own for own in used if not any(own < other for other in used)]
        self.names = sorted(frozenset[str]().union(*used))
        self._members: list[list[_Use]] = [[] for _ in self.sets]
        for use in self._uses:
            self._members[next(index for index, own in enumerate(self.sets) if use.all <= own)].append(use)
        readers: dict[str, Callable[[Any], str | int]] = {
            name: lru_cache(_REMEMBERED)(dimension.name) for dimension, name in self.columns.items()
        }
        if mapping.decision:
            readers["decision"] = mapping.decision.meaning
        self._readers = [{name: read for name, read in readers.items() if name in own} for own in self.sets]
        self.cells = lru_cache(_REMEMBERED)(self._cells)  # a refresh meets the same keys as the last

    def _column(self, dimension: Dimension) -> str:
        return self.columns.setdefault(dimension, f"d{len(self.columns)}")

    def _use(self, tally: Tally) -> _Use:
        mapping = self._mapping
        parts = [self._column(mapping.attributes[name]) for name in mapping.model.groupings.get(tally.attribute, ())]
        level = "decision" if tally.kind is Kind.DECISIONS else ""
        if (dimension := self._levels.get(tally.kind)) and (tally.feature or tally.kind is not Kind.FEATURE):
            level = self._column(dimension)
        outcome = "y" if tally.kind in (Kind.OUTCOMES, Kind.DECISIONS) else ""
        return _Use(tally, parts, level, frozenset(filter(None, [self.segment, *parts, level, "p", outcome])))

    def tallies_using(self, names: set[str]) -> set[Tally]:
        return {use.tally for use in self._uses if names & use.all}

    def _cells(self, key: Row) -> list[tuple[SheetKey, Cell]]:
        """The sheet and cell that a fetched key stands for, in each tally of its set."""
        mapping, index, found = self._mapping, key[0], []
        stored: dict[str, Any] = dict(zip(self.names, key[1:], strict=True))
        named: dict[str, Any] = {name: read(stored[name]) for name, read in self._readers[index].items()}
        prediction = mapping.prediction.meaning(stored["p"])
        for use in self._members[index]:
            group = intersect([named[part] for part in use.parts])
            outcome = mapping.outcome(stored["y"], prediction) if "y" in use.all else UNKNOWN
            cell = Cell(group, named.get(use.level, ""), prediction, outcome)
            if use.tally.kind is Kind.NON_ANSWERS:
                cell = Cell(group, mapping.attributes[use.tally.attribute].non_answer(stored[use.parts[0]]))
                if not cell.level:
                    continue
            found.append(((use.tally, named.get(self.segment, "")), cell))
        return found
