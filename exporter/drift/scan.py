"""The test behind a breach: a likelihood-ratio scan over stretches of predictions that end now."""

from dataclasses import dataclass
from functools import cached_property
from math import isfinite, log

import numpy as np

from exporter.drift.evidence import Claim, Evidence, OwnEvidence, PairEvidence
from exporter.drift.history import History, formulas_of, lengths_up_to, span_of
from exporter.drift.rules import Side, Verdict
from exporter.durations import DAY, HOUR
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.metric import Comparison, Form, GroupMetric, Statistic, exact
from exporter.tallies import Bools, Floats

FALSE_ALARMS = 0.05  # per rule, attribute and longest window, for a model exactly at the limit
_TRIALS_PER_STRETCH = 6000 / 7200  # calibrated on 720 looks at 10 lengths
CLEARING_MARGIN = 4


def looks_of(longest: int, width: int) -> int:
    """Over how many buckets the false alarms are spread. A short window earns no more of them than a month would."""
    return max(longest, 30 * DAY // max(width, HOUR))


def threshold(looks: int, lengths: int, tests: int) -> float:
    """The score that confirms a breach."""
    return log(_TRIALS_PER_STRETCH * looks * lengths * max(1, tests) / FALSE_ALARMS)


@dataclass(frozen=True)
class Confirmation:
    """Evidence that reached the threshold. Times are those of predictions."""

    side: Side
    since: float  # the start of the shortest stretch that did so alone
    until: float
    reference: str
    value: float | None
    rows: float
    score: float | None


class Scan:
    """One rule on one panel, for the groups that the rule's verdict could judge."""

    def __init__(self, history: History, verdict: Verdict) -> None:
        metric = CATALOGUE[verdict.rule.metric]
        assert isinstance(metric, GroupMetric)
        self._history, self._verdict, self._metric = history, verdict, metric
        self._span = span_of(history.windows[verdict.rule.window], metric)
        lengths, view, guards = history.stretches(*self._span)
        self._bonus = np.log(lengths)
        self._starts = (self._span[1] - lengths) * history.panel.counts.width
        self.until = self._span[1] * history.panel.counts.width
        self._compared = verdict.judged.copy()
        self._evidence: Evidence
        if isinstance(metric, Comparison):
            parts = metric.parts(view)
            self._compared[verdict.reference] = True  # at a rate of zero it has no ratio of its own to judge
            eligible = (metric.unfit(view, guards, parts) == 0) & self._compared
            fixed = metric.has_fixed_reference(history.panel)
            references = [verdict.reference] if fixed else np.flatnonzero(self._compared).tolist()
            self._evidence = PairEvidence(metric, parts, eligible, references, fixed)
        else:
            assert isinstance(metric, Statistic)
            self._evidence = OwnEvidence(metric.of(view), metric.read(view, guards).comparable & verdict.judged)
        self._claims = self._evidence.claims
        self._llrs: dict[tuple[Side, bool], Floats] = {}

    @cached_property
    def threshold(self) -> float:
        tests = groups = int(self._compared.sum())
        if isinstance(self._evidence, PairEvidence):
            # At most half of the groups can be at a limit against the other half.
            pairs = groups * groups // 4 if self._history.panel.attribute.reference is None else groups - 1
            tests = pairs * len(self._claims) // len(self._evidence.references)
        first, stop = self._history.longest.recent
        lengths = len(lengths_up_to(self._span[1] - self._span[0]))
        looks = looks_of(stop - first, self._history.panel.counts.width)
        return threshold(looks, lengths, tests * len(self._verdict.rule.limits))

    def _llr(self, side: Side, *, within: bool = False) -> Floats:
        """[stretch, group, claim]: the evidence for being beyond a limit, or else within it."""
        if (side, within) not in self._llrs:
            limit = self._verdict.rule.limits[side]
            self._llrs[side, within] = self._evidence.llr(limit, above=(side == "max") != within)
        return self._llrs[side, within]

    def _dispersion(self, group: int, claim: Claim) -> float:
        metric = self._metric
        track = self._history.fine(formulas_of(metric)[claim.part], metric.tally, *self._span)
        if not isinstance(metric, Comparison):
            return float(track.dispersion(np.array(group)))
        return float(track.dispersion(np.array(group), np.array(claim.reference), ratio=metric.form is Form.RATIO))

    def _scores(self, llr: Floats, group: int, usable: Bools, *, every: bool, least: float) -> tuple[Floats, Claim]:
        """By stretch, from [stretch, claim], with the claim that decides the highest."""
        combined = llr.min(axis=1) if every else llr.max(axis=1)
        bonus = np.where(usable & (combined > 0), self._bonus, -np.inf)
        best = int((combined + bonus).argmax())
        claim = self._claims[llr[best].argmin() if every else llr[best].argmax()]
        # Dispersion is dear to measure, and can only lower a score.
        if combined[best] + bonus[best] >= least:
            combined = combined / self._dispersion(group, claim)
        return combined + bonus, claim

    def confirmation(self, group: int, side: Side, floor: float) -> Confirmation | None:
        """From the predictions since `floor`."""
        every = self._evidence.needs_all(above=side == "max")
        llr = self._llr(side)[:, group]
        scores, claim = self._scores(llr, group, self._starts >= floor, every=every, least=self.threshold)
        if scores.max() < self.threshold:
            return None
        value, rows = self._evidence.observed(int(scores.argmax()), group, claim)
        return Confirmation(
            side=side,
            since=float(self._starts[scores >= self.threshold].max()),
            until=self.until,
            reference=self._history.panel.groups[claim.reference] if claim.reference >= 0 else "",
            value=float(exact(np.array(value))) if isfinite(value) else None,
            rows=rows,
            score=float(scores.max()),
        )

    def recovery(self, group: int, side: Side, floor: float, reference: str) -> float | None:
        """The start of the shortest stretch since `floor` that shows the group within the limit again."""
        llr = self._llr(side, within=True)[:, group]
        every = not self._evidence.needs_all(above=side == "max")
        if every and isinstance(self._evidence, PairEvidence):
            # Only the references that the group fell short of need an answer. A tiny one could never give it.
            accusing = (self._llr(side)[:, group] + self._bonus[:, None]).max(axis=0) >= self.threshold
            accusing |= [self._history.panel.groups[claim.reference] == reference for claim in self._claims]
            llr = np.where(accusing | ~accusing.any(), llr, np.inf)
        least = self.threshold - CLEARING_MARGIN
        scores, _ = self._scores(llr, group, self._starts >= floor, every=every, least=least)
        return float(self._starts[scores >= least].max()) if scores.max() >= least else None
