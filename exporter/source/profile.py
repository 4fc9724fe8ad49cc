"""Counts of features, and of the baseline. They need no outcomes, and no buckets but the windows' own edges."""

from collections.abc import Sequence
from dataclasses import replace

from exporter.source.codes import comparable
from exporter.source.dimensions import Dimension, as_stored, binned, grouping
from exporter.source.reader import Progress, Reader
from exporter.source.segments import segment_number
from exporter.source.selection import Selection
from exporter.source.tables import Column
from exporter.tallies import Counted, Kind, Sheets, Tally

MAX_FEATURE_VALUES = 10_000
_QUANTILES = 10
_FEW_VALUES = 20  # numbers with no more distinct values than this are codes, and are not binned
_QUANTILE_ROWS = 100_000


def _deciles(selection: Selection, column: Column, segment: str) -> dict[int, list[float]]:
    """For each segment with numbers, their deciles among its newest rows. The list is empty where they are codes."""
    table, dialect = selection.mapping.predictions, selection.mapping.dialect
    rows = selection.of(
        table, f"{segment} AS g, {selection.position} AS t, {dialect.number(column.sql, column.type)} AS v"
    )
    known = f"({rows}) r WHERE v IS NOT NULL"
    if segment == "0":
        newest = f"SELECT g, v FROM {known} ORDER BY t DESC, v {dialect.first(_QUANTILE_ROWS)}"
    else:
        aged = f"SELECT g, v, ROW_NUMBER() OVER (PARTITION BY g ORDER BY t DESC, v) AS age FROM {known}"
        newest = f"SELECT g, v FROM ({aged}) r WHERE age <= {_QUANTILE_ROWS}"
    place = "ROW_NUMBER() OVER (PARTITION BY g ORDER BY v) AS i, COUNT(*) OVER (PARTITION BY g) AS n"
    deciles = ", ".join(f"MIN(CASE WHEN i * {_QUANTILES} >= n * {k} THEN v END)" for k in range(1, _QUANTILES))
    sql = f"SELECT g, COUNT(DISTINCT v), {deciles} FROM (SELECT g, v, {place} FROM ({newest}) r) r GROUP BY g"
    found = table.database.rows(sql, column.key)
    return {number: sorted(set(edges)) if distinct > _FEW_VALUES else [] for number, distinct, *edges in found}


def _feature(reader: Reader, name: str, start: int, stop: int) -> Dimension:
    """A feature's values, or for numbers their deciles within each segment.

    Deciles are those of the baseline, so that they stay put while the population moves. A segment that has no
    numbers there takes those of the range.
    """
    mapping, baseline, options = reader.mapping, reader.model.baseline, reader.model.features[name]
    table, dialect, column = mapping.predictions, mapping.dialect, mapping.features[name]
    if options.bins or options.categorical or not column.type.numeric or mapping.time is None:
        return grouping(table, column, options, MAX_FEATURE_VALUES)
    current = Selection(mapping, mapping.time, start, stop)
    segment, numbers = segment_number(current)
    deciles = _deciles(replace(current, start=baseline.since, stop=baseline.until), column, segment) if baseline else {}
    if not deciles.keys() >= set(numbers):
        deciles = _deciles(current, column, segment) | deciles
    cases = []
    for number in numbers:
        if tests := [f"<= {comparable(dialect, column, edge)}" for edge in deciles.get(number, ())]:
            cases.append(f"WHEN {number} THEN {binned(table, column, tests, str).sql}")
        else:
            cases.append(f"WHEN {number} THEN {dialect.number(column.sql, column.type)}")
    return replace(as_stored(table, column, MAX_FEATURE_VALUES), sql=f"CASE {segment} {' '.join(cases)} END")


def count_profile(
    reader: Reader, attributes: Sequence[str], edges: Sequence[int], progress: Progress | None = None
) -> tuple[Sheets, Sheets, frozenset[Tally]]:
    """Features between the edges (bucket i starts at edge i), the baseline, and the tallies with too many values."""
    baseline = reader.model.baseline
    current: list[Counted] = []
    earlier: list[Counted] = []
    for name in reader.model.features:
        feature = _feature(reader, name, edges[0], edges[-1])
        alone = Tally(Kind.FEATURE, "", name)
        tallies = [alone, *(Tally(Kind.FEATURE, attribute, name) for attribute in attributes)]
        current.append(reader.count(tallies, edges[0], edges[-1], edges[1:-1], feature=feature, progress=progress))
        if baseline:
            earlier.append(
                reader.count([alone], baseline.since, baseline.until, (), feature=feature, progress=progress)
            )
    if baseline and attributes:
        tallies = [Tally(Kind.FEATURE), *(Tally(Kind.FEATURE, attribute) for attribute in attributes)]
        earlier.append(reader.count(tallies, baseline.since, baseline.until, (), progress=progress))
    now, then = ({key: sheet for part in side for key, sheet in part.sheets.items()} for side in (current, earlier))
    return now, then, frozenset[Tally]().union(*(part.crowded for part in (*current, *earlier)))
