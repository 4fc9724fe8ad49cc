"""Searches for the mildest weights under which the validation rows meet the target with a margin.

Each group has a tilt. A row weighs exp(tilt) if its outcome was favorable, and exp(−tilt) if not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from exporter.alarms.rules import Rule, Verdict
from exporter.config.resolve import TUNABLE
from exporter.core.counts import Floats
from exporter.gate.performance import BreachedGroups, in_breach, verdicts_on
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.metric_kinds import Comparison
from exporter.metrics.spec import ModelSpec
from exporter.retrain.trainer.data_split import as_sample
from exporter.retrain.trainer.learner import Fit, Learner

MAX_STEPS, MAX_REFINEMENTS = 10, 5
MAX_TILT = 3
# Margins are shares of the way from the limit to parity: 0.25 is 0.85 for a limit of 0.8.
MARGINS = (0.25, 0.5)
_NEAR = 0.15  # a margin this much wider than the aim is not worth another fit

Tilts = dict[str, Floats]  # by attribute, then group


@dataclass(frozen=True)
class Trial:
    tilts: Tilts
    fit: Fit
    verdicts: list[Verdict]  # of the target, on the validation rows
    slack: dict[str, float]  # by attribute: its worst group's margin, less the aim

    @property
    def least(self) -> float:
        return min(self.slack.values(), default=0)


def margins(rule: Rule, lower: Floats, upper: Floats) -> Floats:
    """How far inside the limits the nearer of these values lie: 0 at a limit, and 1 at parity."""
    metric = CATALOGUE[rule.metric]
    assert isinstance(metric, Comparison)
    inside = [
        ((upper if side == "min" else lower) - limit) / ((metric.parity - limit) or (1e-9 if side == "min" else -1e-9))
        for side, limit in rule.limits.items()
    ]
    return np.clip(np.min(inside, axis=0), -1e3, 1e3)  # type: ignore[no-any-return]


class Tuner:
    def __init__(
        self,
        learner: Learner,
        spec: ModelSpec,
        targets: Sequence[Rule],
        breached_groups: BreachedGroups,
        margin: float | None,
    ):
        self._learner, self._spec, self._targets = learner, spec, targets
        self._breached_groups, self._margin = breached_groups, margin
        self._good = int(spec.positive_is_favorable)
        self._among_favorable_label = TUNABLE[targets[0].metric]
        self.fits = 0

    def tune(self) -> Trial:
        """The mildest trial that meets the aim, or else the nearest."""
        best = last = milder = self._try({})
        step = 1.0
        for _ in range(MAX_STEPS if last.least < 0 else 0):
            moves = self._moves(last)
            moved = {n: np.clip(last.tilts.get(n, 0) + step * move, -MAX_TILT, MAX_TILT) for n, move in moves.items()}
            trial = self._try(last.tilts | moved)
            if trial.least >= 0:
                return self._refined(milder, trial)
            milder = milder if self._overshoots(trial) else trial
            gained = trial.least - last.least
            if (agreement := _dot(moves, self._moves(trial))) < 0:
                # The step went past parity and put other groups behind, so the secant leads back to between the two.
                step *= _dot(moves, moves) / (_dot(moves, moves) - agreement)
            else:
                # Where the last step shows how far is left, go there; a step that did harm is halved.
                step *= float(np.clip(1.2 * (_NEAR - trial.least) / gained, 0.75, 3)) if gained > 0 else 0.5
            best, last = max(best, trial, key=lambda t: t.least), trial
        return best

    def _refined(self, short: Trial, enough: Trial) -> Trial:
        """Back towards the trial that fell short, since every bit of tilt costs accuracy."""
        for _ in range(MAX_REFINEMENTS):
            if self._overshoots(enough):
                share = 0.5
            elif enough.least > _NEAR:
                share = float(np.clip((_NEAR / 2 - short.least) / (enough.least - short.least), 0.1, 0.9))
            else:
                break
            trial = self._try({n: share * t + (1 - share) * short.tilts.get(n, 0) for n, t in enough.tilts.items()})
            short, enough = (short, trial) if trial.least >= 0 else (trial, enough)
        return enough

    def _overshoots(self, trial: Trial) -> bool:
        """Returns whether a group in breach has reached parity or passed it, which is more than the limit asks."""
        return any(
            (margins(v.rule, v.value, v.value)[in_breach(v, self._breached_groups)] >= 1).any() for v in trial.verdicts
        )

    def _try(self, tilts: Tilts) -> Trial:
        self.fits += 1
        fit = self._learner.fit(self._weights(tilts))
        verdicts = verdicts_on(
            as_sample(self._learner.validation, fit.predictions), "candidate", self._spec, self._targets
        )
        slack: dict[str, float] = {}
        for verdict in verdicts:
            if verdict.judged.any():
                name = verdict.table.scope.attribute
                slack[name] = min(slack.get(name, np.inf), self._slack(verdict))
        return Trial(tilts, fit, verdicts, slack)

    def _slack(self, verdict: Verdict) -> float:
        """Groups in breach must reach the aim. The others must only not be clearly short of it."""
        rule, result = verdict.rule, verdict.table.results[verdict.rule.metric]
        lower, upper = (bound[0] for bound in result.interval())
        with np.errstate(invalid="ignore"):
            own = margins(rule, verdict.value, verdict.value)
            # By default, as wide as the noise in the validation rows, so that the holdout is likely to agree.
            noise = np.clip(np.nan_to_num(own - margins(rule, upper, lower)), *MARGINS)
        aim = noise if self._margin is None else self._margin
        hopeful = margins(rule, *(bound[0] for bound in result.interval(simultaneous=True)))
        slack = np.where(in_breach(verdict, self._breached_groups), own - aim, np.fmax(hopeful, own) - MARGINS[0])
        return float(slack[verdict.judged].min())

    def _weights(self, tilts: Tilts) -> Floats:
        rows = self._learner.training
        favorable = rows.label == self._good
        tilt = sum((by_group[rows.groups[name].index] for name, by_group in tilts.items()), np.zeros(len(rows)))
        tilt = np.clip(tilt, -MAX_TILT, MAX_TILT)
        weights: Floats = np.exp(np.where(favorable, tilt, 0 if self._among_favorable_label else -tilt))
        for side in (favorable, ~favorable):
            weights[side] /= np.average(weights[side], weights=rows.weight[side])
        return weights

    def _moves(self, trial: Trial) -> Tilts:
        """Returns each group's distance from everyone in log odds, for the attributes that fall short."""
        rows = self._learner.validation
        weight = rows.weight / rows.weight.mean() * (rows.label == self._good if self._among_favorable_label else 1)
        granted = weight * (trial.fit.predictions == self._good)
        short = {name: v for v in trial.verdicts if trial.slack.get(name := v.table.scope.attribute, 0) < 0}
        tilts: Tilts = {}
        for name, verdict in short.items():
            groups, judged = rows.groups[name], set(compress(verdict.table.groups, verdict.judged))
            hits, sizes = (np.bincount(groups.index, w, len(groups.names)).astype(float) for w in (granted, weight))
            gaps = dict(zip(groups.names, _log_odds(hits.sum(), sizes.sum()) - _log_odds(hits, sizes), strict=True))
            moves = np.array([gaps[g] if g in judged else 0 for g in self._learner.training.groups[name].names])
            # An intersection overlaps its parts, so attributes share the step.
            tilts[name] = moves / len(short)
        return tilts


def _dot(first: Tilts, second: Tilts) -> float:
    return sum(float(first[name] @ second[name]) for name in first.keys() & second.keys())


def _log_odds(hits: Floats, size: Floats) -> Floats:
    return np.log((hits + 0.5) / (size - hits + 0.5))
