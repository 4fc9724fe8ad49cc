"""Faults of the config that only the counts reveal."""

from collections import Counter

from exporter.config.model import Model
from exporter.errors import ConfigError
from exporter.source.codes import Coder, Vocabulary
from exporter.source.counting import too_many_segments
from exporter.source.mapping import MAX_VERSIONS, Mapping
from exporter.source.selection import Selection
from exporter.tallies import (
    ABSENT_NEGATIVE,
    NEGATIVE,
    NO_RATE,
    POSITIVE,
    TOTAL,
    UNLISTED,
    Kind,
    Sheets,
    Tally,
)
from exporter.values import MISSING, normalise

_Sides = dict[int, tuple[str, object]]  # by code: the list's key, and the list as written
_IMPLIED_STRAYS = 0.1  # where no list was written, a few stray values beside one side alone are no fault


def crowded_tallies(mapping: Mapping, sheets: Sheets) -> set[Tally]:
    """Those with too many values over all the counts, although no one statement met that many."""
    model = mapping.model
    if len({segment for _, segment in sheets} - {MISSING}) > model.max_segments:
        raise too_many_segments(mapping)
    groups: dict[Tally, set[str | int]] = {}
    levels: dict[Tally, set[str | int]] = {}
    for (tally, _), sheet in sheets.items():
        groups.setdefault(tally, set()).update(cell.group for cell in sheet.cells)
        levels.setdefault(tally, set()).update(cell.level for cell in sheet.cells)
    over = {tally.attribute for tally, names in groups.items() if len(names - {MISSING, ""}) > model.max_groups}
    over |= {name for name, parts in model.groupings.items() if over.intersection(parts)}
    caps = {Kind.VERSIONS: MAX_VERSIONS, Kind.STRATA: model.max_groups}
    return {t for t in groups if t.attribute in over or len(levels[t] - {MISSING}) > caps.get(t.kind, float("inf"))}


def describe_crowded(model_name: str, model: Model, crowded: frozenset[Tally]) -> list[str]:
    """One message for each column with too many values. None of the values is named."""
    key = f"models.{model_name}"
    whole = {tally.attribute for tally in crowded if tally.kind is Kind.OUTCOMES}
    messages = [
        f"{key}.{'attributes.' if len(parts) == 1 else 'intersections: '}{name}{':' * (len(parts) == 1)} has more "
        f"than {model.max_groups} groups and is withheld; merge them with bins or map, or raise max_groups"
        for name, parts in model.groupings.items()
        if name in whole and (len(parts) == 1 or not whole.intersection(parts))
    ]
    own = {(tally.kind, tally.feature) for tally in crowded if tally.attribute not in whole}
    places = {
        Kind.VERSIONS: f"predictions.version: has more than {MAX_VERSIONS} values",
        Kind.STRATA: f"control: has more than max_groups ({model.max_groups}) values",
    }
    for kind, feature in sorted(own):
        if place := (f"features.{feature}: has too many values" if feature else places.get(kind)):
            messages.append(f"{key}.{place}, so its metrics are withheld; merge them with {{sql: ...}}")
    return messages


def verify_lists(mapping: Mapping, sheets: Sheets, start: int, stop: int) -> None:
    """Refuse a list that matches nothing while unlisted values occur."""
    predictions, outcomes, decisions = Counter[str | int](), Counter[str | int](), Counter[str | int]()
    for (tally, _), sheet in sheets.items():
        if not tally.attribute:
            for cell, rows in zip(sheet.cells, sheet.total(-(2**62), 2**62)[:, 0].tolist(), strict=True):
                if tally == TOTAL:
                    predictions[cell.prediction] += int(rows)
                    known = isinstance(cell.outcome, int) and cell.outcome >= 0
                    outcomes[int(cell.outcome) % ABSENT_NEGATIVE if known else cell.outcome] += int(rows)
                else:
                    decisions[cell.level] += int(rows)
    written, labels = mapping.model.predictions, mapping.model.outcomes
    sides: _Sides = {POSITIVE: ("positive", written.positive), NEGATIVE: ("negative", written.negative)}
    check = _Lists(mapping, start, stop)
    _verify_rates(mapping, predictions)
    check.one("predictions", mapping.prediction, predictions, sides)
    if not decisions[POSITIVE] + decisions[NEGATIVE]:
        check.one("predictions", mapping.decision, decisions, sides)
    if labels:
        good = mapping.favorable_code
        lists: _Sides = {good: ("favorable", labels.favorable), 1 - good: ("unfavorable", labels.unfavorable)}
        check.one("outcomes", mapping.label, outcomes, lists)


def _verify_rates(mapping: Mapping, predictions: Counter[str | int]) -> None:
    key, rates = f"{mapping.key}.predictions.sample_rate", mapping.model.predictions.sample_rate
    if predictions[NO_RATE] > predictions.total() / 2:
        raise ConfigError(f"{key}: most rates are NULL, or not above 0 and at most 1; one row in ten is 0.1")
    classes = {name for name in predictions if isinstance(name, str)}
    if isinstance(rates, dict) and classes - set(rates) and (unmet := set(rates) - classes):
        raise ConfigError(f'{key}: no prediction is "{min(unmet)}"; the classes are {", ".join(sorted(classes))}')


class _Lists:
    def __init__(self, mapping: Mapping, start: int, stop: int) -> None:
        self._mapping, self._range = mapping, (start, stop)

    def one(
        self,
        section: str,
        coder: Coder | None,
        rows: Counter[str | int],
        sides: _Sides,
    ) -> None:
        mapping, strays = self._mapping, rows[UNLISTED]
        if not strays:
            return
        usable = rows[POSITIVE] + rows[NEGATIVE]
        if not isinstance(coder, Vocabulary):
            if not usable:
                raise ConfigError(f"{mapping.key}.{section}: no value is a number; convert them with {{sql: ...}}")
            return
        for code, (key, written) in sides.items():
            if not rows[code] and (written or strays > _IMPLIED_STRAYS * (strays + usable)):
                names = " or ".join(name for name, _ in sides.values())
                raise ConfigError(
                    f"{mapping.key}.{section}.{key}: matches no value of {coder.column.name or coder.column.key}, "
                    f"whose commonest values are {self._commonest(coder)}; list each under {names}"
                )

    def _commonest(self, words: Vocabulary) -> str:
        mapping = self._mapping
        assert mapping.time is not None
        table = next(table for table, known in mapping.vocabularies() if known is words)
        values = Selection(mapping, mapping.time, *self._range).of(table, f"{words.stored} AS v")
        found = table.database.rows(mapping.commonest(f"({values}) r WHERE v IS NOT NULL", 8), words.column.key)
        return ", ".join(f'"{normalise(value)[:40]}" ({rows:,})' for value, rows in found)
