"""The test behind a breach: a likelihood-ratio scan over look-backs of several lengths.

The test is taken whenever a bucket closes, which is called a look. Many looks can be taken at once, so that `audit`
and a daemon that has just started find what a daemon that had been running all along would have found.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import isfinite

import numpy as np

from exporter.alarms.history import History, formulas_of, lengths_up_to, span_of
from exporter.alarms.likelihood_ratios import Claim, Evidence, GroupEvidence, OwnEvidence, PairEvidence
from exporter.alarms.rules import Rule, Side
from exporter.core.counts import Bools, Floats, Ints
from exporter.core.durations import DAY, HOUR
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.metric_kinds import Comparison, ComparisonForm, GroupMetric, Statistic, without_float_error

FALSE_ALARMS = 0.05  # per rule, attribute and longest window, for a model exactly at the limit
_TRIALS_PER_LOOKBACK = 6000 / 7200  # calibrated on 720 looks at 10 lengths
CLEARING_MARGIN = 4
_MAX_CLAIMS = 5000  # of one group, over the looks that are weighed at once


def threshold(looks: int, lengths: int, tests: Ints) -> Floats:
    """The score that confirms a breach: ln(5/6 × looks × lengths × tests ÷ 0.05)."""
    return np.log(_TRIALS_PER_LOOKBACK * looks * lengths * np.maximum(1, tests) / FALSE_ALARMS)


@dataclass(frozen=True)
class Confirmation:
    """Evidence that a group is past a limit. `began`, `since` and `until` are times of predictions."""

    side: Side
    at: float  # when the evidence could first be seen
    began: float  # the start of the look-back with the highest score
    since: float  # the start of the shortest look-back that reached the threshold alone
    until: float
    reference: str
    value: float | None
    rows: float
    score: float | None


def scans(history: History, rule: Rule, scanned: float | None) -> Iterator["Scan"]:
    """The scans of the looks since the bucket that ended at `scanned` was read, or with None of all looks."""
    metric, spec, width = CATALOGUE[rule.metric], history.attribute_counts.spec, history.attribute_counts.counts.width
    assert isinstance(metric, GroupMetric)
    start, last = span_of(history.windows[rule.window], metric)
    delay = max(spec.complete_after, spec.matures_after if metric.reads.matured else 0)
    ends = history.looks(last - start, last)
    if scanned is not None:
        ends = ends[ends > min((scanned + spec.complete_after - delay) // width, last - 1)]
    size = history.most_looks(metric.aggregation, last - start)
    for some in (ends[at : at + size] for at in range(0, len(ends), size)):
        yield Scan(history, rule, metric, last - start, some, some * width + delay)


class Scan:
    """One rule on one panel, at consecutive looks. Its methods number the looks from 0.

    `ends` holds the bucket before which each look's look-backs end, and `times` when a daemon would take it.
    """

    def __init__(self, history: History, rule: Rule, metric: GroupMetric, window: int, ends: Ints, times: Ints) -> None:
        attribute_counts, ladder = history.attribute_counts, lengths_up_to(window)
        self._history, self._metric, self._window, self._ends = history, metric, window, ends
        self.rule, self.groups, self.times, self._width = (
            rule,
            attribute_counts.groups,
            times,
            attribute_counts.counts.width,
        )
        longest = history.longest.recent[1] - history.longest.recent[0]
        lengths = np.minimum(ladder, history.ages(ends, window)[:, None])  # none reaches back before the first rows
        self._bonus, self._starts = np.log(lengths), (ends[:, None] - lengths) * self._width
        lookbacks, windows = history.spans(ends, lengths), history.spans(ends, np.array([window, longest]))
        self._evidence: Evidence
        if isinstance(metric, Comparison):
            why, reference = metric.choose_reference(windows.view, windows, metric.parts(windows.view))
            self.judged = (why[:, 0] == 0) & (reference[:, :1] >= 0)  # [look, group]
            self._evidence = PairEvidence(metric, lookbacks, self.judged, reference[:, 0])
        else:
            assert isinstance(metric, Statistic)
            self.judged = metric.read(windows.view, windows).comparable[:, 0] & attribute_counts.real
            self._evidence = OwnEvidence(metric, lookbacks, self.judged)
        # A short window earns no more false alarms than a month would.
        looks = max(longest, 30 * DAY // max(self._width, HOUR))
        self._threshold = threshold(looks, len(ladder), self._evidence.tests * len(rule.limits))

    @cached_property
    def may_confirm(self) -> Bools:
        """By [look, group], False where a quick bound shows that the look can confirm no breach."""
        possible = self._evidence.may_reach(self.rule, self._threshold[:, None] - self._bonus)
        found: Bools = possible.any(axis=1) & self.judged
        return found

    def confirmation(
        self, group: int, side: Side, floor: float, looks: range, reference: str = ""
    ) -> tuple[int, Confirmation] | None:
        """The first of the looks at which the predictions since `floor` put the group past a limit."""
        evidence, above = self._evidence, side == "max"
        references, every = evidence.references(self._is(reference)), evidence.needs_all(above=above)
        for at in _blocks(np.array(looks)[self.may_confirm[looks, group]], len(self.groups)):
            weighed = evidence.weigh(at, group, references[at], self.rule.limits[side], above=above)
            if found := self._first(at, group, weighed, floor, self._threshold[at], every=every):
                look, scores, claim = found
                best = int(scores.argmax())
                value, rows = evidence.observed(look, best, group, claim)
                return look, Confirmation(
                    side=side,
                    at=float(self.times[look]),
                    began=float(self._starts[look, best]),
                    since=float(self._starts[look, scores >= self._threshold[look]].max()),
                    until=float(self._ends[look] * self._width),
                    reference=self.groups[claim.reference] if claim.reference >= 0 else "",
                    value=float(without_float_error(np.array(value))) if isfinite(value) else None,
                    rows=rows,
                    score=float(scores[best]),
                )
        return None

    def recovery(self, group: int, side: Side, floor: float, looks: range, reference: str) -> tuple[int, float] | None:
        """The first of the looks at which the predictions since `floor` show the group within the limit.

        It comes with the start of the shortest look-back that does so.
        """
        evidence, limit, above, own = self._evidence, self.rule.limits[side], side == "max", self._is(reference)
        references, every = evidence.references(own), not evidence.needs_all(above=above)
        least, possible = self._threshold - CLEARING_MARGIN, np.array(looks)[self.judged[looks, group]]
        several = every and references.sum(axis=1).max() > 1
        if several and references[possible][:, own].any():
            # Recovering against the breach's own reference is necessary, and is quick to test.
            weighed = evidence.weigh(possible, group, references[possible] & own, limit, above=not above)
            reached = self._scores(possible, weighed, floor, every=True).max(axis=1) >= least[possible]
            possible = possible[reached | ~weighed.counted.any(axis=1)]
        for at in _blocks(possible, len(self.groups)):
            weighed = evidence.weigh(at, group, references[at], limit, above=not above)
            if several:
                # Only the references that the group fell short of need an answer. A tiny one could never give it.
                against = evidence.weigh(at, group, references[at], limit, above=above).llr + self._bonus[at, :, None]
                accusing = against.max(axis=1) >= self._threshold[at, None]
                accusing = weighed.counted & (accusing | own[[claim.reference for claim in weighed.claims]])
                weighed = weighed._replace(counted=accusing | (weighed.counted & ~accusing.any(axis=1, keepdims=True)))
            if found := self._first(at, group, weighed, floor, least[at], every=every):
                look, scores, _ = found
                return look, float(self._starts[look, scores >= least[look]].max())
        return None

    def _is(self, name: str) -> Bools:
        return np.array([group == name for group in self.groups])

    def _scores(self, at: Ints, weighed: GroupEvidence, floor: float, *, every: bool, dispersion: float = 1) -> Floats:
        """LLR ÷ dispersion + ln(length), by [look, look-back], for the look-backs since `floor` that hold evidence."""
        llr = weighed.counting(every=every)
        combined = llr.min(axis=-1) if every else llr.max(axis=-1)
        return np.where((self._starts[at] >= floor) & (combined > 0), combined / dispersion + self._bonus[at], -np.inf)

    def _first(
        self, at: Ints, group: int, weighed: GroupEvidence, floor: float, least: Floats, *, every: bool
    ) -> tuple[int, Floats, Claim] | None:
        """The first look whose score reaches `least`, with its scores by look-back and the claim behind the highest."""
        highest = self._scores(at, weighed, floor, every=every)
        # Dispersion is dear to measure, and can only lower a score.
        for index in np.flatnonzero(highest.max(axis=1) >= least).tolist():
            alone = GroupEvidence(weighed.claims, weighed.llr[[index]], weighed.counted[[index]])
            llr, look = alone.counting(every=every)[0, highest[index].argmax()], int(at[index])
            claim = weighed.claims[llr.argmin() if every else llr.argmax()]
            [scores] = self._scores(
                at[[index]], alone, floor, every=every, dispersion=self._dispersion(look, group, claim)
            )
            if scores.max() >= least[index]:
                return look, scores, claim
        return None

    def _dispersion(self, look: int, group: int, claim: Claim) -> float:
        metric, end = self._metric, int(self._ends[look])
        series = self._history.fine(formulas_of(metric)[claim.part], metric.aggregation, end - self._window, end)
        if not isinstance(metric, Comparison):
            return float(series.dispersion(np.array(group)))
        return float(
            series.dispersion(np.array(group), np.array(claim.reference), ratio=metric.form is ComparisonForm.RATIO)
        )


def _blocks(looks: Ints, groups: int) -> Iterator[Ints]:
    """The looks in blocks that grow, since the first one often settles the matter."""
    start, size = 0, 1
    while start < len(looks):
        yield looks[start : start + size]
        start, size = start + size, min(8 * size, max(1, _MAX_CLAIMS // groups))
