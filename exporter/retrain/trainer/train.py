"""Takes one job through the built-in trainer, from fetching its rows to publishing an accepted model."""

import numpy as np

from exporter.core.counts import Floats
from exporter.core.errors import suggest
from exporter.gate.decision import GateDecision, decide, failed_groups
from exporter.gate.performance import BreachedGroups, describe_miss, in_breach, left_alone, needs_outcomes, verdicts_on
from exporter.retrain import weights
from exporter.retrain.log_counts import count_log
from exporter.retrain.request import JobError, JobRequest, JobResult
from exporter.retrain.trainer import artifacts
from exporter.retrain.trainer.data_split import DataSplit, as_sample, fetch_split, nameable_groups
from exporter.retrain.trainer.learner import Fit, Learner, make_estimator, predict
from exporter.retrain.trainer.weight_search import Tuner
from exporter.source.training_rows import TrainingRows
from exporter.state.jobs import JobStatus


def train(request: JobRequest) -> JobResult:
    """Fits a candidate and puts it to the gate. If it is accepted, writes its file and its model card."""
    retrain, resolved = request.retrain, request.resolved
    estimator_key = f"{request.key}.estimator"
    estimator = make_estimator(estimator_key, retrain.estimator, request.config.folder)
    artifacts.prepare_output(request)
    split = fetch_split(request, count_log(request))

    live_verdicts = verdicts_on(as_sample(split.validation), "live", resolved.spec, resolved.targets)
    categorical = [name for name, options in retrain.features.items() if options.categorical]
    learner = Learner(estimator_key, estimator, split.training, split.validation, categorical)
    fit, tuning_problem = _fit_candidate(request, learner, failed_groups(live_verdicts, request.breached_groups))
    content, model = artifacts.serialize(estimator_key, learner.model(fit))

    decision = decide(
        as_sample(split.recent_holdout, predict(model, split.recent_holdout)),
        as_sample(split.holdout, predict(model, split.holdout)),
        resolved.spec,
        resolved.rules,
        target=resolved.targets[0].metric,
        max_accuracy_loss=retrain.max_accuracy_loss,
        breached_groups=request.breached_groups,
    )
    details = {"live": decision.live.summary(), "candidate": decision.candidate.summary()}
    problems = [failure.reason for failure in decision.failures]
    if tuning_problem:
        problems.append(tuning_problem)
    if problems:
        return JobResult(JobStatus.REJECTED, "; ".join(problems), None, details)

    card = artifacts.model_card(request, content, split, fit, decision)
    artifacts.publish(request, content, card)
    reason = _describe_acceptance(request, split, decision)
    return JobResult(JobStatus.ACCEPTED, reason, card["artifact"], details | {"sha256": card["sha256"]})


def _fit_candidate(request: JobRequest, learner: Learner, breached_groups: BreachedGroups) -> tuple[Fit, str | None]:
    """Returns the fit under the configured kind of weights, with the reason if tuning could not meet the limit."""
    resolved, kind = request.resolved, request.retrain.weights.kind
    if kind == "balanced":
        return learner.fit(_balanced_weights(request, learner.training, breached_groups)), None
    if kind == "fixed":
        return learner.fit(_fixed_weights(request, learner.training)), None
    tuner = Tuner(learner, resolved.spec, resolved.targets, breached_groups, request.retrain.margin)
    best = tuner.tune()
    for verdict in best.verdicts:
        missed = verdict.past & in_breach(verdict, breached_groups)
        if missed.any():
            return best.fit, (
                f"no weights met the limit in {tuner.fits} fits, so the features may hold too little trace of the "
                f"groups: at best, on the validation rows, {describe_miss(verdict, missed)}"
            )
    return best.fit, None


def _balanced_weights(request: JobRequest, rows: TrainingRows, breached_groups: BreachedGroups) -> Floats:
    """Returns the weights that balance the attributes in breach, except for their accepted disparities."""
    targets = request.resolved.targets
    breached = {attribute for attribute, _ in breached_groups}
    attributes = sorted(breached or {attribute for rule in targets for attribute in rule.attributes})
    accepted = np.zeros(len(rows), dtype=bool)
    for name in attributes:
        groups = rows.groups[name]
        accepted |= left_alone(targets, name, groups.names, breached_groups)[groups.index]
    return weights.balanced(rows, attributes, left_out=accepted)


def _fixed_weights(request: JobRequest, rows: TrainingRows) -> Floats:
    """Returns the weights that `weights.fixed` gives, or raises a JobError if it names a group with no rows."""
    factors = weights.configured_factors(request.resolved.model)
    for name, by_group in factors.items():
        groups = rows.groups[name]
        if absent := by_group.keys() - groups.names:
            nameable = nameable_groups(rows, name, request.resolved.spec.min_group_size)
            raise JobError(
                f'{request.key}.weights.fixed.{name}: no training row is in "{min(absent)}"; '
                + suggest(min(absent), nameable)
            )
    return weights.fixed(rows, factors)


def _describe_acceptance(request: JobRequest, split: DataSplit, decision: GateDecision) -> str:
    """Returns an accepted job's reason: how the target and the accuracy change, and on how many rows."""
    target = request.resolved.targets[0]
    live, candidate = decision.live.summary(), decision.candidate.summary()
    fairness = f"{target.metric} from {_shown(live[target.metric])} to {_shown(candidate[target.metric])}"
    accuracy = f"accuracy from {_shown(live['accuracy'])} to {_shown(candidate['accuracy'])}"
    if needs_outcomes(target):
        changes = f"on {as_sample(split.holdout).describe('held-out labelled')}, {fairness} and {accuracy}"
    else:
        recent = as_sample(split.recent_holdout).describe("held-out recent")
        changes = f"on {recent}, {fairness}; on {len(split.holdout):,} labelled ones, {accuracy}"
    accepted = [
        f"{verdict.rule.metric} {verdict.value[index]:.3f} for {verdict.table.scope.attribute} = "
        + verdict.table.groups[index]
        for verdict, index in decision.candidate.accepted_disparities()
    ]
    if not accepted:
        return changes
    others = f" (and {len(accepted) - 1} more)" if len(accepted) > 1 else ""
    return f"{changes}; an accepted disparity remains: {accepted[0]}{others}"


def _shown(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
