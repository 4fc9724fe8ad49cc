"""The built-in trainer: one job from rows to a verdict, top to bottom."""

from itertools import compress

import numpy as np

from exporter.errors import suggest
from exporter.gate.decision import decide, failed_groups
from exporter.gate.evaluation import BreachedGroups, describe_miss, in_breach, is_gated, needs_outcomes, verdicts_on
from exporter.retrain import artifacts, card, weights
from exporter.retrain.data import as_sample, fetch
from exporter.retrain.learner import Fit, Learner, make_estimator, predict
from exporter.retrain.order import JobError, Order, Outcome
from exporter.retrain.survey import survey
from exporter.retrain.tuning import Tuner
from exporter.state.jobs import Status


def train(order: Order) -> Outcome:
    retrain, wired, key = order.retrain, order.wired, f"{order.key}.estimator"
    estimator = make_estimator(key, retrain.estimator, order.config.folder)
    artifacts.prepare(order)
    parts = fetch(order, survey(order))
    live_verdicts = verdicts_on(as_sample(parts.validation), "live", wired.spec, wired.targets)
    categorical = [name for name, options in retrain.features.items() if options.categorical]
    learner = Learner(key, estimator, parts.training, parts.validation, categorical)
    fit, problems = _fit(order, learner, failed_groups(live_verdicts, order.breached_groups))
    content, model = artifacts.stored(key, learner.model(fit))

    target = wired.targets[0].metric
    recent, labelled = (as_sample(rows, predict(model, rows)) for rows in (parts.recent_holdout, parts.holdout))
    decision = decide(
        recent,
        labelled,
        wired.spec,
        wired.rules,
        target=target,
        max_accuracy_loss=retrain.max_accuracy_loss,
        breached_groups=order.breached_groups,
    )
    details = {"live": decision.live.summary(), "candidate": decision.candidate.summary()}
    if problems := [*(failure.reason for failure in decision.failures), *problems]:
        return Outcome(Status.REJECTED, "; ".join(problems), None, details)

    stored = artifacts.describe(order, content)
    document = {
        **order.heading(),
        **stored,
        "features": {name: "text" if v.dtype == object else "number" for name, v in parts.training.features.items()},
        "estimator": type(fit.estimator).__name__,
        "threshold": fit.threshold,
        "data": card.data_used(parts),
        "weights": {"kind": retrain.weights.kind, "table": list(card.weights_used(order, parts.training, fit.weights))},
        **details,
        "groups": list(card.by_group(decision.live, decision.candidate)),
        "rules_not_checked": [rule.metric for rule in wired.rules if not is_gated(rule)],
        "replay": list(card.replays(order, parts)),
        "versions": card.versions(),
    }
    artifacts.publish(order, content, document)
    fairness, accuracy = (
        f"{name} from {_shown(details['live'][name])} to {_shown(details['candidate'][name])}"
        for name in (target, "accuracy")
    )
    if needs_outcomes(wired.targets[0]):
        reason = f"on {len(labelled):,} held-out labelled rows, {fairness} and {accuracy}"
    else:
        reason = f"on {len(recent):,} held-out recent rows, {fairness}; on {len(labelled):,} labelled ones, {accuracy}"
    return Outcome(Status.ACCEPTED, reason, stored["artifact"], details | {"sha256": stored["sha256"]})


def _shown(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


def _fit(order: Order, learner: Learner, breached_groups: BreachedGroups) -> tuple[Fit, list[str]]:
    """Returns the candidate, with the reason if tuning could not meet the limit."""
    wired, rows, kind = order.wired, learner.training, order.retrain.weights.kind
    if kind == "balanced":
        attributes = {name for name, _ in breached_groups} or {
            name for rule in wired.targets for name in rule.attributes
        }
        return learner.fit(weights.balanced(rows, sorted(attributes))), []
    if kind == "fixed":
        factors = weights.configured_factors(wired.model)
        for name, by_group in factors.items():
            groups = rows.groups[name]
            if absent := by_group.keys() - groups.names:
                common = compress(groups.names, np.bincount(groups.index) >= wired.spec.min_group_size)
                raise JobError(
                    f'{order.key}.weights.fixed.{name}: no training row is in "{min(absent)}"; '
                    + suggest(min(absent), common)
                )
        return learner.fit(weights.fixed(rows, factors)), []
    tuner = Tuner(learner, wired.spec, wired.targets, breached_groups, order.retrain.margin)
    best = tuner.tune()
    return best.fit, [
        f"no weights met the limit in {tuner.fits} fits, so the features may hold too little trace of the groups: "
        f"at best, on the validation rows, {describe_miss(verdict, missed)}"
        for verdict in best.verdicts
        if (missed := verdict.past & in_breach(verdict, breached_groups)).any()
    ][:1]
