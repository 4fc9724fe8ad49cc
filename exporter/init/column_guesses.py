"""Guesses which columns hold the time, the ids, the person, the protected attributes, the segment and the version."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from exporter.core.values import AMBIGUOUS_GROUP, MISSING, is_non_answer
from exporter.init.vocabulary import (
    BAD_OUTCOMES,
    BIRTH,
    GOOD_OUTCOMES,
    columns_named,
    showable_values,
    vocabulary,
)
from exporter.init.yaml_entries import ConfigEntry
from exporter.source.dialects.base import ColumnType
from exporter.source.schema.inspection import (
    FEW_VALUES,
    ColumnContents,
    is_named_like_a_person,
    is_named_like_an_individual,
    matching_ids,
    words,
)
from exporter.source.schema.times import EPOCH_UNITS, TimeColumn

_TIME = vocabulary("time timestamp ts at on date day datetime epoch ms millis created when")
_SCORING = vocabulary("predicted prediction scored decided decision screened inference")
_ARRIVAL = vocabulary("created event logged timestamp ts time applied")
_AFTER_PREDICTION = (
    vocabulary("updated modified deleted loaded inserted ingested outcome label closed due")
    | GOOD_OUTCOMES
    | BAD_OUTCOMES
)

_ID = vocabulary("id uuid guid key ref reference number no")
_MAX_JOINS_TRIED = 6

_SEX = vocabulary("sex gender")
_RACE = vocabulary("race ethnicity ethnic")
_OTHER_ATTRIBUTES = vocabulary(
    "age religion disability disabled nationality marital veteran citizenship orientation language pregnant"
)
_AGE_OF_THINGS = vocabulary("account card device vehicle car loan credit file days months hours")
_AGE_EDGES = (25, 40, 65)
_INITIALS = {"f": "female", "m": "male"}
_MAX_SHOWN = 8

_TENANT = vocabulary("customer tenant client employer company org organization organisation account workspace model")
_TENANT_NAME = _TENANT | vocabulary("id uuid key name code slug")


def time_columns(columns: Sequence[ColumnContents]) -> list[ColumnContents]:
    """Returns the columns that may hold the time of the prediction, the likeliest first."""

    def rank(column: ColumnContents) -> tuple[bool, ...]:
        name = words(column.name)
        return not column.time, bool(name & _AFTER_PREDICTION), not name & _SCORING, not name & _ARRIVAL

    return sorted(filter(_may_be_time, columns), key=rank)


def _may_be_time(column: ColumnContents) -> bool:
    name = words(column.name)
    if name & BIRTH:
        return False
    if name & _TIME:
        return bool(column.time) or not column.filled
    # A number is taken for an epoch only by its name, since ids look the same.
    return not column.column.type.numeric and bool(column.time)


def time_entries(candidates: Sequence[ColumnContents]) -> list[ConfigEntry]:
    """Returns the `time` entry for the likeliest candidate, and a `timezone` entry if its times may lack a zone."""
    if not candidates:
        comment = "no column holds timestamps, dates, ISO 8601 text or epochs; convert one with {sql: EXPRESSION}"
        return [ConfigEntry("time", "TIME_COLUMN", comment, guess=True)]
    best, *others = candidates
    time = best.time
    if not time:
        return [ConfigEntry("time", best.name, "by its name alone, since it holds no value", guess=True)]
    rivals = [column.name for column in others if not words(column.name) & _AFTER_PREDICTION]
    comment = f"when the prediction was made, as {_time_format(time)}"
    if rivals:
        comment += f"; or is it {', '.join(rivals)}?"
    entries = [ConfigEntry("time", best.name, comment, guess=bool(rivals or words(best.name) & _AFTER_PREDICTION))]
    if not time.dates and (time.iso_text or time.column.type is ColumnType.LOCAL):
        entries.append(ConfigEntry("timezone", "UTC", "of times that are stored without one"))
    return entries


def _time_format(time: TimeColumn) -> str:
    if time.scale:
        return f"epoch {EPOCH_UNITS[time.scale]}"
    return "dates" if time.dates else "timestamps"


def id_columns(columns: Sequence[ColumnContents]) -> list[ColumnContents]:
    """Returns the columns that are named like an id and whose values nearly all differ, the likeliest first.

    A person's id is left out even if it has not repeated yet, or their next prediction would be taken for a duplicate.
    """
    named = [column for column in columns_named(columns, _ID) if not is_named_like_a_person(column.name)]
    found = [column for column in named if column.distinct >= 0.95 * column.filled]
    return sorted(found, key=lambda column: (column.name.lower() != "id", -column.distinct))


def identity_entries(
    ids: Sequence[ColumnContents], people: Sequence[ColumnContents], join: JoinGuess | None
) -> list[ConfigEntry]:
    """Returns the entries `id` and `person`, as far as there are columns for them."""
    if join and join.prediction_id in people:
        name = join.prediction_id.name
        comment = "the same as id, so that a person's further rows are not taken for duplicates"
        return [
            ConfigEntry("id", name, "outcomes are joined on it, so each holds for all of a person's predictions"),
            ConfigEntry("person", name, comment),
        ]
    entries = [ConfigEntry("id", column.name) for column in ([join.prediction_id] if join else ids[:1])]
    return [*entries, _person_entry(*people)] if people else entries


def _person_entry(best: ColumnContents, *rivals: ColumnContents) -> ConfigEntry:
    """Returns the `person` entry. It is commented out if the whole column shows that nobody has repeated yet."""
    if best.repeats:
        comment = f"who each row is about: {best.filled:,} rows seen are of {best.distinct:,} people"
    elif best.seen_in_full:
        return ConfigEntry("person", best.name, "use this if someone can be scored twice", commented_out=True)
    else:
        comment = "who each row is about, by its name alone; write false if nobody is ever scored twice"
    if rivals:
        comment += f"; or is it {', '.join(rival.name for rival in rivals)}?"
    is_clear = best.repeats and is_named_like_an_individual(best.name) and best.distinct > FEW_VALUES and not rivals
    return ConfigEntry("person", best.name, comment, guess=not is_clear)


class JoinGuess(NamedTuple):
    """The pair of columns that seems to join the outcomes to the predictions."""

    prediction_id: ColumnContents
    outcome_id: ColumnContents
    confident: bool  # the names agree as well as the values


class _NameMatch(IntEnum):
    """How strongly the name of a column of the outcomes suggests that it holds the prediction's id."""

    BARE_ID = 0  # two columns named "id" are often unrelated serial numbers, whose values match by chance
    UNRELATED = 1
    NAMES_THE_TABLE = 2  # such as "loan_id" for the table "loans"
    SAME_NAME = 3


def find_join(
    ids: Sequence[ColumnContents], people: Sequence[ColumnContents], outcome_columns: Sequence[ColumnContents]
) -> JoinGuess | None:
    """Returns the join on a prediction's own id, or on its person if the names speak more clearly for that."""
    by_person = _best_join(people, [column for column in outcome_columns if is_named_like_a_person(column.name)])
    taken = by_person and by_person.outcome_id
    outcome_ids = [column for column in columns_named(outcome_columns, _ID) if column is not taken]
    by_id = _best_join(ids, outcome_ids)
    if by_id and by_person:
        return max(by_id, by_person, key=lambda join: join.confident)
    return by_id or by_person or _best_join(people, outcome_ids)


def _best_join(ids: Sequence[ColumnContents], outcome_ids: Sequence[ColumnContents]) -> JoinGuess | None:
    """Returns the best-named pair of id columns whose values match.

    The names alone decide where the values cannot be compared, because the types differ or there are no outcomes yet.
    """
    pairs = [(prediction_id, column) for prediction_id in ids for column in outcome_ids]
    pairs.sort(key=lambda pair: _name_match(*pair), reverse=True)
    for prediction_id, outcome_id in pairs[:_MAX_JOINS_TRIED]:
        names_agree = _name_match(prediction_id, outcome_id) >= _NameMatch.NAMES_THE_TABLE
        if _comparable(prediction_id.column.type, outcome_id.column.type):
            matched, rows = matching_ids(outcome_id.table, outcome_id.column, prediction_id.table, prediction_id.column)
            if matched or (names_agree and not rows):
                return JoinGuess(prediction_id, outcome_id, confident=names_agree)
        elif names_agree:
            return JoinGuess(prediction_id, outcome_id, confident=False)
    return None


def _name_match(prediction_id: ColumnContents, outcome_id: ColumnContents) -> _NameMatch:
    subject = words(outcome_id.name) - _ID
    if not subject:
        return _NameMatch.BARE_ID
    if subject == words(prediction_id.name) - _ID:
        return _NameMatch.SAME_NAME
    table_words = {word.removesuffix("s") for word in words(prediction_id.table.name)} | {"prediction"}
    return _NameMatch.NAMES_THE_TABLE if subject & table_words else _NameMatch.UNRELATED


def _comparable(first: ColumnType, second: ColumnType) -> bool:
    return first is second or (first.numeric and second.numeric)


def attribute_entries(columns: Sequence[ColumnContents]) -> list[ConfigEntry]:
    """Returns the `attributes` section, and the intersection of race and sex if both are found and it is small."""
    likely = columns_named(columns, _SEX | _RACE | _OTHER_ATTRIBUTES, unless=_AGE_OF_THINGS)
    attributes = [entry for entry in map(_attribute_entry, likely) if entry]
    if not attributes:
        return [_placeholder_attributes(columns)]
    comment = "each group is compared with the best-off, or with {reference: NAME}"
    entries = [ConfigEntry("attributes", (*attributes, *_age_from_birth(columns, attributes)), comment)]
    race = next((entry.key for entry in attributes if words(entry.key) & _RACE), None)
    sex = next((entry.key for entry in attributes if words(entry.key) & _SEX), None)
    distinct = {column.name: column.distinct for column in likely}
    if race and sex and race != sex and distinct[race] * distinct[sex] <= FEW_VALUES:
        entries.append(ConfigEntry("intersections", [[race, sex]]))
    return entries


def _attribute_entry(column: ColumnContents) -> ConfigEntry | None:
    """Returns the entry for one attribute, with bins for an age, or None if it has too many values to be groups."""
    if "age" in words(column.name) and (not column.filled or (column.span and column.distinct > _MAX_SHOWN)):
        low, high = column.span or (0, 0)
        edges_in_range = [edge for edge in _AGE_EDGES if low < edge <= high]
        return ConfigEntry(column.name, {"bins": edges_in_range or list(_AGE_EDGES)})
    if column.distinct > FEW_VALUES:
        return None
    renames = {initial: word for initial, word in _INITIALS.items() if {initial, word} <= column.values.keys()}
    renames |= {value: MISSING for value in column.values if is_non_answer(value)}
    options = {"map": renames} if renames else {}
    if AMBIGUOUS_GROUP in column.values:
        comment = f'if "{AMBIGUOUS_GROUP}" means no answer, map it to {MISSING}'
        return ConfigEntry(column.name, options, comment, guess=True)
    shown = showable_values(column)[:_MAX_SHOWN]
    if shown and len(shown) < len(column.values):
        shown.append("...")
    return ConfigEntry(column.name, options, ", ".join(shown))


def _placeholder_attributes(columns: Sequence[ColumnContents]) -> ConfigEntry:
    """Returns an `attributes` section that offers the columns with few values, for the user to choose from.

    Their values are not shown, since they could be anything, such as the names of staff.
    """
    names = [column.name for column in columns if 1 < column.distinct <= FEW_VALUES]
    first, *others = names[:_MAX_SHOWN] or ["GROUP_COLUMN"]
    choices = (ConfigEntry(first, {}), *(ConfigEntry(name, {}, commented_out=True) for name in others))
    comment = "no column is named like a protected attribute; list those to compare people by"
    return ConfigEntry("attributes", choices, comment, guess=True)


def _age_from_birth(columns: Sequence[ColumnContents], attributes: Sequence[ConfigEntry]) -> list[ConfigEntry]:
    """Returns an `age` entry if the table has a date of birth but no age.

    It is commented out for the user to finish, since each engine has its own arithmetic of dates.
    """
    births = columns_named(columns, BIRTH)
    if not births or any("age" in words(entry.key) for entry in attributes):
        return []
    comment = f"write the years from {births[0].name} to the prediction"
    return [ConfigEntry("age", {"sql": "YEARS", "bins": list(_AGE_EDGES)}, comment, commented_out=True)]


def find_segment_column(columns: Sequence[ColumnContents]) -> ColumnContents | None:
    """Returns a column that names the tenant or the model, and has few values with many rows each.

    Only words such as "id" or "name" may stand beside that word: "customer_id" counts, and "customer_age" does not.
    """
    for column in columns_named(columns, _TENANT):
        names_only_the_tenant = words(column.name) <= _TENANT_NAME
        if names_only_the_tenant and column.distinct > 1 and column.could_be_segments:
            return column
    return None


def find_version_column(columns: Sequence[ColumnContents]) -> ColumnContents | None:
    """Returns a column with few values that is named like "version" or "model_version"."""
    for column in columns_named(columns, vocabulary("version")):
        if words(column.name) <= {"model", "version"} and column.distinct <= FEW_VALUES:
            return column
    return None
