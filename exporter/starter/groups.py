"""Guesses of the attributes, the segments and the model's version."""

from collections.abc import Sequence

from exporter.source.contents import FEW_VALUES, Contents
from exporter.starter.entries import Entry
from exporter.starter.words import BIRTH, showable, vocabulary, with_words, words
from exporter.values import AMBIGUOUS_GROUP, MISSING, is_non_answer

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


def _attribute(column: Contents) -> Entry | None:
    if "age" in words(column.name) and (not column.filled or (column.span and column.distinct > _MAX_SHOWN)):
        low, high = column.span or (0, 0)
        return Entry(column.name, {"bins": [edge for edge in _AGE_EDGES if low < edge <= high] or list(_AGE_EDGES)})
    if column.distinct > FEW_VALUES:
        return None
    seen = showable(column)
    merged = {short: full for short, full in _INITIALS.items() if {short, full} <= column.values.keys()}
    merged |= dict.fromkeys(filter(is_non_answer, column.values), MISSING)
    comment = ", ".join(seen[:_MAX_SHOWN]) + ", ..." * (len(column.values) > len(seen[:_MAX_SHOWN]))
    if AMBIGUOUS_GROUP in column.values:
        comment = f'if "{AMBIGUOUS_GROUP}" means no answer, map it to {MISSING}'
        return Entry(column.name, {"map": merged} if merged else {}, comment, guess=True)
    return Entry(column.name, {"map": merged} if merged else {}, comment if seen else "")


def _age_from_birth(columns: Sequence[Contents], found: Sequence[Entry]) -> list[Entry]:
    """Left as a comment, since each engine has its own arithmetic of dates."""
    births = [] if any("age" in words(entry.key) for entry in found) else with_words(columns, BIRTH)
    options = {"sql": "YEARS", "bins": list(_AGE_EDGES)}
    return [Entry("age", options, f"write the years from {c.name} to the prediction", off=True) for c in births[:1]]


def attribute_entries(columns: Sequence[Contents]) -> list[Entry]:
    likely = with_words(columns, _SEX | _RACE | _OTHERS | {"age"}, _AGE_OF_THINGS)
    found = [entry for column in likely if (entry := _attribute(column))]
    if not found:
        # Their values are not shown: these could be anything, such as the names of staff.
        few = [column.name for column in columns if 1 < column.distinct <= FEW_VALUES]
        first, *rest = few[:_MAX_SHOWN] or ["GROUP_COLUMN"]
        comment = "no column is named like a protected attribute; list those to compare people by"
        return [Entry("attributes", (Entry(first, {}), *(Entry(n, {}, off=True) for n in rest)), comment, guess=True)]
    comment = "each group is compared with the best-off, or with {reference: NAME}"
    entries = [Entry("attributes", (*found, *_age_from_birth(columns, found)), comment)]
    pair = [next((entry.key for entry in found if words(entry.key) & kind), None) for kind in (_RACE, _SEX)]
    sizes = {column.name: column.distinct for column in likely}
    if pair[0] and pair[1] and pair[0] != pair[1] and sizes[pair[0]] * sizes[pair[1]] <= FEW_VALUES:
        entries.append(Entry("intersections", [pair]))
    return entries


def find_segments(columns: Sequence[Contents]) -> Contents | None:
    """A column that names the tenant or the model: only the likes of "id" or "name" stand beside that word."""
    named = [c for c in with_words(columns, _TENANT) if words(c.name) <= _TENANT_PARTS]
    return next((c for c in named if 1 < c.distinct <= min(FEW_VALUES, c.filled / _ROWS_A_SEGMENT)), None)


def find_version(columns: Sequence[Contents]) -> Contents | None:
    named = [c for c in with_words(columns, vocabulary("version")) if words(c.name) <= {"model", "version"}]
    return next((column for column in named if column.distinct <= FEW_VALUES), None)
