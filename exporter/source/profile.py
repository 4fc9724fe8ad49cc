"""Counts of features, and of the baseline. They need no outcomes, and no buckets but the windows' own edges."""

from collections.abc import Sequence

from exporter.source.codes import comparable
from exporter.source.dimensions import Dimension, as_stored, binned, grouping
from exporter.source.reader import Progress, Reader
from exporter.source.selection import Selection
from exporter.tallies import Counted, Kind, Sheets, Tally

MAX_FEATURE_VALUES = 10_000
_QUANTILES = 10
_FEW_VALUES = 20  # numbers with no more distinct values than this are codes, and are not binned
_QUANTILE_ROWS = 100_000


def _feature(reader: Reader, name: str, start: int, stop: int) -> Dimension:
    """A feature's values, or for numbers their deciles among the newest rows of the range."""
    mapping = reader.mapping
    table, dialect, column, options = (
        mapping.predictions,
        mapping.dialect,
        mapping.features[name],
        reader.model.features[name],
    )
    if options.bins or options.categorical or not column.type.numeric or mapping.time is None:
        return grouping(table, column, options, MAX_FEATURE_VALUES)
    selection = Selection(mapping, mapping.time, start, stop)
    rows = selection.of(table, f"{selection.position} AS t, {dialect.number(column.sql, column.type)} AS v")
    newest = f"SELECT v FROM ({rows}) r WHERE v IS NOT NULL ORDER BY t DESC, v {dialect.first(_QUANTILE_ROWS)}"
    ranked = f"SELECT v, ROW_NUMBER() OVER (ORDER BY v) AS i, COUNT(*) OVER () AS n FROM ({newest}) r"
    deciles = ", ".join(f"MIN(CASE WHEN i * {_QUANTILES} >= n * {k} THEN v END)" for k in range(1, _QUANTILES))
    [(distinct, *edges)] = table.database.rows(f"SELECT COUNT(DISTINCT v), {deciles} FROM ({ranked}) r", column.key)
    if distinct <= _FEW_VALUES:
        return as_stored(table, column, MAX_FEATURE_VALUES)
    return binned(table, column, [f"<= {comparable(dialect, column, edge)}" for edge in sorted(set(edges))], str)


def count_profile(
    reader: Reader, attributes: Sequence[str], edges: Sequence[int], progress: Progress | None = None
) -> tuple[Sheets, Sheets, frozenset[Tally]]:
    """Features between the edges (bucket i starts at edge i), the baseline, and the tallies with too many values."""
    baseline = reader.model.baseline
    current: list[Counted] = []
    earlier: list[Counted] = []
    for name in reader.model.features:
        # Bins from the baseline stay put while the population moves.
        feature = _feature(reader, name, *((baseline.since, baseline.until) if baseline else (edges[0], edges[-1])))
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
