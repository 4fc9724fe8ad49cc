"""Searches for the mildest weights under which the validation rows meet the target with a margin.

The target is the rule to be mended. Each group has a tilt, and a row weighs exp(tilt) if its outcome was favorable. Any
other row weighs exp(−tilt), or 1 where the target reads only favorable outcomes.

A margin is how far a group is within the limit, as a share of the way from the limit to parity. For a limit of 0.8, a
ratio of 0.85 is a margin of 0.25. A trial's slack is its margin less the margin that is aimed at, so a trial is good
enough when its least slack is not negative. A group whose disparity is accepted has its own limit, and no tilt unless
it is past that limit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from exporter.alarms.rules import Rule, Verdict
from exporter.config.resolve import TUNABLE_AMONG_FAVORABLE_LABEL
from exporter.core.counts import Bools, Floats
from exporter.gate.performance import BreachedGroups, in_breach, left_alone, own_limits, verdicts_on
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.metric_kinds import Comparison
from exporter.metrics.spec import ModelSpec
from exporter.retrain.trainer.data_split import as_sample
from exporter.retrain.trainer.learner import Fit, Learner

MAX_STEPS = 10  # fits in search of weights that are strong enough
MAX_REFINEMENTS = 5  # fits in search of milder ones after that
MAX_TILT = 3
MIN_MARGIN, MAX_MARGIN = 0.25, 0.5
_NEAR = 0.15  # a margin this much wider than the aim is not worth another fit

Tilts = dict[str, Floats]  # by attribute, then group


@dataclass(frozen=True)
class Trial:
    """A trial is the fit under one set of tilts, and how it does on the validation rows."""

    tilts: Tilts
    fit: Fit
    verdicts: Sequence[Verdict]  # of the target
    slack: dict[str, float]  # by attribute: that of its worst group

    @property
    def least_slack(self) -> float:
        return min(self.slack.values(), default=0)


class Tuner:
    """A tuner searches for the tilts. It steps towards parity until a trial is good enough, and then eases back."""

    def __init__(
        self,
        learner: Learner,
        spec: ModelSpec,
        targets: Sequence[Rule],
        breached_groups: BreachedGroups,
        margin: float | None,
    ):
        self._learner = learner
        self._spec = spec
        self._targets = targets
        self._breached_groups = breached_groups
        self._margin = margin
        self._favorable = int(spec.positive_is_favorable)
        self._among_favorable_label = targets[0].metric in TUNABLE_AMONG_FAVORABLE_LABEL
        self.fits = 0

    def tune(self) -> Trial:
        """Returns the mildest trial that meets the aim, or else the one that comes nearest."""
        unweighted = self._try({})
        if not unweighted.least_slack < 0:
            return unweighted
        best = last = too_mild = unweighted
        step = 1.0
        for _ in range(MAX_STEPS):
            direction = self._direction(last)
            moved = {
                name: np.clip(last.tilts.get(name, 0) + step * by_group, -MAX_TILT, MAX_TILT)
                for name, by_group in direction.items()
            }
            trial = self._try(last.tilts | moved)
            if trial.least_slack >= 0:
                return self._refined(too_mild, trial)
            if not self._overshoots(trial):
                too_mild = trial
            step *= self._step_factor(direction, last, trial)
            if trial.least_slack > best.least_slack:
                best = trial
            last = trial
        return best

    def _step_factor(self, direction: Tilts, last: Trial, trial: Trial) -> float:
        """Returns the factor for the size of the next step, after one in `direction` led from `last` to `trial`."""
        agreement = _dot(direction, self._direction(trial))
        if agreement < 0:
            # The step went past parity and put other groups behind, so the secant leads back to between the two.
            squared_length = _dot(direction, direction)
            return squared_length / (squared_length - agreement)
        gained = trial.least_slack - last.least_slack
        if gained > 0:
            # What this step gained shows how far is left to go. The next one aims a fifth further, since gains
            # shrink, and its size is kept near the last one's, since one gain is a noisy guide.
            return float(np.clip(1.2 * (_NEAR - trial.least_slack) / gained, 0.75, 3))
        return 0.5

    def _refined(self, short: Trial, enough: Trial) -> Trial:
        """Returns the mildest good trial found between one that falls `short` and one that is good `enough`.

        It is worth the extra fits, since every bit of tilt costs accuracy.
        """
        for _ in range(MAX_REFINEMENTS):
            if self._overshoots(enough):
                share = 0.5
            elif enough.least_slack > _NEAR:
                interpolated = (_NEAR / 2 - short.least_slack) / (enough.least_slack - short.least_slack)
                share = float(np.clip(interpolated, 0.1, 0.9))
            else:
                break
            tilts = {name: share * tilt + (1 - share) * short.tilts.get(name, 0) for name, tilt in enough.tilts.items()}
            trial = self._try(tilts)
            if trial.least_slack >= 0:
                enough = trial
            else:
                short = trial
        return enough

    def _overshoots(self, trial: Trial) -> bool:
        """Returns whether a group in breach has reached parity or passed it, which is more than the limit asks."""
        for verdict in trial.verdicts:
            margins = _margins(verdict, verdict.value, verdict.value)
            if (margins[in_breach(verdict, self._breached_groups)] >= 1).any():
                return True
        return False

    def _try(self, tilts: Tilts) -> Trial:
        """Fits the estimator under these tilts, and judges it on the validation rows."""
        self.fits += 1
        fit = self._learner.fit(self._weights(tilts))
        sample = as_sample(self._learner.validation, fit.predictions)
        verdicts = verdicts_on(sample, "candidate", self._spec, self._targets)
        slack: dict[str, float] = {}
        for verdict in verdicts:
            if verdict.judged.any():
                name = verdict.table.scope.attribute
                slack[name] = min(slack.get(name, np.inf), self._slack(verdict))
        return Trial(tilts, fit, verdicts, slack)

    def _slack(self, verdict: Verdict) -> float:
        """Returns the least slack of the verdict's groups.

        A group in breach must reach the aim. Any other group must only not be clearly short of the smallest margin,
        or of its own limit if its disparity is accepted.
        """
        lower, upper = (bound[0] for bound in verdict.result.interval())
        with np.errstate(invalid="ignore"):
            estimated = _margins(verdict, verdict.value, verdict.value)
            pessimistic = _margins(verdict, upper, lower)
            noise = np.clip(np.nan_to_num(estimated - pessimistic), MIN_MARGIN, MAX_MARGIN)
        # By default the aim is as wide as the noise in the validation rows, so that the holdout is likely to agree.
        aim = noise if self._margin is None else self._margin
        optimistic = _margins(verdict, *(bound[0] for bound in verdict.result.interval(simultaneous=True)))
        breached = in_breach(verdict, self._breached_groups)
        slack = np.where(breached, estimated - aim, np.fmax(optimistic, estimated) - MIN_MARGIN)
        return float(slack[verdict.judged & ~self._needs_no_mending(verdict)].min(initial=np.inf))

    def _needs_no_mending(self, verdict: Verdict) -> Bools:
        """Returns which groups have an accepted disparity, and are neither in breach nor clearly past its limit."""
        table = verdict.table
        return (
            left_alone([verdict.rule], table.scope.attribute, table.groups, self._breached_groups) & ~verdict.suspected
        )

    def _weights(self, tilts: Tilts) -> Floats:
        """Returns each training row's weight, from the sum of its groups' tilts. Each label's mean weight is 1."""
        rows = self._learner.training
        favorable = rows.label == self._favorable
        tilt = sum((by_group[rows.groups[name].index] for name, by_group in tilts.items()), np.zeros(len(rows)))
        tilt = np.clip(tilt, -MAX_TILT, MAX_TILT)
        weights: Floats = np.exp(np.where(favorable, tilt, 0 if self._among_favorable_label else -tilt))
        for side in (favorable, ~favorable):
            weights[side] /= np.average(weights[side], weights=rows.weight[side])
        return weights

    def _direction(self, trial: Trial) -> Tilts:
        """Returns how far each group is behind everyone in the log odds of a favorable prediction.

        Only the attributes that fall short are included. An accepted disparity that needs no mending takes no part.
        """
        rows = self._learner.validation
        weight = rows.weight / rows.weight.mean()
        if self._among_favorable_label:
            weight = np.where(rows.label == self._favorable, weight, 0)
        favored_weight = np.where(trial.fit.predictions == self._favorable, weight, 0)
        verdicts = {verdict.table.scope.attribute: verdict for verdict in trial.verdicts}
        short = [name for name in verdicts if trial.slack.get(name, 0) < 0]
        direction: Tilts = {}
        for name in short:
            groups, verdict = rows.groups[name], verdicts[name]
            favored = np.bincount(groups.index, favored_weight, len(groups.names)).astype(float)
            sizes = np.bincount(groups.index, weight, len(groups.names)).astype(float)
            accepted = set(compress(verdict.table.groups, self._needs_no_mending(verdict)))
            takes_part = [group not in accepted for group in groups.names]
            behind = _log_odds(favored[takes_part].sum(), sizes[takes_part].sum()) - _log_odds(favored, sizes)
            gaps = dict(zip(groups.names, behind, strict=True))
            judged = set(compress(verdict.table.groups, verdict.judged)) - accepted
            training_groups = self._learner.training.groups[name].names
            moves = np.array([gaps[group] if group in judged else 0 for group in training_groups])
            # An intersection overlaps its parts, so attributes share the step.
            direction[name] = moves / len(short)
        return direction


def _margins(verdict: Verdict, against_max: Floats, against_min: Floats) -> Floats:
    """Returns how far values lie inside their group's nearer limit: (value − limit) ÷ (parity − limit).

    That is 0 at the limit and 1 at parity. An upper and a lower limit are each given values of their own, so that an
    interval's (lower, upper) gives its best case, and (upper, lower) its worst.
    """
    metric = CATALOGUE[verdict.rule.metric]
    assert isinstance(metric, Comparison)
    by_limit = []
    for side, limit in own_limits(verdict).items():
        values = against_min if side == "min" else against_max
        to_parity = np.where(limit == metric.parity, 1e-9 if side == "min" else -1e-9, metric.parity - limit)
        by_limit.append((values - limit) / to_parity)
    margins: Floats = np.clip(np.min(by_limit, axis=0), -1e3, 1e3)
    return margins


def _dot(first: Tilts, second: Tilts) -> float:
    """Returns the dot product over the attributes that both have."""
    return sum(float(first[name] @ second[name]) for name in first.keys() & second.keys())


def _log_odds(hits: Floats, size: Floats) -> Floats:
    """Returns the log odds of a hit, with half a row added to each side."""
    return np.log((hits + 0.5) / (size - hits + 0.5))
