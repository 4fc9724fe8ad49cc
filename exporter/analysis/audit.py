"""The audit of a model over one period: what it holds, and how it is read from the source.

An `Audit` is the one result that the terminal tables, the JSON, the CSV and the HTML report all render.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from exporter.alarms.episodes import Episode
from exporter.alarms.evaluation import Evaluation, assess, find_breaches, with_what_they_show
from exporter.alarms.rules import Finding, findings
from exporter.alarms.unjudged_rules import UnjudgedRule, unjudged_rules
from exporter.analysis.earlier_findings import earlier_findings, ends_of_parts
from exporter.analysis.group_figures import (
    AttributeFigures,
    GroupFigures,
    ScoringRates,
    attribute_figures,
    group_figures,
)
from exporter.config.model import aggregations_of, measures_of
from exporter.config.resolve import ResolvedModel
from exporter.core.counts import Aggregation, AggregationKind, Counts, GroupTimeline, Lifetime, Measure
from exporter.core.durations import format_instant
from exporter.core.errors import ConfigError, ExporterError
from exporter.core.values import normalise
from exporter.metrics.results import Reason
from exporter.metrics.spec import Requirement, Scope, Window, windows_at
from exporter.refresh.cache import closed_before
from exporter.source.connection import Database
from exporter.source.features import above_median_dimension, count_features
from exporter.source.people import with_people
from exporter.source.query.selection import only_segment
from exporter.source.query.validation import describe_too_many_values, verify_values_and_rates
from exporter.source.reader import Progress, Reader, count_between, count_between_and_by_bucket
from exporter.source.schema.inspection import summarise_times

_WINDOW = "audit"  # The name of the only window in an audit's evaluation.

_TimeRange = tuple[int, int]  # In epoch seconds, from the first up to but not including the second.


@dataclass(frozen=True)
class Period:
    """A period is a window's length, or a range in epoch seconds. With neither, it is the model's longest window."""

    window: int | None = None
    since: int | None = None
    until: int | None = None


@dataclass(frozen=True)
class Audit:
    """An audit holds everything that was found about one model in one period."""

    evaluation: Evaluation  # Its only window is the period.
    recent: _TimeRange  # The times of the predictions that were counted.
    matured: _TimeRange  # The times of those that are old enough to have an outcome.
    attributes: tuple[AttributeFigures, ...]
    columns: tuple[GroupFigures, ...]  # The metrics of whole attributes and features.
    findings: tuple[Finding, ...]
    breaches: tuple[Episode, ...]  # Those that the daemon's test confirms in the period, the earliest first.
    unjudged: tuple[UnjudgedRule, ...]
    advice: str  # How to find the rows, if the period has none.
    problems: tuple[str, ...]

    @property
    def groups(self) -> list[GroupFigures]:
        """Returns the figures of every group of every attribute."""
        return [group for attribute in self.attributes for group in attribute.groups]

    @property
    def has_outcomes(self) -> bool:
        return Requirement.OUTCOMES in self.evaluation.spec.provides

    @property
    def unusable_rows(self) -> dict[str, int]:
        """Returns the number of rows that were left out, for each reason that can apply to the model."""
        return {reason: round(rows) for reason, rows in self.evaluation.unusable.items()}

    @property
    def open_breaches(self) -> list[Episode]:
        """Returns the breaches that are still open at the end of the period."""
        return [episode for episode in self.breaches if episode.ended is None]

    @property
    def failed(self) -> bool:
        """Returns whether a finding is significant or a breach is still open."""
        return any(finding.significant for finding in self.findings) or bool(self.open_breaches)


@dataclass(frozen=True)
class AuditReport:
    """A report holds the audits of several models, and a message for whatever could not be audited."""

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
    if segment is not None:
        models = {name: resolved for name, resolved in models.items() if resolved.model.split_by}
        if not models:
            raise ConfigError("--segment: applies only to a model with split_by")
    audits: list[Audit] = []
    errors: list[str] = []
    segment_errors: list[str] = []
    for name, resolved in models.items():
        try:
            audits.append(audit(resolved, databases[name], period, now, segment, begin(f"{name}: counting")))
            errors += audits[-1].problems
        except NoSuchSegmentError as error:
            segment_errors.append(str(error))
        except ExporterError as error:
            errors.append(str(error))
    if not audits and not errors:
        errors = segment_errors
    return AuditReport(tuple(audits), tuple(dict.fromkeys(errors)), now)


def audit(
    resolved: ResolvedModel,
    database: Database,
    period: Period,
    now: float,
    segment: str | None = None,
    progress: Progress | None = None,
) -> Audit:
    """Returns the audit of one model. With a segment, no other segment's rows are read, so none can show in it."""
    reader = _open_reader(resolved, database, segment)
    recent, matured = _time_ranges(resolved, reader.width, period, now)
    since, until = recent

    # The ranges between these edges serve as the buckets of `counts`, so the period need not fall on real buckets.
    edges = sorted({*recent, *matured})
    aggregations = [each for each in aggregations_of(reader.model) if each.kind is not AggregationKind.VERSIONS]
    counts, counts_by_bucket = count_between_and_by_bucket(reader, aggregations, edges, progress)
    verify_values_and_rates(reader.schema, counts.by_aggregation, edges[0], edges[-1])

    width = reader.width
    closed = min(closed_before(now, width, resolved.spec.complete_after), math.ceil(until / width))
    counts_by_bucket = with_what_they_show(replace(counts_by_bucket, closed=closed), resolved.spec, edges[0] // width)
    renamed_at = {each.shared_from * width for each in counts_by_bucket.timelines.values() if each.shared_from}
    part_ends = ends_of_parts(counts_by_bucket.timelines.values(), width)
    if cuts := {*renamed_at, *part_ends} - {*edges}:  # groups are compared from then on, or until then
        edges = sorted({*edges, *cuts})
        counts = count_between(reader, aggregations, edges, progress)
    timelines = {key: _between_edges(each, width, edges) for key, each in counts_by_bucket.timelines.items()}
    counts = replace(counts, timelines=timelines, people=counts_by_bucket.people)

    rule_windows = windows_at(resolved.spec, reader.width, min(now, until))
    starts = {window.name: max(since, window.recent[0] * reader.width) for window in rule_windows}
    feature_counts = count_features(reader, counts, starts | {_WINDOW: since}, until, progress)
    spans = [(start, until) for start in sorted({since, *starts.values()}, reverse=True)]
    counts = with_people(reader, replace(counts, feature_counts=feature_counts), spans, [matured], until)
    counts_by_bucket = replace(counts_by_bucket, feature_counts=feature_counts, people=counts.people)

    # Every rule is held against this one period, and a half-loaded batch is reported as it stands.
    rules = list(dict.fromkeys(replace(rule, window=_WINDOW, confirm=True) for rule in resolved.rules))
    spec = replace(resolved.spec, in_full=True, complete_after=0)

    def assess_until(end: int) -> Evaluation:
        cut = ((edges.index(start), edges.index(max(start, min(stop, end)))) for start, stop in (recent, matured))
        return assess(counts, spec, rules, [Window(_WINDOW, *cut)], min(now, until))

    evaluation = assess_until(until)
    found = {(each.rule, each.scope, each.group): each for each in findings(evaluation.verdicts)}
    for end in reversed(part_ends):
        for each in earlier_findings(assess_until(end), end, part_ends, counts_by_bucket.timelines, width):
            later = found.get((each.rule, each.scope, each.group))
            if later is None or each.significant > later.significant:
                found[each.rule, each.scope, each.group] = each

    is_empty = any(entry.reason is Reason.NO_PREDICTIONS for entry in evaluation.withheld)
    advice = _where_the_rows_are(reader, since, int(now)) if is_empty else ""
    unjudged = [
        replace(entry, advice=advice) if advice and entry.reason is Reason.NO_PREDICTIONS else entry
        for entry in unjudged_rules(evaluation)
    ]
    scoring_rates = _scoring_rates(reader, counts, since, until)
    group_tables = [table for table in evaluation.tables if table.attribute_counts and table.groups]
    column_tables = [table for table in evaluation.tables if table.attribute_counts is None]
    return Audit(
        evaluation=evaluation,
        recent=recent,
        matured=matured,
        attributes=tuple(attribute_figures(table, evaluation.spec, scoring_rates) for table in group_tables),
        columns=tuple(group for table in column_tables for group in group_figures(table, evaluation.spec)),
        findings=tuple(found.values()),
        breaches=_breaches(resolved, counts_by_bucket, recent, now),
        unjudged=tuple(unjudged),
        advice=advice,
        problems=tuple(describe_too_many_values(resolved.name, reader.model, counts.all_too_many_values)),
    )


def _open_reader(resolved: ResolvedModel, database: Database, segment: str | None) -> Reader:
    """Returns a reader of all the model's rows, or of one segment's."""
    if segment is None:
        # Every segment has counts for every bucket, which are too many to fetch in one statement.
        return Reader(database, resolved.name, resolved.model, start_small=bool(resolved.model.split_by))
    segment = normalise(segment)
    narrowed = only_segment(database, resolved.name, resolved.model, segment)
    if narrowed is None:
        raise NoSuchSegmentError(f'--segment: there are no rows of "{segment}"')
    return Reader(database, resolved.name, narrowed, start_small=False)


def _time_ranges(resolved: ResolvedModel, width: int, period: Period, now: float) -> tuple[_TimeRange, _TimeRange]:
    """Returns the times of the period's predictions, and the times of those whose outcomes count."""
    present = int(now) + 1
    if period.since is None and period.until is None:
        spec = replace(resolved.spec, windows={_WINDOW: period.window or resolved.model.longest_window.seconds})
        [window] = windows_at(spec, width, now)
        recent, matured = (
            (start * width, min(stop * width, present)) for start, stop in (window.recent, window.matured)
        )
        return recent, matured
    until = present if period.until is None else period.until
    since = until - resolved.model.longest_window.seconds if period.since is None else period.since
    if since >= until:
        raise ConfigError(f"--since: must be before {format_instant(until)}")
    delay = resolved.spec.matures_after
    matured_until = max(since, min(until, present - delay)) if delay else until
    return (since, until), (since, matured_until)


def _between_edges(timeline: GroupTimeline, width: int, edges: list[int]) -> GroupTimeline:
    """Returns a timeline for counts whose buckets are the ranges between these edges."""

    def bucket(number: float) -> float:
        return bisect_right(edges, number * width) - 1 if math.isfinite(number) else number

    lifetimes = {name: Lifetime(*map(bucket, lifetime)) for name, lifetime in timeline.lifetimes.items()}
    return replace(
        timeline, lifetimes=lifetimes, shared_from=timeline.shared_from and int(bucket(timeline.shared_from))
    )


def _where_the_rows_are(reader: Reader, since: int, now: int) -> str:
    """Returns advice on which period to ask for, when this one has no predictions."""
    schema = reader.schema
    times = schema.time and summarise_times(schema.predictions, schema.time, since, now)
    if not times or times.oldest is None or times.newest is None:
        return 'No prediction has a time in the past. "fairness-exporter check" says why.'
    first, last = (format_instant(moment)[:10] for moment in (times.oldest, times.newest))
    return f"The predictions are outside this period: they run from {first} to {last}. Try --since {first}."


def _breaches(resolved: ResolvedModel, counts: Counts, period: _TimeRange, now: float) -> tuple[Episode, ...]:
    """Returns the episodes that a running daemon would have had open at some time in the period."""
    since, until = period
    episodes = find_breaches(counts, resolved.spec, resolved.rules, now, until)
    in_period = (episode for episode in episodes if episode.ended is None or episode.ended > since)
    return tuple(sorted(in_period, key=lambda episode: (episode.started, episode.subject)))


def _scoring_rates(reader: Reader, counts: Counts, start: int, stop: int) -> ScoringRates:
    """Returns each group's share of scores above the median of its segment, or nothing if there are no scores."""
    attributes = [
        name
        for name in reader.model.groupings
        if Aggregation(AggregationKind.OUTCOMES, name) not in counts.too_many_values
    ]
    is_above = above_median_dimension(reader, counts, start, stop) if attributes and counts.by_aggregation else None
    if is_above is None:
        return {}
    aggregations = [Aggregation(AggregationKind.FEATURE, name, "score") for name in attributes]
    counted = reader.count(aggregations, start, stop, (), feature=is_above)
    weight = Measure.WEIGHT.index_in(measures_of(reader.model))
    below_and_above: dict[tuple[Scope, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for (aggregation, segment), bucket_counts in counted.by_aggregation.items():
        for cell, total in zip(bucket_counts.cells, bucket_counts.total(0, 1)[:, weight].tolist(), strict=True):
            if cell.level in ("0", "1") and total:
                below_and_above[Scope(aggregation.attribute, segment), cell.group][int(cell.level)] += total
    return {key: above / (below + above) for key, (below, above) in below_and_above.items()}
