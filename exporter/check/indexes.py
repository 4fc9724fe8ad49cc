"""The indexes without which every refresh reads a whole table."""

from collections.abc import Iterator

from sqlalchemy.exc import SQLAlchemyError

from exporter.check.notes import Note, fact, listed, named, warning
from exporter.source.dialects.portable import Type
from exporter.source.indexes import INDEXED_ENGINES, Indexes
from exporter.source.mapping import Mapping
from exporter.source.tables import Column, Table


def index_advice(mapping: Mapping) -> Iterator[Note]:
    if mapping.predictions.database.backend not in INDEXED_ENGINES or mapping.time is None:
        return
    model, own = mapping.model, [mapping.time.column]
    if mapping.time.scale and mapping.time.column.type is Type.TEXT:
        yield warning(f"{own.pop().key}: no index can serve an epoch that is stored as text; store it as a number")
    theirs = [mapping.outcome_id] if mapping.outcome_id else []
    if mapping.id and mapping.inserted_at and not mapping.inserted_at.dates:
        own.append(mapping.id)
        theirs.append(mapping.inserted_at.column)
    yield from _advice(mapping.predictions, model.predictions.where, own)
    if mapping.outcomes and model.outcomes:
        yield from _advice(mapping.outcomes, model.outcomes.where, theirs)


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
