"""SQL that tells the segments of `split_by` apart, whichever way each one is spelled."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from exporter.config.model import Model
from exporter.source.database import Database
from exporter.source.dialects.portable import Dialect
from exporter.source.dimensions import Dimension, as_stored
from exporter.source.selection import Selection
from exporter.source.tables import Table, enclosed


def _conditions(dialect: Dialect, segment: Dimension, stored: Iterable[Any]) -> dict[str, str]:
    """For each segment among the stored values, a condition that its rows meet."""
    spellings = defaultdict(list)
    for value in stored:
        spellings[segment.name(value)].append(value)
    conditions = {}
    for name, values in sorted(spellings.items()):
        listed = ", ".join(dialect.literal(value) for value in values if value is not None)
        tests = [f"{segment.sql} IN ({listed})"] * bool(listed) + [f"{segment.sql} IS NULL"] * (None in values)
        conditions[name] = f"({' OR '.join(tests)})"
    return conditions


def only_segment(database: Database, name: str, model: Model, segment: str) -> Model | None:
    """The model as it would be if its table held that segment's rows alone, or None if there are none."""
    assert model.split_by is not None
    table = Table(database, f"models.{name}.predictions", model.predictions)
    column = as_stored(table, table.column(f"models.{name}.split_by", model.split_by), model.max_segments)
    stored = [value for (value,) in database.rows(table.select(f"DISTINCT {column.sql}"), column.key)]
    if (where := _conditions(database.dialect, column, stored).get(segment)) is None:
        return None
    if model.predictions.where:
        where = f"{enclosed(model.predictions.where)} AND {where}"
    return model.model_copy(update={"predictions": model.predictions.model_copy(update={"where": where})})


def segment_number(selection: Selection) -> tuple[str, range]:
    """SQL for a number that stands for a selected row's segment, and the numbers that there are."""
    mapping = selection.mapping
    if mapping.segment is None:
        return "0", range(1)
    table, segment = mapping.predictions, mapping.segment
    stored = table.database.rows(selection.of(table, f"DISTINCT {segment.sql}"), segment.key)
    conditions = _conditions(mapping.dialect, segment, (value for (value,) in stored)).values()
    if not conditions:
        return "0", range(1)
    cases = "".join(f" WHEN {condition} THEN {number}" for number, condition in enumerate(conditions))
    return f"CASE{cases} ELSE -1 END", range(len(conditions))
