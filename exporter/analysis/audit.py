"""Counts and assesses one model over one period.

Local Law 144's scoring rate: each group's share of scores above the median of its segment.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from exporter.alarms.episodes import Episode
from exporter.alarms.evaluation import Evaluation, assess, find_breaches
from exporter.alarms.unjudged_rules import UnjudgedRule, unjudged_rules
from exporter.config.model import aggregations_of, measures_of
from exporter.config.resolve import ResolvedModel
from exporter.core.counts import Aggregation, AggregationKind, Counts, Measure
from exporter.core.durations import format_instant
from exporter.core.errors import ConfigError, ExporterError
from exporter.core.values import normalise
from exporter.metrics.results import Reason
from exporter.metrics.spec import Scope, Window, windows_at
from exporter.refresh.cache import closed_before
from exporter.source.connection import Database
from exporter.source.features import above_median, count_features
from exporter.source.query.selection import only_segment
from exporter.source.query.validation import describe_too_many_values, verify_lists
from exporter.source.reader import Progress, Reader, count_between_and_by_bucket
from exporter.source.schema.inspection import summarise_times

_WINDOW = "audit"


@dataclass(frozen=True)
class Period:
    """A window's length, or a range in epoch seconds, or neither for the model's longest window."""

    window: int | None = None
    since: int | None = None
    until: int | None = None


@dataclass(frozen=True)
class Audit:
    """The snapshot has one window. Ranges are epoch seconds, from the first up to the second."""

    evaluation: Evaluation
    recent: tuple[int, int]
    matured: tuple[int, int]
    scoring: dict[tuple[Scope, str], float]  # each group's share above the median score
    breaches: tuple[Episode, ...]  # those that the daemon's test confirms in the period, the earliest first
    unjudged: tuple[UnjudgedRule, ...]
    advice: str  # on how to find the rows, where the period has none
    problems: tuple[str, ...]

    @property
    def failed(self) -> bool:
        """Whether a finding is significant, or a breach is still open at the end of the period."""
        significant = any(verdict.suspected.any() for verdict in self.evaluation.verdicts)
        return significant or any(episode.ended is None for episode in self.breaches)


@dataclass(frozen=True)
class AuditReport:
    """This holds the audits of several models, and a message for whatever could not be audited."""

    audits: tuple[Audit, ...]
    errors: tuple[str, ...]
    made_at: float

    @property
    def failed(self) -> bool:
        """Returns whether any model has a significant finding or an open breach."""
        return any(audit.failed for audit in self.audits)

    @property
    def has_unjudged_rule(self) -> bool:
        """Returns whether any rule could judge no group of one of its attributes."""
        return any(audit.unjudged for audit in self.audits)


class NoSuchSegmentError(ConfigError):
    """A model has no rows of the segment that was asked for."""


def audit_models(
    models: Mapping[str, ResolvedModel],
    databases: Mapping[str, Database],
    period: Period,
    now: float,
    segment: str | None,
    begin: Callable[[str], Progress],
) -> AuditReport:
    """Returns the audits of these models. With a segment, those that have no rows of it are left out."""
    if segment is not None and not (models := {name: each for name, each in models.items() if each.model.split_by}):
        raise ConfigError("--segment: applies only to a model with split_by")
    audits: list[Audit] = []
    errors: list[str] = []
    absent: list[str] = []
    for name, resolved in models.items():
        try:
            audits.append(audit(resolved, databases[name], period, now, segment, begin(f"{name}: counting")))
            errors += audits[-1].problems
        except NoSuchSegmentError as error:
            absent.append(str(error))
        except ExporterError as error:
            errors.append(str(error))
    return AuditReport(tuple(audits), tuple(dict.fromkeys(errors if errors or audits else absent)), now)


def _ranges(
    resolved: ResolvedModel, reader: Reader, period: Period, now: float
) -> tuple[tuple[int, int], tuple[int, int]]:
    present, delay = int(now) + 1, resolved.spec.matures_after
    if period.since is None and period.until is None:
        spec = replace(resolved.spec, windows={_WINDOW: period.window or resolved.model.longest.seconds})
        width = reader.width
        [window] = windows_at(spec, width, now)
        recent, matured = ((start * width, min(stop * width, present)) for start, stop in window[1:])
        return recent, matured
    until = present if period.until is None else period.until
    since = until - resolved.model.longest.seconds if period.since is None else period.since
    if since >= until:
        raise ConfigError(f"--since: must be before {format_instant(until)}")
    return (since, until), (since, max(since, min(until, present - delay)) if delay else until)


def audit(
    resolved: ResolvedModel,
    database: Database,
    period: Period,
    now: float,
    segment: str | None = None,
    progress: Progress | None = None,
) -> Audit:
    """The audit of one model. With a segment, no other segment's rows are read, so nothing in it can tell of them."""
    model = resolved.model
    if segment is not None:
        segment = normalise(segment)
        if (narrowed := only_segment(database, resolved.name, model, segment)) is None:
            raise NoSuchSegmentError(f'--segment: there are no rows of "{segment}"')
        model = narrowed
    # Every segment has counts for every bucket, which are too many to fetch in one statement.
    reader = Reader(database, resolved.name, model, cautious=bool(model.split_by) and segment is None)
    recent, matured = _ranges(resolved, reader, period, now)
    edges = sorted({*recent, *matured})
    aggregations = [
        aggregation for aggregation in aggregations_of(model) if aggregation.kind is not AggregationKind.VERSIONS
    ]
    counts, by_bucket = count_between_and_by_bucket(reader, aggregations, edges, progress)
    verify_lists(reader.schema, counts.by_aggregation, edges[0], edges[-1])
    windows = windows_at(resolved.spec, reader.width, min(now, recent[1]))
    starts = {window.name: max(recent[0], window.recent[0] * reader.width) for window in windows}
    feature_counts = count_features(reader, counts, starts | {_WINDOW: recent[0]}, recent[1], progress)
    window = Window(_WINDOW, *((edges.index(start), edges.index(stop)) for start, stop in (recent, matured)))
    # Every rule is held against this one period, and a half-loaded batch is reported as it stands.
    rules = list(dict.fromkeys(replace(rule, window=_WINDOW, confirm=True) for rule in resolved.rules))
    counts = replace(counts, feature_counts=feature_counts)
    evaluation = assess(counts, replace(resolved.spec, in_full=True, complete_after=0), rules, [window], now)
    empty = any(entry.reason is Reason.NO_PREDICTIONS for entry in evaluation.withheld)
    advice = _where_the_rows_are(reader, recent[0], int(now)) if empty else ""
    unjudged = [
        replace(entry, advice=advice) if advice and entry.reason is Reason.NO_PREDICTIONS else entry
        for entry in unjudged_rules(evaluation)
    ]
    return Audit(
        evaluation=evaluation,
        recent=recent,
        matured=matured,
        scoring=scoring_rates(reader, counts, *recent),
        breaches=_breaches(resolved, replace(by_bucket, feature_counts=feature_counts), recent, now),
        unjudged=tuple(unjudged),
        advice=advice,
        problems=tuple(describe_too_many_values(resolved.name, model, counts.all_too_many_values)),
    )


def _breaches(resolved: ResolvedModel, counts: Counts, period: tuple[int, int], now: float) -> tuple[Episode, ...]:
    since, until = period
    closed = min(closed_before(now, counts.width, resolved.spec.complete_after), -(-until // counts.width))
    found = find_breaches(replace(counts, closed=closed), resolved.spec, resolved.rules, now, until)
    during = (episode for episode in found if episode.ended is None or episode.ended > since)
    return tuple(sorted(during, key=lambda episode: (episode.started, episode.subject)))


def _where_the_rows_are(reader: Reader, since: int, now: int) -> str:
    schema = reader.schema
    times = schema.time and summarise_times(schema.predictions, schema.time, since, now)
    if not times or times.oldest is None or times.newest is None:
        return 'No prediction has a time in the past. "fairness-exporter check" says why.'
    first, last = (format_instant(moment)[:10] for moment in (times.oldest, times.newest))
    return f"The predictions are outside this period: they run from {first} to {last}. Try --since {first}."


def scoring_rates(reader: Reader, counts: Counts, start: int, stop: int) -> dict[tuple[Scope, str], float]:
    names = [
        name
        for name in reader.model.groupings
        if Aggregation(AggregationKind.OUTCOMES, name) not in counts.too_many_values
    ]
    above = above_median(reader, start, stop) if names and counts.by_aggregation else None
    if above is None:
        return {}
    counted = reader.count(
        [Aggregation(AggregationKind.FEATURE, name, "score") for name in names], start, stop, (), feature=above
    )
    weight = Measure.WEIGHT.place_in(measures_of(reader.model))
    sides: dict[tuple[Scope, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for (aggregation, segment), bucket_counts in counted.by_aggregation.items():
        for cell, total in zip(bucket_counts.cells, bucket_counts.total(0, 1)[:, weight].tolist(), strict=True):
            if cell.level in ("0", "1") and total:
                sides[Scope(aggregation.attribute, segment), cell.group][int(cell.level)] += total
    return {key: higher / (lower + higher) for key, (lower, higher) in sides.items()}
