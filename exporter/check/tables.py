"""Times and ids that would keep rows from being counted, or from meeting their outcomes.

The indexes without which every refresh reads a whole table.
"""

from collections.abc import Iterator

from sqlalchemy.exc import SQLAlchemyError

from exporter.check.notes import Note, counted, error, fact, listed, named, warning
from exporter.source.dialects.base import ColumnType
from exporter.source.schema.inspection import (
    INDEXED_ENGINES,
    Indexes,
    TimeSummary,
    matching_ids,
    summarise_ids,
    summarise_times,
)
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.tables import Column, Table
from exporter.source.schema.times import TimeColumn

_STRAY_OUTCOMES = 0.01  # a few are normal: old predictions get purged


def time_faults(time: TimeColumn, found: TimeSummary, consequence: str) -> Iterator[Note]:
    key, name = time.column.key, named(time.column)
    if found.null:
        yield warning(f"{key}: {name} is NULL in {counted(found.null, 'row')}; {consequence}")
    if found.unreadable:
        yield warning(
            f"{key}: {name} is not a time in the form of the others, or not a plausible one, in "
            f"{counted(found.unreadable, 'row')}; convert those with {{sql: ...}}"
        )
    if found.future:
        zoneless = time.iso_text or time.column.type is ColumnType.LOCAL
        fix = "if the times are local, set predictions.timezone" if zoneless else "check the writer's clock"
        yield warning(f"{key}: {name} is in the future in {counted(found.future, 'row')}; {fix}")


def id_faults(schema: SourceSchema, start: int, stop: int) -> Iterator[Note]:
    if not (schema.id and schema.time):
        return
    key, name = schema.id.key, named(schema.id)
    ids = summarise_ids(schema.predictions, schema.id, schema.time.within(start, stop))
    among = f"of {counted(ids.rows, 'row')} looked at"
    if ids.repeated:
        yield warning(
            f"{key}: {name} repeats an earlier id in {ids.repeated:,} {among}, and each row counts as a prediction; "
            "if they are retries, keep one of each with query or where"
        )
    if ids.null and schema.outcomes:
        yield warning(f"{key}: {name} is NULL in {ids.null:,} {among}, which can never get an outcome")


def outcome_faults(schema: SourceSchema, start: int, now: int, *, labelled: bool) -> Iterator[Note]:
    """`labelled` says that some counted prediction has met its outcome."""
    table, reference = schema.outcomes, schema.outcome_id
    if not (table and reference and schema.id):
        return
    found, rows = matching_ids(table, reference, schema.predictions, schema.id)
    strays = f"{rows - found:,} of the first {counted(rows, 'row')} of {table.name} match no prediction's id"
    if not rows:
        yield warning(f"{table.key}: {table.name} has no rows yet")
    elif not found and not labelled:
        yield error(f"{reference.key}: {strays}; name the column that holds it, or correct predictions.id")
    elif rows - found > _STRAY_OUTCOMES * rows and not schema.model.predictions.where:
        yield warning(f"{reference.key}: {strays}, and are ignored; check that both tables spell ids alike")
    elif found < rows:
        yield fact(f"{strays}, and are ignored.")
    consequence = "only the slower recounts find those outcomes"
    if time := schema.inserted_at:
        yield from time_faults(time, summarise_times(table, time, start, now), consequence)
    elif rows and not schema.settled:
        yield warning(f"{table.key}.inserted_at: is NULL or blank in every row; {consequence}")


def index_advice(schema: SourceSchema) -> Iterator[Note]:
    if schema.predictions.database.backend not in INDEXED_ENGINES or schema.time is None:
        return
    model, own = schema.model, [schema.time.column]
    if schema.time.scale and schema.time.column.type is ColumnType.TEXT:
        yield warning(f"{own.pop().key}: no index can serve an epoch that is stored as text; store it as a number")
    theirs = [schema.outcome_id] if schema.outcome_id else []
    if schema.id and schema.inserted_at and not schema.inserted_at.dates:
        own.append(schema.id)
        theirs.append(schema.inserted_at.column)
    yield from _advice(schema.predictions, model.predictions.where, own)
    if schema.outcomes and model.outcomes:
        yield from _advice(schema.outcomes, model.outcomes.where, theirs)


def _advice(table: Table, where: str | None, columns: list[Column]) -> Iterator[Note]:
    cost = f"so each refresh reads all of {table.name}"
    for column in columns:
        if column.name is None:
            yield warning(f"{column.key}: is an expression or needs a cast, {cost} unless an index is on just that")
    if not (columns := [column for column in columns if column.name]):
        return
    try:
        indexes = Indexes(table, where)
        if indexes.visible:
            for column in columns:
                if not indexes.serve(str(column.name)):
                    yield warning(f"{column.key}: {column.name} has no index, {cost}; add one:", indexes.create(column))
            return
    except SQLAlchemyError:
        pass  # a login that may not read the catalogue gets the general advice
    yield fact(f"The indexes behind {table.name} cannot be seen. It needs one on {listed(map(named, columns))}.")
