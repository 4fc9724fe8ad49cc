"""Finds faults in a model's tables: in the times and ids that rows are counted and joined by, and in their indexes."""

from collections.abc import Iterator

from sqlalchemy.exc import SQLAlchemyError

from exporter.check.notes import Note, column_name, count_with_noun, error, fact, join_with_and, warning
from exporter.check.people import person_setting
from exporter.core.durations import HOUR
from exporter.source.dialects.base import ColumnType
from exporter.source.query.selection import REDELIVERY
from exporter.source.schema.inspection import (
    IdSummary,
    Indexes,
    TimeSummary,
    is_named_like_a_person,
    matching_ids,
    summarise_ids,
    summarise_times,
)
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.tables import Column, Table
from exporter.source.schema.times import TimeColumn

_TOLERATED_UNMATCHED = 0.01  # the share of outcomes that may lack a prediction, since old predictions get purged
_PLAUSIBLE_DELIVERIES = 3  # with more rows than this for each id, the ids may be those of people


def time_faults(time: TimeColumn, found: TimeSummary, consequence: str) -> Iterator[Note]:
    """Warns of times that are NULL, unreadable or in the future. `consequence` says what a NULL one leads to."""
    key, name = time.column.key, column_name(time.column)
    if found.null:
        yield warning(f"{key}: {name} is NULL in {count_with_noun(found.null, 'row')}; {consequence}")
    if found.unreadable:
        yield warning(
            f"{key}: {name} is not a time in the form of the others, or not a plausible one, in "
            f"{count_with_noun(found.unreadable, 'row')}; convert those with {{sql: ...}}"
        )
    if found.future:
        may_be_local = time.iso_text or time.column.type is ColumnType.LOCAL
        fix = "if the times are local, set predictions.timezone" if may_be_local else "check the writer's clock"
        yield warning(f"{key}: {name} is in the future in {count_with_noun(found.future, 'row')}; {fix}")


def id_faults(schema: SourceSchema, start: int, stop: int) -> Iterator[Note]:
    """Warns of ids that are repeated or NULL among the predictions from `start` up to `stop`."""
    if not (schema.id and schema.time):
        return
    key, name = schema.id.key, column_name(schema.id)
    ids = summarise_ids(schema.predictions, schema.id, schema.time.within(start, stop))
    among = f"of {count_with_noun(ids.rows, 'row')} looked at"
    if ids.repeated and schema.model.has_id_of_each_prediction:
        yield warning(
            f"{key}: {name} repeats an earlier id in {ids.repeated:,} {among}; a row that comes within "
            f"{REDELIVERY // HOUR} hours of the last with its id and groups is taken for the same prediction, "
            f"which counts once{_advice_on_repeated_ids(schema, schema.id, ids)}"
        )
    if ids.null and schema.outcomes:
        yield warning(f"{key}: {name} is NULL in {ids.null:,} {among}, which can never get an outcome")


def _advice_on_repeated_ids(schema: SourceSchema, column: Column, ids: IdSummary) -> str:
    """Returns a last sentence for ids that look like those of people, by their name or by how often they repeat."""
    rows_per_id = (ids.rows - ids.null) / (ids.rows - ids.null - ids.repeated)
    if not is_named_like_a_person(column.name or "") and rows_per_id <= _PLAUSIBLE_DELIVERIES:
        return ""
    fix = "name each prediction's own id instead" if schema.person else f"write {person_setting(column)}"
    return f". If {column_name(column)} says who each row is about, {fix}, so that all of a person's predictions count"


def outcome_faults(schema: SourceSchema, start: int, now: int, *, labelled: bool) -> Iterator[Note]:
    """Reports rows of the outcomes' own table that match no prediction, and faults in their `inserted_at`.

    `labelled` says that some counted prediction has met its outcome, which shows that the ids can match.
    """
    table, outcome_id = schema.outcomes, schema.outcome_id
    if not (table and outcome_id and schema.id):
        return
    matching, rows = matching_ids(table, outcome_id, schema.predictions, schema.id)
    unmatched = rows - matching
    finding = f"{unmatched:,} of the first {count_with_noun(rows, 'row')} of {table.name} match no prediction's id"
    if not rows:
        yield warning(f"{table.key}: {table.name} has no rows yet")
    elif not matching and not labelled:
        yield error(f"{outcome_id.key}: {finding}; name the column that holds it, or correct predictions.id")
    elif unmatched > _TOLERATED_UNMATCHED * rows and not schema.model.predictions.where:
        yield warning(f"{outcome_id.key}: {finding}, and are ignored; check that both tables spell ids alike")
    elif unmatched > 0:
        yield fact(f"{finding}, and are ignored.")

    consequence = "those outcomes cannot be ordered, and may be seen late"
    if schema.inserted_at:
        summary = summarise_times(table, schema.inserted_at, start, now)
        yield from time_faults(schema.inserted_at, summary, consequence)
    elif rows and not schema.fully_resolved:
        yield warning(f"{table.key}.inserted_at: is NULL or blank in every row; {consequence}")


def index_advice(schema: SourceSchema) -> Iterator[Note]:
    """Names the missing indexes without which every refresh reads a whole table."""
    if not schema.dialect.has_indexes or schema.time is None:
        return
    prediction_columns, outcome_columns = [], []
    time = schema.time.column
    if schema.time.scale and time.type is ColumnType.TEXT:
        yield warning(f"{time.key}: no index can serve an epoch that is stored as text; store it as a number")
    else:
        prediction_columns.append(time)
    if schema.outcome_id:
        outcome_columns.append(schema.outcome_id)
    if schema.id and schema.inserted_at and not schema.inserted_at.dates:
        # A refresh finds late outcomes by `inserted_at`, and then their predictions by id.
        outcome_columns.append(schema.inserted_at.column)
        prediction_columns.append(schema.id)

    yield from _missing_indexes(schema.predictions, schema.model.predictions.where, prediction_columns)
    if schema.outcomes and schema.model.outcomes:
        yield from _missing_indexes(schema.outcomes, schema.model.outcomes.where, outcome_columns)


def _missing_indexes(table: Table, where: str | None, columns: list[Column]) -> Iterator[Note]:
    """Warns of each column that lacks an index, or gives general advice where the indexes cannot be seen."""
    cost = f"so each refresh reads all of {table.name}"
    for column in columns:
        if column.name is None:
            yield warning(f"{column.key}: is an expression or needs a cast, {cost} unless an index is on just that")
    plain_columns = [column for column in columns if column.name]
    if not plain_columns:
        return
    try:
        indexes = Indexes(table, where)
        if indexes.visible:
            for column in plain_columns:
                if not indexes.serve(str(column.name)):
                    statement = indexes.create_statement(column)
                    yield warning(f"{column.key}: {column.name} has no index, {cost}; add one:", statement)
            return
    except SQLAlchemyError:
        pass  # a login that may not read the catalogue gets the general advice
    names = join_with_and(map(column_name, plain_columns))
    yield fact(f"The indexes behind {table.name} cannot be seen. It needs one on {names}.")
