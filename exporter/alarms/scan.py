"""The test behind a breach: a likelihood-ratio scan over look-backs of several lengths.

The test is taken whenever a bucket closes, which is called a look. Many looks can be taken at once, so that `audit`
and a daemon that has just started find what a daemon that had been running all along would have found.

    score = the highest, over look-backs of w buckets, of  LLR(w) ÷ dispersion + ln(w)
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite
from typing import NamedTuple

import numpy as np

from exporter.alarms.history import History, lengths_up_to, span_of
from exporter.alarms.likelihood_ratios import (
    Claim,
    ComparisonEvidence,
    Evidence,
    GroupEvidence,
    Limit,
    StatisticEvidence,
)
from exporter.alarms.rules import Rule, Side
from exporter.core.counts import Bools, Floats, Ints
from exporter.core.durations import DAY, HOUR
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.intervals import z_score
from exporter.metrics.metric_kinds import Comparison, ComparisonForm, GroupMetric, Statistic, without_float_error
from exporter.metrics.results import TAIL
from exporter.metrics.worsening import Worsening

_FALSE_ALARMS = 0.05  # per rule, attribute and longest window, for a model exactly at the limit
_TRIALS_PER_LOOKBACK = 6000 / 7200  # overlapping look-backs are not independent; calibrated on 720 looks at 10 lengths
_CLEARING_MARGIN = 4  # a recovery needs this much less score than a breach
_MAX_CLAIMS_AT_ONCE = 5000  # of one group, over all the looks that are weighed together


def threshold(looks: int, lengths: int, tests: Ints) -> Floats:
    """Returns the score that confirms a breach: ln(5/6 × looks × lengths × tests ÷ 0.05)."""
    return np.log(_TRIALS_PER_LOOKBACK * looks * lengths * np.maximum(1, tests) / _FALSE_ALARMS)


@dataclass(frozen=True, kw_only=True)
class Confirmation:
    """A confirmation is evidence that a group is past a limit. `began`, `since` and `until` are prediction times."""

    look: int = 0  # of the scan that found it
    side: Side
    at: float  # when the evidence could first be seen
    began: float  # the start of the look-back with the highest score
    since: float  # the start of the shortest look-back that reached the threshold alone
    until: float
    reference: str
    value: float | None
    rows: float
    score: float | None


class Recovery(NamedTuple):
    """A recovery is evidence that a group is back within a limit."""

    look: int
    since: float  # the start of the shortest look-back that shows it


class _Crossing(NamedTuple):
    """A crossing is a look whose score reached a threshold."""

    look: int
    scores: Floats  # by look-back
    claim: Claim  # the one behind the highest score


def scans(history: History, rule: Rule, scanned: float | None) -> Iterator[Scan]:
    """Returns scans of the looks that are due, in order and as many to a scan as fit in memory.

    `scanned` is the end of the last bucket that has been scanned. With None, every look that the counts allow is due.
    """
    metric = CATALOGUE[rule.metric]
    assert isinstance(metric, GroupMetric)
    spec, width = history.attribute_counts.spec, history.attribute_counts.counts.width
    start, last = span_of(history.windows[rule.window], metric)
    window = last - start
    delay = max(spec.complete_after, spec.matures_after if metric.reads.matured else 0)
    ends = history.looks(window, last)
    if scanned is not None:
        last_taken = (scanned + spec.complete_after - delay) // width
        ends = ends[ends > min(last_taken, last - 1)]
    size = history.max_looks_at_once(metric.aggregation, window)
    for first in range(0, len(ends), size):
        some = ends[first : first + size]
        yield Scan(history, rule, metric, window, ends=some, times=some * width + delay)


class Scan:
    """A scan tests one rule on one attribute at consecutive looks, which its methods number from 0.

    `window` is the rule's window in buckets. `ends` holds the bucket before which each look's look-backs end, and
    `times` the moment at which a daemon would take it.
    """

    def __init__(self, history: History, rule: Rule, metric: GroupMetric, window: int, ends: Ints, times: Ints) -> None:
        attribute_counts = history.attribute_counts
        self.rule = rule
        self.groups = attribute_counts.groups
        self.times = times
        self._history = history
        # A worsening is scanned as the metric itself, against a limit of each group's own.
        self._worsening = metric if isinstance(metric, Worsening) else None
        self._baseline = metric.in_baseline(attribute_counts) if isinstance(metric, Worsening) else None
        self._metric = metric = metric.of if isinstance(metric, Worsening) else metric
        self._window = window
        self._ends = ends
        self._width = attribute_counts.counts.width

        full_lengths = lengths_up_to(window)
        lengths = np.minimum(full_lengths, history.ages(ends, window)[:, None])  # none starts before the first rows
        self._log_lengths = np.log(lengths)
        self._starts = (ends[:, None] - lengths) * self._width  # [look, look-back]
        lookbacks = history.lookbacks(ends, lengths)

        # The rule's whole window decides which groups are judged. The guards also read the longest window.
        longest = history.longest.recent[1] - history.longest.recent[0]
        windows = history.lookbacks(ends, np.array([window, longest]))
        has_limit = True if self._baseline is None else np.isfinite(self._baseline.value)
        self._evidence: Evidence
        if isinstance(metric, Comparison):
            why, reference = metric.choose_reference(windows.view, windows, metric.parts(windows.view))
            compared = (why[:, 0] == 0) & (reference[:, :1] >= 0)
            spans = ends[:, None] - lengths, np.broadcast_to(ends[:, None], lengths.shape)
            self._evidence = ComparisonEvidence(metric, lookbacks, compared, reference[:, 0], spans)
            self.judged = compared & has_limit  # [look, group]
        else:
            assert isinstance(metric, Statistic)
            present = attribute_counts.is_real_group & ~windows.view.has_vanished(matured=False)[:, 0]
            self.judged = metric.compute(windows.view, windows).comparable[:, 0] & present & has_limit
            self._evidence = StatisticEvidence(metric, lookbacks, self.judged)

        # A short window earns no more false alarms than a month would.
        looks = max(longest, 30 * DAY // max(self._width, HOUR))
        self._threshold = threshold(looks, len(full_lengths), self._evidence.tests * len(rule.limits))

    @cached_property
    def may_confirm(self) -> Bools:
        """Returns False, by [look, group], where a quick bound shows that the look can confirm no breach."""
        if not self.judged.any():
            return self.judged
        by_lookback = self._evidence.may_reach(self._strictest_rule(), self._threshold[:, None] - self._log_lengths)
        possible: Bools = by_lookback.any(axis=1) & self.judged
        return possible

    def confirmation(
        self, group: int, side: Side, floor: float, looks: range, reference: str = ""
    ) -> Confirmation | None:
        """Returns the first of the looks at which the predictions since `floor` put the group past a limit.

        `reference` is that of the group's open breach, if it has one.
        """
        evidence, (limit, above) = self._evidence, self._limit(group, side)
        references = evidence.references(self._only(reference))
        needs_all = evidence.needs_all(above=above)
        for block in self._blocks(np.array(looks)[self.may_confirm[looks, group]]):
            weighed = evidence.weigh(block, group, references[block], limit, above=above)
            crossing = self._first_crossing(block, group, weighed, floor, self._threshold[block], needs_all=needs_all)
            if crossing:
                return self._confirmation_at(crossing, group, side)
        return None

    def recovery(self, group: int, side: Side, floor: float, looks: range, reference: str) -> Recovery | None:
        """Returns the first of the looks at which the predictions since `floor` show the group within the limit."""
        evidence, (limit, above) = self._evidence, self._limit(group, side)
        current = self._only(reference)
        references = evidence.references(current)
        needs_all = not evidence.needs_all(above=above)
        needed = self._threshold - _CLEARING_MARGIN
        candidates = np.array(looks)[self.judged[looks, group]]
        several_references = needs_all and references.sum(axis=1).max() > 1
        if several_references and references[candidates][:, current].any():
            # Recovering against the breach's own reference is necessary, and is quick to test.
            weighed = evidence.weigh(candidates, group, references[candidates] & current, limit, above=not above)
            reached = self._scores(candidates, weighed, floor, needs_all=True).max(axis=1) >= needed[candidates]
            candidates = candidates[reached | ~weighed.counted.any(axis=1)]
        for block in self._blocks(candidates):
            weighed = evidence.weigh(block, group, references[block], limit, above=not above)
            if several_references:
                against = evidence.weigh(block, group, references[block], limit, above=above)
                weighed = self._only_shortfalls(block, weighed, against, current)
            crossing = self._first_crossing(block, group, weighed, floor, needed[block], needs_all=needs_all)
            if crossing:
                look = crossing.look
                return Recovery(look, float(self._starts[look, crossing.scores >= needed[look]].max()))
        return None

    def _limit(self, group: int, side: Side) -> tuple[Limit, bool]:
        """Returns a group's limit on the scanned metric, and whether a breach lies above it."""
        limit = self.rule.for_group(self._history.attribute_counts.scope, self.groups[group]).limits[side]
        if self._worsening is None or self._baseline is None:
            return Limit(limit), side == "max"
        sign = self._worsening.sign
        value, lower, upper = (float(each[group]) for each in self._baseline)
        # What matters is how much worse the baseline may really have been than it looked.
        standard_error = (upper - value if sign > 0 else value - lower) / z_score(TAIL)
        return Limit(value + sign * limit, standard_error**2), (side == "max") == (sign > 0)

    def _strictest_rule(self) -> Rule:
        """Returns a rule on the scanned metric that is broken whenever any group is past its own limit."""
        if self._worsening is None:
            return self.rule
        groups = np.flatnonzero(self.judged.any(axis=0)).tolist()
        limits = [self._limit(group, side) for group in groups for side in self.rule.limits]
        least = max((limit.value for limit, above in limits if not above), default=None)
        return replace(self.rule, min=least, max=min((limit.value for limit, above in limits if above), default=None))

    def _only(self, name: str) -> Bools:
        """Returns a mask of the groups that marks the one with this name."""
        return np.array([group == name for group in self.groups])

    def _blocks(self, looks: Ints) -> Iterator[Ints]:
        """Returns the looks in blocks that grow, since the first look often settles the matter."""
        largest = max(1, _MAX_CLAIMS_AT_ONCE // len(self.groups))
        start, size = 0, 1
        while start < len(looks):
            yield looks[start : start + size]
            start += size
            size = min(8 * size, largest)

    def _only_shortfalls(
        self, looks: Ints, recovered: GroupEvidence, breached: GroupEvidence, current: Bools
    ) -> GroupEvidence:
        """Returns the evidence of a recovery against just those references that the group is shown to fall short of.

        If every reference had to agree, a tiny one would keep a breach open for ever.
        """
        scores = breached.llr + self._log_lengths[looks, :, None]
        is_current = current[[claim.reference for claim in recovered.claims]]
        short_of = recovered.counted & (is_current | (scores.max(axis=1) >= self._threshold[looks, None]))
        return recovered._replace(counted=np.where(short_of.any(axis=1, keepdims=True), short_of, recovered.counted))

    def _scores(
        self, looks: Ints, weighed: GroupEvidence, floor: float, *, needs_all: bool, dispersion: float = 1
    ) -> Floats:
        """Returns the scores by [look, look-back], with −∞ where one starts before `floor` or holds no evidence."""
        by_claim = weighed.counted_llr(needs_all=needs_all)
        llr = by_claim.min(axis=-1) if needs_all else by_claim.max(axis=-1)
        usable = (self._starts[looks] >= floor) & (llr > 0)
        return np.where(usable, llr / dispersion + self._log_lengths[looks], -np.inf)

    def _first_crossing(
        self, looks: Ints, group: int, weighed: GroupEvidence, floor: float, needed: Floats, *, needs_all: bool
    ) -> _Crossing | None:
        """Returns the first of the looks whose score reaches what it needs."""
        # Dispersion is costly to measure and can only lower a score, so it is measured only where it could matter.
        undispersed = self._scores(looks, weighed, floor, needs_all=needs_all)
        for index in np.flatnonzero(undispersed.max(axis=1) >= needed).tolist():
            look = int(looks[index])
            one_look = GroupEvidence(weighed.claims, weighed.llr[[index]], weighed.counted[[index]])
            by_claim = one_look.counted_llr(needs_all=needs_all)[0, undispersed[index].argmax()]
            claim = weighed.claims[by_claim.argmin() if needs_all else by_claim.argmax()]
            dispersion = self._dispersion(look, group, claim)
            [scores] = self._scores(looks[[index]], one_look, floor, needs_all=needs_all, dispersion=dispersion)
            if scores.max() >= needed[index]:
                return _Crossing(look, scores, claim)
        return None

    def _dispersion(self, look: int, group: int, claim: Claim) -> float:
        """Returns the dispersion of the claim's number over the rule's window before the look."""
        metric, end = self._metric, int(self._ends[look])
        if isinstance(metric, Statistic):
            series = self._history.noise_series(metric.of, metric.aggregation, end - self._window, end)
            return float(series.dispersion(np.array(group)))
        assert isinstance(metric, Comparison)
        series = self._history.noise_series(metric.of[claim.part], metric.aggregation, end - self._window, end)
        ratio = metric.form is ComparisonForm.RATIO
        return float(series.dispersion(np.array(group), np.array(claim.reference), ratio=ratio))

    def _confirmation_at(self, crossing: _Crossing, group: int, side: Side) -> Confirmation:
        look, scores, claim = crossing
        strongest = int(scores.argmax())
        value, rows = self._evidence.observed(look, strongest, group, claim)
        if self._worsening and self._baseline:
            value = self._worsening.sign * (value - float(self._baseline.value[group]))
        return Confirmation(
            look=look,
            side=side,
            at=float(self.times[look]),
            began=float(self._starts[look, strongest]),
            since=float(self._starts[look, scores >= self._threshold[look]].max()),
            until=float(self._ends[look] * self._width),
            reference=self.groups[claim.reference] if claim.reference >= 0 else "",
            value=float(without_float_error(np.array(value))) if isfinite(value) else None,
            rows=rows,
            score=float(scores[strongest]),
        )
