"""Counts how many people stand behind each group's rows, and how alike each person's predictions are.

People cannot be added up from one bucket to the next, so this reads whole windows, on the schedule of the features.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from exporter.core.counts import (
    DUPLICATE,
    POSITIVE,
    Aggregation,
    AggregationKind,
    BucketCounts,
    Cell,
    Counts,
    CountsKey,
    Floats,
    PeopleCounts,
    bucket_counts_from_entries,
)
from exporter.core.values import intersect
from exporter.metrics.spec import Window
from exporter.source.query.selection import Selection, WithClause, aliased, masked_copies
from exporter.source.reader import Reader
from exporter.source.schema.expressions import Dimension

Span = tuple[int, int]  # in epoch seconds


def people_are_outgrown(counts: Counts, min_group_size: int) -> bool:
    """Returns whether some group that is large enough to matter has doubled since its people were counted."""
    people = counts.people
    if people is None:
        return False
    for key, current in counts.by_aggregation.items():
        if key[0].kind is AggregationKind.OUTCOMES and key[0].attribute:
            new_rows = _rows_by_group(current, int(people.at) // counts.width, int(current.bucket[-1]) + 1)
            rows_then = _rows_by_group(people.by_aggregation.get(key), people.recent[-1], people.recent[-1] + 1)
            if any(rows >= min_group_size and rows > 2 * rows_then[group] for group, rows in new_rows.items()):
                return True
    return False


def _rows_by_group(counts: BucketCounts | None, start: int, stop: int) -> Counter[str]:
    rows = Counter[str]()
    for cell, sums in zip(counts.cells, counts.total(start, stop), strict=True) if counts else ():
        rows[cell.group] += int(sums[0])
    return rows


def with_people_of_windows(reader: Reader, counts: Counts, windows: Sequence[Window], now: float) -> Counts:
    """Returns counts by bucket with the people of the rolling windows, if the model has a `person`."""

    def seconds(start: int, stop: int) -> Span:
        return start * counts.width, min(stop * counts.width, int(now) + 1)

    recent = [seconds(*window.recent) for window in windows]
    return with_people(reader, counts, recent, [seconds(*window.matured) for window in windows], now)


def with_people(reader: Reader, counts: Counts, recent: Sequence[Span], matured: Sequence[Span], at: float) -> Counts:
    """Returns the counts with the people of these windows, the shortest first, if the model has a `person`."""
    if not reader.model.predictions.person:
        return counts
    schema = reader.schema
    if schema.person is None or schema.time is None:
        return counts
    spans = list(dict.fromkeys([*recent, *matured]))
    groupings = {
        name: parts
        for name, parts in reader.model.groupings.items()
        if Aggregation(AggregationKind.OUTCOMES, name) not in counts.too_many_values
    }
    if schema.segment or not groupings:
        groupings[""] = ()  # a segment is named only if it has enough people
    dimensions = {name: schema.attributes[name] for parts in groupings.values() for name in parts}
    sets = [[name in parts for name in dimensions] for parts in groupings.values()]
    selection = Selection(schema, schema.time, min(start for start, _ in spans), max(stop for _, stop in spans))
    statement = _statement(selection.without_duplicates(counts), [*dimensions.values()], sets, spans)

    sums: dict[CountsKey, dict[Cell, Floats | int]] = defaultdict(lambda: defaultdict(int))
    for index, segment, *fetched in reader.database.rows(statement, schema.person.key):
        grouping, parts = [*groupings.items()][index]
        stored = dict(zip(dimensions, fetched, strict=False))
        group = intersect([dimensions[name].name_of(stored[name]) for name in parts])
        key = Aggregation(AggregationKind.OUTCOMES, grouping), schema.segment.name_of(segment) if schema.segment else ""
        sums[key][Cell(group)] += np.array(fetched[len(dimensions) :], dtype=float).reshape(len(spans), -1)

    by_aggregation = {}
    for key, by_cell in sums.items():
        values = np.stack([*by_cell.values()], axis=1)  # [span, cell, sum]
        span, cell = values[..., 0].nonzero()
        by_aggregation[key] = bucket_counts_from_entries([*by_cell], span, cell, values[span, cell])
    people = PeopleCounts(at, by_aggregation, tuple(map(spans.index, recent)), tuple(map(spans.index, matured)))
    return replace(counts, people=people)


def _statement(selection: Selection, dimensions: list[Dimension], sets: list[list[bool]], spans: list[Span]) -> str:
    """Returns a statement that gives a set's index, a segment, each dimension, and then the sums of each span.

    `sets` says for each grouping which of the dimensions it has. In the statement, `who` is the person, n0, n1... are
    their rows in each span, and k0, k1... the positive ones among those.
    """
    schema, time, steps = selection.schema, selection.time, WithClause()
    assert schema.person is not None
    names = [f"d{index}" for index in range(len(dimensions))]
    columns = {name: dimension.sql for name, dimension in zip(names, dimensions, strict=True)}
    columns["g"] = schema.segment.sql if schema.segment else "0"
    columns["who"] = schema.exact_id(schema.person)
    rows = steps.add(selection.select_predictions(steps, columns, outcomes=False))

    totals = {}
    for index, (start, stop) in enumerate(spans):
        within = f"t >= {time.literal(start)} AND t < {time.literal(stop)}"
        totals[f"n{index}"] = f"COUNT(CASE WHEN {within} THEN 1 END)"
        totals[f"k{index}"] = f"COUNT(CASE WHEN {within} AND p = {POSITIVE} THEN 1 END)"
    if schema.model.task != "binary":  # without yes/no predictions, a person's rows are taken to be all alike
        totals |= {name: "0" for name in totals if name.startswith("k")}
    grouped = ", ".join(["g", *names])
    counted = f"WHERE COALESCE(p, 0) <> {DUPLICATE}" if selection.duplicates_since is not None else ""
    people = steps.add(f"SELECT {grouped}, who, {aliased(totals)} FROM {rows} r {counted} GROUP BY who, {grouped}")

    # Most people keep one set of attributes. Those with equal totals become one row, which stands for m of them and
    # has a number of its own in place of `who`. The later steps then handle thousands of rows, and not millions.
    is_settled = "CASE WHEN who IS NOT NULL AND COUNT(*) OVER (PARTITION BY who) = 1 THEN 1 ELSE 0 END"
    people = steps.add(f"SELECT c.*, {is_settled} AS settled FROM {people} c")
    alike, who = ", ".join([grouped, *totals]), "CASE WHEN settled = 0 THEN who END"
    people = steps.add(
        f"SELECT {alike}, {who} AS who, settled * ROW_NUMBER() OVER (ORDER BY settled) AS own, COUNT(*) AS m "
        f"FROM {people} c GROUP BY {alike}, settled, {who}"
    )

    # A person may be in several groups of one attribute, and must still count once in the others.
    members = [{name for name, has in zip(names, each, strict=True) if has} for each in sets]
    copies = steps.add(masked_copies(people, ["g", "who", "own", "m", *totals], names, members))
    summed = aliased({name: f"SUM({name})" for name in totals})
    keys = f"s, {grouped}, who, own, m"
    people = steps.add(f"SELECT {keys}, {summed} FROM {copies} c GROUP BY {keys}")

    def over_people(term: str, if_nameless: str) -> str:
        """Rows without a person are each taken for a person of their own."""
        return f"SUM(CASE WHEN who IS NULL AND own = 0 THEN {if_nameless} ELSE m * {term} END)"

    sums = []
    for index in range(len(spans)):
        n, k = (f"CAST({letter}{index} AS {schema.dialect.double_type})" for letter in "nk")
        sums += [f"SUM(m * {n})", over_people(f"SIGN({n})", n), over_people(f"{n} * {n}", n)]
        sums += [f"SUM(m * {k})", over_people(f"{k} * {k}", k), over_people(f"{k} * {n}", k)]
    return steps.statement(f"SELECT s, {grouped}, {', '.join(sums)} FROM {people} c GROUP BY s, {grouped}")
