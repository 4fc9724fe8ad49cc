"""When and how the slow tallies are counted: features and the baseline.

Counts of features, and of the baseline. They need no outcomes, and no buckets but the windows' own edges.

Whether a score is above the median of its segment, worked out in the database.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from exporter.config.model import Model
from exporter.core.counts import Aggregation, AggregationKind, CountResult, Counts, CountsByAggregation, FeatureCounts
from exporter.core.durations import HOUR
from exporter.core.values import normalise
from exporter.source.query.selection import Selection, segment_number
from exporter.source.reader import Progress, Reader
from exporter.source.schema.expressions import Dimension, as_stored, binned, comparable, grouping
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.tables import Column

MAX_FEATURE_VALUES = 10_000
_QUANTILES = 10
_FEW_VALUES = 20  # numbers with no more distinct values than this are codes, and are not binned
_QUANTILE_ROWS = 100_000


def feature_interval(model: Model) -> int:
    """Often enough that even the shortest window is mostly current."""
    return model.features_every or max(1, min(6 * HOUR, model.windows[0].seconds // 4))


def count_features(
    reader: Reader, counts: Counts, starts: Mapping[str, int], stop: int, progress: Progress | None = None
) -> FeatureCounts | None:
    """For windows that run from `starts` up to `stop`, or None for a model with neither features nor baseline."""
    model = reader.model
    if not model.features and not model.baseline:
        return None
    withheld = {aggregation.attribute for aggregation in counts.too_many_values}
    attributes = [name for name in model.groupings if name not in withheld]
    edges = [*sorted(set(starts.values())), stop]
    by_aggregation, baseline, too_many_values = _query_features(reader, attributes, edges, progress)
    spans = {name: (edges.index(start), len(edges) - 1) for name, start in starts.items()}
    return FeatureCounts(stop, by_aggregation, spans, baseline, too_many_values)


def _deciles(selection: Selection, column: Column, segment: str) -> dict[int, list[float]]:
    """For each segment with numbers, their deciles among its newest rows. The list is empty where they are codes."""
    table, dialect = selection.schema.predictions, selection.schema.dialect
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
    schema, baseline, options = reader.schema, reader.model.baseline, reader.model.features[name]
    table, dialect, column = schema.predictions, schema.dialect, schema.features[name]
    if options.bins or options.categorical or not column.type.numeric or schema.time is None:
        return grouping(table, column, options, MAX_FEATURE_VALUES)
    current = Selection(schema, schema.time, start, stop)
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


def _query_features(
    reader: Reader, attributes: Sequence[str], edges: Sequence[int], progress: Progress | None = None
) -> tuple[CountsByAggregation, CountsByAggregation, frozenset[Aggregation]]:
    """Features between the edges (bucket i starts at edge i), the baseline, and the tallies with too many values."""
    baseline = reader.model.baseline
    current: list[CountResult] = []
    earlier: list[CountResult] = []
    for name in reader.model.features:
        feature = _feature(reader, name, edges[0], edges[-1])
        alone = Aggregation(AggregationKind.FEATURE, "", name)
        aggregations = [alone, *(Aggregation(AggregationKind.FEATURE, attribute, name) for attribute in attributes)]
        current.append(reader.count(aggregations, edges[0], edges[-1], edges[1:-1], feature=feature, progress=progress))
        if baseline:
            earlier.append(
                reader.count([alone], baseline.since, baseline.until, (), feature=feature, progress=progress)
            )
    if baseline and attributes:
        aggregations = [
            Aggregation(AggregationKind.FEATURE),
            *(Aggregation(AggregationKind.FEATURE, attribute) for attribute in attributes),
        ]
        earlier.append(reader.count(aggregations, baseline.since, baseline.until, (), progress=progress))
    now, then = (
        {key: bucket_counts for part in side for key, bucket_counts in part.by_aggregation.items()}
        for side in (current, earlier)
    )
    return now, then, frozenset[Aggregation]().union(*(part.too_many_values for part in (*current, *earlier)))


def _lower_medians(schema: SourceSchema, rows: str) -> str:
    """A score is above the median exactly when it is above the lower of the two middle scores."""
    scored = f"({rows}) r WHERE x IS NOT NULL"
    if schema.dialect.has_percentile and schema.weight is None:
        return f"SELECT g, PERCENTILE_DISC(0.5) WITHIN GROUP (ORDER BY x) FROM {scored} GROUP BY g"
    running = (
        "SELECT g, x, SUM(w) OVER (PARTITION BY g ORDER BY x ROWS UNBOUNDED PRECEDING) AS below,"
        f" SUM(w) OVER (PARTITION BY g) AS total FROM {scored}"
    )
    return f"SELECT g, MIN(x) FROM ({running}) r WHERE 2 * below >= total GROUP BY g"


def above_median(reader: Reader, start: int, stop: int) -> Dimension | None:
    """A dimension that is "1" above the median, "0" at or below it, and "" without a score."""
    schema = reader.schema
    if schema.score is None or schema.time is None:
        return None
    dialect, selection = schema.dialect, Selection(schema, schema.time, start, stop)
    score = dialect.number(schema.score.sql, schema.score.type)
    segment, _ = segment_number(selection)
    rows = selection.rows({"x": score, "g": segment}, outcomes=False)
    medians = reader.database.rows(_lower_medians(schema, rows), schema.score.key)
    if not medians:
        return None
    median = f"CASE {segment}" + "".join(f" WHEN {g} THEN {dialect.literal(float(x))}" for g, x in medians) + " END"
    return Dimension(
        schema.score.key,
        f"CASE WHEN {score} > {median} THEN 1 WHEN {score} IS NOT NULL THEN 0 END",
        normalise,
    )
