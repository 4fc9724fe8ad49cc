"""Whether a score is above the median of its segment, worked out in the database."""

from exporter.source.dimensions import Dimension
from exporter.source.mapping import Mapping
from exporter.source.reader import Reader
from exporter.source.segments import segment_number
from exporter.source.selection import Selection
from exporter.values import normalise


def _lower_medians(mapping: Mapping, rows: str) -> str:
    """A score is above the median exactly when it is above the lower of the two middle scores."""
    scored = f"({rows}) r WHERE x IS NOT NULL"
    if mapping.dialect.has_percentile and mapping.weight is None:
        return f"SELECT g, PERCENTILE_DISC(0.5) WITHIN GROUP (ORDER BY x) FROM {scored} GROUP BY g"
    running = (
        "SELECT g, x, SUM(w) OVER (PARTITION BY g ORDER BY x ROWS UNBOUNDED PRECEDING) AS below,"
        f" SUM(w) OVER (PARTITION BY g) AS total FROM {scored}"
    )
    return f"SELECT g, MIN(x) FROM ({running}) r WHERE 2 * below >= total GROUP BY g"


def above_median(reader: Reader, start: int, stop: int) -> Dimension | None:
    """A dimension that is "1" above the median, "0" at or below it, and "" without a score."""
    mapping = reader.mapping
    if mapping.score is None or mapping.time is None:
        return None
    dialect, selection = mapping.dialect, Selection(mapping, mapping.time, start, stop)
    score = dialect.number(mapping.score.sql, mapping.score.type)
    segment, _ = segment_number(selection)
    rows = selection.rows({"x": score, "g": segment}, outcomes=False)
    medians = reader.database.rows(_lower_medians(mapping, rows), mapping.score.key)
    if not medians:
        return None
    median = f"CASE {segment}" + "".join(f" WHEN {g} THEN {dialect.literal(float(x))}" for g, x in medians) + " END"
    return Dimension(
        mapping.score.key,
        f"CASE WHEN {score} > {median} THEN 1 WHEN {score} IS NOT NULL THEN 0 END",
        normalise,
    )
