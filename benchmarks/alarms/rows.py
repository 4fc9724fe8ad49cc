"""Rows in a DataFrame, counted in memory as a source would count them."""

import numpy as np
import pandas as pd

from exporter.config.model import aggregations_of
from exporter.config.resolve import ResolvedModel
from exporter.core.counts import (
    POSITIVE,
    UNKNOWN,
    AggregationKind,
    BucketCounts,
    Cell,
    Counts,
    Floats,
    Measure,
    bucket_counts_from_entries,
    sum_entries,
)
from exporter.core.durations import HOUR

_LEVELS = {
    AggregationKind.DECISIONS: "decision",
    AggregationKind.VERSIONS: "version",
    AggregationKind.STRATA: "stratum",
}


def _measures(rows: pd.DataFrame, model: ResolvedModel) -> Floats:
    def column(name: str, default: float = np.nan) -> Floats:
        return rows[name].to_numpy(float) if name in rows else np.full(len(rows), default)

    weight, regression = column("weight", 1), model.model.task == "regression"
    score = column("prediction" if regression else "score")
    error = score - column("outcome") if regression else score
    terms = {
        Measure.ROWS: 1 / weight,
        Measure.WEIGHT: 1,
        Measure.WEIGHT_2: weight,
        Measure.SCORED: ~np.isnan(score),
        Measure.SCORE: score,
        Measure.SCORE_2: score**2,
        Measure.ERROR: error,
        Measure.ERROR_ABS: np.abs(error),
        Measure.ERROR_2: error**2,
        Measure.ERROR_4: error**4,
    }
    values = np.column_stack([np.nan_to_num(weight * terms[measure]) for measure in model.spec.measures])
    values[:, 0] = 1
    return values


def _codes(rows: pd.DataFrame, name: str, model: ResolvedModel) -> pd.Series:
    if name not in rows:
        return pd.Series(UNKNOWN, index=rows.index)
    if model.model.task == "regression":
        return rows[name].notna().map({True: POSITIVE, False: UNKNOWN})
    if model.model.task == "multiclass":
        return rows[name].astype(object).fillna(UNKNOWN)
    return rows[name].fillna(UNKNOWN).astype(int)


def bucket_counts_from(dimensions: dict[str, pd.Series], bucket: np.ndarray, values: Floats) -> BucketCounts:
    """`dimensions` are named as the fields of a cell."""
    codes, names = zip(*(pd.factorize(column) for column in dimensions.values()), strict=True)
    shape = [len(distinct) for distinct in names]
    places = zip(*np.unravel_index(np.arange(np.prod(shape)), shape), strict=True)
    lists = [distinct.tolist() for distinct in names]
    cells = [Cell(**{d: n[i] for d, n, i in zip(dimensions, lists, place, strict=True)}) for place in places]
    return bucket_counts_from_entries(
        cells, *sum_entries([(bucket, np.ravel_multi_index(codes, shape), values)], len(cells))
    )


def counted(rows: pd.DataFrame, model: ResolvedModel, width: int = HOUR) -> Counts:
    """The columns are those of tests/oracle.py, and optionally `bucket`, `version` and `segment`."""
    by_aggregation = {}
    rows = rows if "bucket" in rows else rows.assign(bucket=0)
    for segment, part in rows.groupby("segment") if "segment" in rows else [("", rows)]:
        values = _measures(part, model)
        prediction, outcome = (_codes(part, name, model) for name in ("prediction", "outcome"))
        for aggregation in aggregations_of(model.model):
            dimensions = {"prediction": prediction} | ({"group": part.group} if aggregation.attribute else {})
            if aggregation.kind in (AggregationKind.OUTCOMES, AggregationKind.DECISIONS):
                dimensions["outcome"] = outcome
            if name := _LEVELS.get(aggregation.kind):
                dimensions["level"] = _codes(part, name, model) if name == "decision" else part[name]
            by_aggregation[aggregation, segment] = bucket_counts_from(dimensions, part.bucket.to_numpy(), values)
    return Counts(width, by_aggregation, closed=int(rows.bucket.max()) + 1)
