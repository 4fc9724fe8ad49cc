"""Counts and assesses one model over one period."""

from dataclasses import dataclass, replace

from exporter.audit.scoring import scoring_rates
from exporter.counts.between import count_both_ways
from exporter.counts.counts import Counts
from exporter.counts.plan import closed_before
from exporter.counts.profile import take_profile
from exporter.drift.alarms import Episode
from exporter.drift.evaluate import assess, find_breaches
from exporter.drift.snapshot import Snapshot
from exporter.drift.unjudged import Unjudged, unjudged_rules
from exporter.durations import format_instant
from exporter.errors import ConfigError
from exporter.fairness.reading import Reason
from exporter.fairness.spec import Scope, Window, windows_at
from exporter.source.crowding import describe_crowded
from exporter.source.database import Database
from exporter.source.layout import tallies_of
from exporter.source.reader import Progress, Reader
from exporter.source.segments import only_segment
from exporter.source.survey import survey_times
from exporter.source.verify import verify_lists
from exporter.tallies import Kind
from exporter.values import normalise
from exporter.wiring import Wired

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

    snapshot: Snapshot
    recent: tuple[int, int]
    matured: tuple[int, int]
    scoring: dict[tuple[Scope, str], float]  # each group's share above the median score
    breaches: tuple[Episode, ...]  # those that the daemon's test confirms in the period, the earliest first
    unjudged: tuple[Unjudged, ...]
    advice: str  # on how to find the rows, where the period has none
    problems: tuple[str, ...]

    @property
    def failed(self) -> bool:
        """Whether a finding is significant, or a breach is still open at the end of the period."""
        significant = any(verdict.suspected.any() for verdict in self.snapshot.verdicts)
        return significant or any(episode.ended is None for episode in self.breaches)


class NoSuchSegmentError(ConfigError):
    """A model has no rows of the segment that was asked for."""


def _ranges(wired: Wired, reader: Reader, period: Period, now: float) -> tuple[tuple[int, int], tuple[int, int]]:
    present, delay = int(now) + 1, wired.spec.matures_after
    if period.since is None and period.until is None:
        spec = replace(wired.spec, windows={_WINDOW: period.window or wired.model.longest.seconds})
        width = reader.width
        [window] = windows_at(spec, width, now)
        recent, matured = ((start * width, min(stop * width, present)) for start, stop in window[1:])
        return recent, matured
    until = present if period.until is None else period.until
    since = until - wired.model.longest.seconds if period.since is None else period.since
    if since >= until:
        raise ConfigError(f"--since: must be before {format_instant(until)}")
    return (since, until), (since, max(since, min(until, present - delay)) if delay else until)


def audit(
    wired: Wired,
    database: Database,
    period: Period,
    now: float,
    segment: str | None = None,
    progress: Progress | None = None,
) -> Audit:
    """The audit of one model. With a segment, no other segment's rows are read, so nothing in it can tell of them."""
    model = wired.model
    if segment is not None:
        segment = normalise(segment)
        if (narrowed := only_segment(database, wired.name, model, segment)) is None:
            raise NoSuchSegmentError(f'--segment: there are no rows of "{segment}"')
        model = narrowed
    # Every segment has counts for every bucket, which are too many to fetch in one statement.
    reader = Reader(database, wired.name, model, cautious=bool(model.split_by) and segment is None)
    recent, matured = _ranges(wired, reader, period, now)
    edges = sorted({*recent, *matured})
    tallies = [tally for tally in tallies_of(model) if tally.kind is not Kind.VERSIONS]
    counts, by_bucket = count_both_ways(reader, tallies, edges, progress)
    verify_lists(reader.mapping, counts.sheets, edges[0], edges[-1])
    windows = windows_at(wired.spec, reader.width, min(now, recent[1]))
    starts = {window.name: max(recent[0], window.recent[0] * reader.width) for window in windows}
    profile = take_profile(reader, counts, starts | {_WINDOW: recent[0]}, recent[1], progress)
    window = Window(_WINDOW, *((edges.index(start), edges.index(stop)) for start, stop in (recent, matured)))
    # Every rule is held against this one period, and a half-loaded batch is reported as it stands.
    rules = list(dict.fromkeys(replace(rule, window=_WINDOW, confirm=True) for rule in wired.rules))
    counts = replace(counts, profile=profile)
    snapshot = assess(counts, replace(wired.spec, in_full=True, complete_after=0), rules, [window], now)
    empty = any(entry.reason is Reason.NO_PREDICTIONS for entry in snapshot.withheld)
    advice = _where_the_rows_are(reader, recent[0], int(now)) if empty else ""
    unjudged = [
        replace(entry, advice=advice) if advice and entry.reason is Reason.NO_PREDICTIONS else entry
        for entry in unjudged_rules(snapshot)
    ]
    return Audit(
        snapshot=snapshot,
        recent=recent,
        matured=matured,
        scoring=scoring_rates(reader, counts, *recent),
        breaches=_breaches(wired, replace(by_bucket, profile=profile), recent, now),
        unjudged=tuple(unjudged),
        advice=advice,
        problems=tuple(describe_crowded(wired.name, model, counts.all_crowded)),
    )


def _breaches(wired: Wired, counts: Counts, period: tuple[int, int], now: float) -> tuple[Episode, ...]:
    since, until = period
    closed = min(closed_before(now, counts.width, wired.spec.complete_after), -(-until // counts.width))
    found = find_breaches(replace(counts, closed=closed), wired.spec, wired.rules, now, until)
    during = (episode for episode in found if episode.ended is None or episode.ended > since)
    return tuple(sorted(during, key=lambda episode: (episode.started, episode.subject)))


def _where_the_rows_are(reader: Reader, since: int, now: int) -> str:
    mapping = reader.mapping
    times = mapping.time and survey_times(mapping.predictions, mapping.time, since, now)
    if not times or times.oldest is None or times.newest is None:
        return 'No prediction has a time in the past. "fairness-exporter check" says why.'
    first, last = (format_instant(moment)[:10] for moment in (times.oldest, times.newest))
    return f"The predictions are outside this period: they run from {first} to {last}. Try --since {first}."
