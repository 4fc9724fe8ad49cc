"""Notes on the people behind a model's rows: how many there are, and whether they repeat unknown to the config."""

import json
from collections.abc import Iterator

from exporter.check.notes import Note, column_name, count_with_noun, fact, warning
from exporter.core.counts import Counts
from exporter.core.errors import StatementTimeoutError
from exporter.metrics.spec import Window
from exporter.source.schema.inspection import PeopleSummary, contents_of, person_columns, summarise_people
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.tables import Column

# Repeats are passed over if they could raise the variance of a rate by no more than this factor.
_TOLERATED_DESIGN_EFFECT = 1.1


def describe_people(schema: SourceSchema, counts: Counts, window: Window) -> Iterator[Note]:
    """Yields the notes on the window's people: those of `person`, or else of the column likeliest to name them."""
    try:
        yield from _notes_on_people(schema, counts, window)
    except StatementTimeoutError:
        yield warning(f"{schema.key}.predictions.person: counting people timed out, so repeats could not be checked")


def _notes_on_people(schema: SourceSchema, counts: Counts, window: Window) -> Iterator[Note]:
    column = schema.person or _likely_person(schema)
    if not (column and schema.time):
        return
    key, name = f"{schema.key}.predictions.person", column_name(column)
    in_window = schema.time.within(*(bucket * counts.width for bucket in window.recent))
    found = summarise_people(schema, column, in_window, each_id_once=counts.has_duplicates)
    spread = f"{count_with_noun(found.rows, 'row')} of the {window.name} window are about {_people_in_words(found)}"

    if schema.person:
        if found.people:
            yield fact(f"By {name}, {spread}.")
        if found.rows_without_person:
            yield warning(
                f"{key}: {name} is NULL or blank in {count_with_noun(found.rows_without_person, 'row')} of the "
                f"{window.name} window; each is taken for a person of its own"
            )
    elif found.squared_rows > _TOLERATED_DESIGN_EFFECT * found.rows:
        setting = "is false" if schema.model.predictions.person is False else "is not set"
        yield warning(
            f"{key}: {setting}, but {name} repeats: {spread}. To take such rows for different people raises false "
            f"alarms; if {name} says who each row is about, write {person_setting(column)}"
        )


def person_setting(column: Column) -> str:
    """Returns the line of the config that makes a column the `person`."""
    if column.name is None:
        return "the same expression under person"
    return f"person: {column.name if column.name.isidentifier() else json.dumps(column.name, ensure_ascii=False)}"


def _likely_person(schema: SourceSchema) -> Column | None:
    """Returns the column that `init` would take for the person, unless it is the id, which has notes of its own."""
    split_by = str(schema.model.split_by).lower()
    likely = person_columns(column for column in contents_of(schema.predictions) if column.name.lower() != split_by)
    if not likely or (schema.id and schema.id.name == likely[0].name):
        return None
    return likely[0].column


def _people_in_words(found: PeopleSummary) -> str:
    """Returns a phrase such as "200 people, with 3.5 rows a person and at most 9"."""
    people = "1 person" if found.people == 1 else f"{found.people:,} people"
    return f"{people}, with {found.rows / max(1, found.people):,.1f} rows a person and at most {found.most_rows:,}"
