"""Counts by the dimensions that take a query of their own to define: features, and scores above the median.

These counts need no outcomes, and no buckets but the windows' own edges. In their SQL, `g` is the number of a segment.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from exporter.config.model import ModelConfig, aggregations_of
from exporter.core.counts import (
    DUPLICATE,
    Aggregation,
    AggregationKind,
    CountResult,
    Counts,
    CountsByAggregation,
    FeatureCounts,
)
from exporter.core.durations import HOUR
from exporter.core.values import normalise
from exporter.source.query.selection import Selection, WithClause, segment_number
from exporter.source.reader import Duplicates, Progress, Reader
from exporter.source.schema.expressions import (
    Dimension,
    binned_dimension,
    comparable_literal,
    configured_dimension,
    stored_dimension,
)
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.tables import Column

MAX_FEATURE_VALUES = 10_000
_QUANTILES = 10
_QUANTILE_ROWS = 100_000  # deciles are taken from this many of a segment's newest rows
_FEW_VALUES = 20  # numbers with no more distinct values than this are codes, and are not binned


def feature_interval(model: ModelConfig) -> int:
    """Returns the seconds between counts of the features: by default, few enough to keep each window mostly current."""
    return model.features_every or max(1, min(6 * HOUR, model.windows[0].seconds // 4))


def count_features(
    reader: Reader, counts: Counts, starts: Mapping[str, int], stop: int, progress: Progress | None = None
) -> FeatureCounts | None:
    """Counts the features in windows that run from `starts` up to `stop`, and the features and groups in the baseline.

    Attributes that have too many values in `counts` are left out. Returns None for a model with neither features nor
    a baseline.
    """
    model, baseline = reader.model, reader.model.baseline
    if not model.features and not baseline:
        return None
    withheld = {aggregation.attribute for aggregation in counts.too_many_values}
    attributes = [name for name in model.groupings if name not in withheld]
    edges = [*sorted(set(starts.values())), stop]  # bucket i starts at edge i

    duplicates = Duplicates.AMONG_ALL if counts.has_duplicates else Duplicates.NONE
    count = partial(reader.count, duplicates=duplicates, progress=progress)
    in_windows: list[CountResult] = []
    in_baseline: list[CountResult] = []
    for name in model.features:
        feature = _feature_dimension(reader, name, edges[0], stop)
        aggregations = _feature_aggregations(attributes, name)
        in_windows.append(count(aggregations, edges[0], stop, edges[1:-1], feature=feature))
        if baseline:
            alone = _feature_aggregations([], name)
            in_baseline.append(count(alone, baseline.since, baseline.until, (), feature=feature))
    if baseline and attributes:
        groups = _feature_aggregations(attributes, feature="")
        in_baseline.append(count(groups, baseline.since, baseline.until, ()))
    if baseline and model.measures_worsening:
        every = [each for each in aggregations_of(model) if each not in counts.too_many_values]
        matured_until = min(baseline.until, max(baseline.since, stop - model.matures_after))
        in_baseline.append(reader.count(every, baseline.since, baseline.until, [matured_until], progress=progress))

    spans = {window: (edges.index(start), len(edges) - 1) for window, start in starts.items()}
    too_many_values = frozenset[Aggregation]().union(*(part.too_many_values for part in in_windows + in_baseline))
    return FeatureCounts(stop, _merged(in_windows), spans, _merged(in_baseline), too_many_values)


def _feature_aggregations(attributes: Sequence[str], feature: str) -> list[Aggregation]:
    """Returns the aggregations of a feature for everyone together, and by each attribute."""
    return [Aggregation(AggregationKind.FEATURE, attribute, feature) for attribute in ("", *attributes)]


def _merged(results: Iterable[CountResult]) -> CountsByAggregation:
    return {key: counts for result in results for key, counts in result.by_aggregation.items()}


def _feature_dimension(reader: Reader, name: str, start: int, stop: int) -> Dimension:
    """Returns the dimension of a feature: its values or bins, or for numbers their decile within each segment.

    The deciles are those of the baseline, so that they stay put while the population moves. A segment that has no
    numbers there takes those of the range from `start` to `stop`.
    """
    schema, baseline = reader.schema, reader.model.baseline
    table, dialect = schema.predictions, schema.dialect
    column, options = schema.features[name], reader.model.features[name]
    if options.bins or options.categorical or not column.type.numeric or schema.time is None:
        return configured_dimension(table, column, options, MAX_FEATURE_VALUES)

    current = Selection(schema, schema.time, start, stop)
    segment, segment_numbers = segment_number(current)
    deciles: dict[int, list[float]] = {}
    if baseline:
        deciles = _deciles(replace(current, start=baseline.since, stop=baseline.until), column, segment)
    if any(number not in deciles for number in segment_numbers):
        deciles = _deciles(current, column, segment) | deciles

    cases = []
    for number in segment_numbers:
        tests = [f"<= {comparable_literal(dialect, column, edge)}" for edge in deciles.get(number, ())]
        value = binned_dimension(table, column, tests, str).sql if tests else dialect.number(column.sql, column.type)
        cases.append(f"WHEN {number} THEN {value}")
    return replace(stored_dimension(table, column, MAX_FEATURE_VALUES), sql=f"CASE {segment} {' '.join(cases)} END")


def _deciles(selection: Selection, column: Column, segment: str) -> dict[int, list[float]]:
    """Returns the distinct deciles of a column among the newest rows of each segment, by the segment's number.

    A segment without numbers is left out, and one whose numbers are codes has an empty list.
    """
    table, dialect = selection.schema.predictions, selection.schema.dialect
    value = dialect.number(column.sql, column.type)
    rows = selection.select_from(table, f"{segment} AS g, {selection.sortable_time} AS t, {value} AS v")
    known = f"({rows}) r WHERE v IS NOT NULL"
    if segment == "0":  # there is only one
        newest = f"SELECT g, v FROM {known} ORDER BY t DESC, v {dialect.limit(_QUANTILE_ROWS)}"
    else:
        aged = f"SELECT g, v, ROW_NUMBER() OVER (PARTITION BY g ORDER BY t DESC, v) AS age FROM {known}"
        newest = f"SELECT g, v FROM ({aged}) r WHERE age <= {_QUANTILE_ROWS}"
    # Decile k is the least value whose rank i among the segment's n values has i ÷ n ≥ k ÷ 10.
    rank = "ROW_NUMBER() OVER (PARTITION BY g ORDER BY v) AS i, COUNT(*) OVER (PARTITION BY g) AS n"
    deciles = ", ".join(f"MIN(CASE WHEN i * {_QUANTILES} >= n * {k} THEN v END)" for k in range(1, _QUANTILES))
    sql = f"SELECT g, COUNT(DISTINCT v), {deciles} FROM (SELECT g, v, {rank} FROM ({newest}) r) r GROUP BY g"
    return {
        number: sorted(set(edges)) if distinct > _FEW_VALUES else []
        for number, distinct, *edges in table.database.rows(sql, column.key)
    }


def above_median_dimension(reader: Reader, counts: Counts, start: int, stop: int) -> Dimension | None:
    """Returns a dimension that is "1" for a score above its segment's median, "0" for any other, and "" for none.

    The medians are those of the range, and are worked out in the database. Returns None if there are no scores.
    """
    schema = reader.schema
    if schema.score is None or schema.time is None:
        return None
    dialect = schema.dialect
    selection = Selection(schema, schema.time, start, stop)
    score = dialect.number(schema.score.sql, schema.score.type)
    segment, _ = segment_number(selection)
    steps = WithClause()
    rows = selection.without_duplicates(counts).select_predictions(steps, {"x": score, "g": segment}, outcomes=False)
    rows = steps.statement(f"SELECT * FROM {steps.add(rows)} r WHERE COALESCE(p, 0) <> {DUPLICATE}")
    medians = reader.database.rows(_lower_medians(schema, rows), schema.score.key)
    if not medians:
        return None
    cases = "".join(f" WHEN {number} THEN {dialect.literal(float(median))}" for number, median in medians)
    sql = f"CASE WHEN {score} > CASE {segment}{cases} END THEN 1 WHEN {score} IS NOT NULL THEN 0 END"
    return Dimension(schema.score.key, sql, normalise)


def _lower_medians(schema: SourceSchema, rows: str) -> str:
    """Returns a SELECT of each segment with the lower weighted median of its scores `x`.

    That is enough, since a score is above the median exactly when it is above the lower of the two middle scores.
    """
    scored = f"({rows}) r WHERE x IS NOT NULL"
    if schema.dialect.has_percentile and schema.weight is None:
        return f"SELECT g, PERCENTILE_DISC(0.5) WITHIN GROUP (ORDER BY x) FROM {scored} GROUP BY g"
    running = (
        "SELECT g, x, SUM(w) OVER (PARTITION BY g ORDER BY x ROWS UNBOUNDED PRECEDING) AS below,"
        f" SUM(w) OVER (PARTITION BY g) AS total FROM {scored}"
    )
    return f"SELECT g, MIN(x) FROM ({running}) r WHERE 2 * below >= total GROUP BY g"
