"""Guesses of the time column, and of the ids that join outcomes to predictions.

Guesses of the attributes, the segments and the model's version.
"""

from collections.abc import Sequence
from typing import NamedTuple

from exporter.core.values import AMBIGUOUS_GROUP, MISSING, is_non_answer
from exporter.init.vocabulary import BAD_ENDS, BIRTH, GOOD_ENDS, showable, vocabulary, with_words, words
from exporter.init.yaml_entries import ConfigEntry
from exporter.source.dialects.base import ColumnType
from exporter.source.schema.inspection import FEW_VALUES, ColumnContents, matching_ids
from exporter.source.schema.times import EPOCH_UNITS

_TIME = vocabulary("time timestamp ts at on date day datetime epoch ms millis created when")
_SCORING = vocabulary("predicted prediction scored decided decision screened inference")
_ARRIVAL = vocabulary("created event logged timestamp ts time applied")
_LATER = vocabulary("updated modified deleted loaded inserted ingested outcome label closed due") | GOOD_ENDS | BAD_ENDS
_ID = vocabulary("id uuid guid key ref reference number no")
_MAX_PAIRS = 6

_SEX, _RACE = vocabulary("sex gender"), vocabulary("race ethnicity ethnic")
_OTHERS = vocabulary(
    "religion disability disabled nationality marital veteran citizenship orientation language pregnant"
)
_AGE_OF_THINGS = vocabulary("account card device vehicle car loan credit file days months hours")
_TENANT = vocabulary("customer tenant client employer company org organization organisation account workspace model")
_TENANT_PARTS = _TENANT | vocabulary("id uuid key name code slug")
_AGE_EDGES = (25, 40, 65)
_INITIALS = {"f": "female", "m": "male"}
_ROWS_A_SEGMENT = 200  # fewer, and the customers are people
_MAX_SHOWN = 8


class JoinGuess(NamedTuple):
    key: ColumnContents
    reference: ColumnContents
    by_name: bool  # the names agree as well as the values


def time_columns(columns: Sequence[ColumnContents]) -> list[ColumnContents]:
    """The likeliest first. A number is taken for an epoch only by its name, since ids look the same."""
    found = [
        column
        for column in columns
        if not words(column.name) & BIRTH
        and (words(column.name) & _TIME or not column.column.type.numeric)
        and (column.time or (words(column.name) & _TIME and not column.filled))
    ]
    return sorted(
        found,
        key=lambda c: (
            not c.time,
            bool(words(c.name) & _LATER),
            *(not words(c.name) & w for w in (_SCORING, _ARRIVAL)),
        ),
    )


def time_entries(found: Sequence[ColumnContents]) -> list[ConfigEntry]:
    if found and not found[0].time:
        return [ConfigEntry("time", found[0].name, "by its name alone, since it holds no value", guess=True)]
    if not found or not (time := found[0].time):
        comment = "no column holds timestamps, dates, ISO 8601 text or epochs; convert one with {sql: EXPRESSION}"
        return [ConfigEntry("time", "TIME_COLUMN", comment, guess=True)]
    rivals = [column.name for column in found[1:] if not words(column.name) & _LATER]
    form = f"epoch {EPOCH_UNITS[time.scale]}" if time.scale else "dates" if time.dates else "timestamps"
    comment = f"when the prediction was made, as {form}" + (f"; or is it {', '.join(rivals)}?" if rivals else "")
    entries = [ConfigEntry("time", found[0].name, comment, guess=bool(rivals or words(found[0].name) & _LATER))]
    if not time.dates and (time.iso_text or time.column.type is ColumnType.LOCAL):
        entries.append(ConfigEntry("timezone", "UTC", "of times that are stored without one"))
    return entries


def id_columns(columns: Sequence[ColumnContents]) -> list[ColumnContents]:
    """Those whose values are all, or nearly all, different."""
    found = [column for column in with_words(columns, _ID) if column.distinct >= 0.95 * column.filled]
    return sorted(found, key=lambda column: (column.name.lower() != "id", -column.distinct))


def _agreement(key: ColumnContents, reference: ColumnContents) -> int:
    """Two columns named id are often unrelated serial numbers, whose values match by chance."""
    own = words(reference.name) - _ID
    if not own:
        return 0
    if own == words(key.name) - _ID:
        return 3
    subject = {word.removesuffix("s") for word in words(key.table.name)} | {"prediction"}
    return 2 if own & subject else 1


def find_join(keys: Sequence[ColumnContents], outcomes: Sequence[ColumnContents]) -> JoinGuess | None:
    pairs = [(key, reference) for key in keys for reference in with_words(outcomes, _ID)]
    for key, reference in sorted(pairs, key=lambda pair: -_agreement(*pair))[:_MAX_PAIRS]:
        types, by_name = (key.column.type, reference.column.type), _agreement(key, reference) > 1
        if types[0] is not types[1] and not all(kind.numeric for kind in types):
            if by_name:
                return JoinGuess(key, reference, by_name=False)
            continue
        found, rows = matching_ids(reference.table, reference.column, key.table, key.column)
        if found or (by_name and not rows):
            return JoinGuess(key, reference, by_name)
    return None


def _attribute(column: ColumnContents) -> ConfigEntry | None:
    if "age" in words(column.name) and (not column.filled or (column.span and column.distinct > _MAX_SHOWN)):
        low, high = column.span or (0, 0)
        return ConfigEntry(
            column.name, {"bins": [edge for edge in _AGE_EDGES if low < edge <= high] or list(_AGE_EDGES)}
        )
    if column.distinct > FEW_VALUES:
        return None
    seen = showable(column)
    merged = {short: full for short, full in _INITIALS.items() if {short, full} <= column.values.keys()}
    merged |= dict.fromkeys(filter(is_non_answer, column.values), MISSING)
    comment = ", ".join(seen[:_MAX_SHOWN]) + ", ..." * (len(column.values) > len(seen[:_MAX_SHOWN]))
    if AMBIGUOUS_GROUP in column.values:
        comment = f'if "{AMBIGUOUS_GROUP}" means no answer, map it to {MISSING}'
        return ConfigEntry(column.name, {"map": merged} if merged else {}, comment, guess=True)
    return ConfigEntry(column.name, {"map": merged} if merged else {}, comment if seen else "")


def _age_from_birth(columns: Sequence[ColumnContents], found: Sequence[ConfigEntry]) -> list[ConfigEntry]:
    """Left as a comment, since each engine has its own arithmetic of dates."""
    births = [] if any("age" in words(entry.key) for entry in found) else with_words(columns, BIRTH)
    options = {"sql": "YEARS", "bins": list(_AGE_EDGES)}
    return [
        ConfigEntry("age", options, f"write the years from {c.name} to the prediction", off=True) for c in births[:1]
    ]


def attribute_entries(columns: Sequence[ColumnContents]) -> list[ConfigEntry]:
    likely = with_words(columns, _SEX | _RACE | _OTHERS | {"age"}, _AGE_OF_THINGS)
    found = [entry for column in likely if (entry := _attribute(column))]
    if not found:
        # Their values are not shown: these could be anything, such as the names of staff.
        few = [column.name for column in columns if 1 < column.distinct <= FEW_VALUES]
        first, *rest = few[:_MAX_SHOWN] or ["GROUP_COLUMN"]
        comment = "no column is named like a protected attribute; list those to compare people by"
        return [
            ConfigEntry(
                "attributes",
                (ConfigEntry(first, {}), *(ConfigEntry(n, {}, off=True) for n in rest)),
                comment,
                guess=True,
            )
        ]
    comment = "each group is compared with the best-off, or with {reference: NAME}"
    entries = [ConfigEntry("attributes", (*found, *_age_from_birth(columns, found)), comment)]
    pair = [next((entry.key for entry in found if words(entry.key) & kind), None) for kind in (_RACE, _SEX)]
    sizes = {column.name: column.distinct for column in likely}
    if pair[0] and pair[1] and pair[0] != pair[1] and sizes[pair[0]] * sizes[pair[1]] <= FEW_VALUES:
        entries.append(ConfigEntry("intersections", [pair]))
    return entries


def find_segments(columns: Sequence[ColumnContents]) -> ColumnContents | None:
    """A column that names the tenant or the model: only the likes of "id" or "name" stand beside that word."""
    named = [c for c in with_words(columns, _TENANT) if words(c.name) <= _TENANT_PARTS]
    return next((c for c in named if 1 < c.distinct <= min(FEW_VALUES, c.filled / _ROWS_A_SEGMENT)), None)


def find_version(columns: Sequence[ColumnContents]) -> ColumnContents | None:
    named = [c for c in with_words(columns, vocabulary("version")) if words(c.name) <= {"model", "version"}]
    return next((column for column in named if column.distinct <= FEW_VALUES), None)
