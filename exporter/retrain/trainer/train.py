"""The built-in trainer: one job from rows to a verdict, top to bottom."""

from itertools import compress

import numpy as np

from exporter.core.errors import suggest
from exporter.gate.decision import decide, failed_groups
from exporter.gate.performance import BreachedGroups, describe_miss, in_breach, is_gated, needs_outcomes, verdicts_on
from exporter.retrain import weights
from exporter.retrain.log_counts import count_log
from exporter.retrain.request import JobError, JobRequest, JobResult
from exporter.retrain.trainer import artifacts
from exporter.retrain.trainer.data_split import as_sample, fetch
from exporter.retrain.trainer.learner import Fit, Learner, make_estimator, predict
from exporter.retrain.trainer.tuning import Tuner
from exporter.state.jobs import JobStatus


def train(request: JobRequest) -> JobResult:
    retrain, resolved, key = request.retrain, request.resolved, f"{request.key}.estimator"
    estimator = make_estimator(key, retrain.estimator, request.config.folder)
    artifacts.prepare(request)
    parts = fetch(request, count_log(request))
    live_verdicts = verdicts_on(as_sample(parts.validation), "live", resolved.spec, resolved.targets)
    categorical = [name for name, options in retrain.features.items() if options.categorical]
    learner = Learner(key, estimator, parts.training, parts.validation, categorical)
    fit, problems = _fit(request, learner, failed_groups(live_verdicts, request.breached_groups))
    content, model = artifacts.stored(key, learner.model(fit))

    target = resolved.targets[0].metric
    recent, labelled = (as_sample(rows, predict(model, rows)) for rows in (parts.recent_holdout, parts.holdout))
    decision = decide(
        recent,
        labelled,
        resolved.spec,
        resolved.rules,
        target=target,
        max_accuracy_loss=retrain.max_accuracy_loss,
        breached_groups=request.breached_groups,
    )
    details = {"live": decision.live.summary(), "candidate": decision.candidate.summary()}
    if problems := [*(failure.reason for failure in decision.failures), *problems]:
        return JobResult(JobStatus.REJECTED, "; ".join(problems), None, details)

    stored = artifacts.describe(request, content)
    document = {
        **request.heading(),
        **stored,
        "features": {name: "text" if v.dtype == object else "number" for name, v in parts.training.features.items()},
        "estimator": type(fit.estimator).__name__,
        "threshold": fit.threshold,
        "data": artifacts.data_used(parts),
        "weights": {
            "kind": retrain.weights.kind,
            "table": list(artifacts.weights_used(request, parts.training, fit.weights)),
        },
        **details,
        "groups": list(artifacts.by_group(decision.live, decision.candidate)),
        "rules_not_checked": [rule.metric for rule in resolved.rules if not is_gated(rule)],
        "replay": list(artifacts.replays(request, parts)),
        "versions": artifacts.versions(),
    }
    artifacts.publish(request, content, document)
    fairness, accuracy = (
        f"{name} from {_shown(details['live'][name])} to {_shown(details['candidate'][name])}"
        for name in (target, "accuracy")
    )
    if needs_outcomes(resolved.targets[0]):
        reason = f"on {len(labelled):,} held-out labelled rows, {fairness} and {accuracy}"
    else:
        reason = f"on {len(recent):,} held-out recent rows, {fairness}; on {len(labelled):,} labelled ones, {accuracy}"
    return JobResult(JobStatus.ACCEPTED, reason, stored["artifact"], details | {"sha256": stored["sha256"]})


def _shown(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"


def _fit(request: JobRequest, learner: Learner, breached_groups: BreachedGroups) -> tuple[Fit, list[str]]:
    """Returns the candidate, with the reason if tuning could not meet the limit."""
    resolved, rows, kind = request.resolved, learner.training, request.retrain.weights.kind
    if kind == "balanced":
        attributes = {name for name, _ in breached_groups} or {
            name for rule in resolved.targets for name in rule.attributes
        }
        return learner.fit(weights.balanced(rows, sorted(attributes))), []
    if kind == "fixed":
        factors = weights.configured_factors(resolved.model)
        for name, by_group in factors.items():
            groups = rows.groups[name]
            if absent := by_group.keys() - groups.names:
                common = compress(groups.names, np.bincount(groups.index) >= resolved.spec.min_group_size)
                raise JobError(
                    f'{request.key}.weights.fixed.{name}: no training row is in "{min(absent)}"; '
                    + suggest(min(absent), common)
                )
        return learner.fit(weights.fixed(rows, factors)), []
    tuner = Tuner(learner, resolved.spec, resolved.targets, breached_groups, request.retrain.margin)
    best = tuner.tune()
    return best.fit, [
        f"no weights met the limit in {tuner.fits} fits, so the features may hold too little trace of the groups: "
        f"at best, on the validation rows, {describe_miss(verdict, missed)}"
        for verdict in best.verdicts
        if (missed := verdict.past & in_breach(verdict, breached_groups)).any()
    ][:1]
