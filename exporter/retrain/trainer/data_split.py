"""Fetches a job's rows and splits them, or says why they cannot be learnt from."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from exporter.config.retrain import MIN_ROWS
from exporter.core.counts import UNKNOWN, Bools, Ints
from exporter.gate.change_point import MIN_PERIOD_ROWS, last_change
from exporter.gate.paired_counts import Sample
from exporter.gate.performance import in_breach, is_gated, needs_outcomes, verdicts_on
from exporter.metrics.measure import measure
from exporter.metrics.results import EXPLANATIONS, Reason
from exporter.metrics.spec import Window
from exporter.retrain.log_counts import LogCounts, count_log_between, known_class
from exporter.retrain.request import JobError, JobRequest
from exporter.retrain.trainer.learner import MAX_CATEGORIES
from exporter.source.training_rows import RowRequest, TrainingRows, logged_rows, separate_rows

MIN_OF_A_CLASS = 10  # in each part
_SELECTIVE = (Reason.OUTCOMES_NOT_OBSERVED, Reason.SELECTIVE_OUTCOMES, Reason.OUTCOMES_FOLLOW_PREDICTIONS)


@dataclass(frozen=True)
class DataSplit:
    """These are a job's rows. The two holdouts may share rows with each other, but share none with the rest."""

    training: TrainingRows
    validation: (
        TrainingRows  # for the weights and the threshold: recent rows, or labelled ones if the target needs that
    )
    holdout: TrainingRows  # labelled, for accuracy and the rules on outcomes
    recent_holdout: TrainingRows  # labelled or not, for the rules on predictions alone
    available: int  # labelled rows in the log, before any sampling


def as_sample(rows: TrainingRows, candidate: Ints | None = None) -> Sample:
    """Returns the rows as the gate takes them. Without a candidate's predictions, the live model's stand in."""
    return Sample(
        groups={name: (groups.names, groups.index) for name, groups in rows.groups.items()},
        live=rows.prediction,
        candidate=rows.prediction if candidate is None else candidate,
        label=rows.label,
        weight=rows.weight,
    )


def fetch(request: JobRequest, found: LogCounts) -> DataSplit:
    """Returns the job's rows in their parts, or raises a JobError that says why they will not do."""
    retrain, resolved = request.retrain, request.resolved
    targeted = [name for rule in resolved.targets for name in rule.attributes]
    if withheld := [name for name in (*targeted, *retrain.weights.fixed) if name not in found.attributes]:
        raise JobError(f'"{withheld[0]}" has more than max_groups values; merge them with bins or map')
    total, _ = found.predictions()
    if total < MIN_ROWS:
        raise JobError(
            f"too few rows: {total} matured predictions have an outcome from {' to '.join(found.period.values())}, "
            f"and {MIN_ROWS} are needed; wait for more, or lengthen {request.key}.history"
        )
    _refuse_selective(request, found)
    matured = RowRequest(found.span, "labelled", min(1, retrain.max_rows / total))
    start, newest = _request_newest(request, found, matured.share)
    rows = logged_rows(found.reader, retrain, found.attributes, [matured, *newest])
    # Rows of one date or batch may be stored sorted by anything, so ties fall at random.
    rows = rows.take(np.lexsort((np.random.default_rng(0).random(len(rows)), rows.time)))
    labelled = rows.label != UNKNOWN
    early, held_out = _split(labelled, 0 if retrain.data else int(labelled.sum()) * 3 // 5)
    recent = ~early & (rows.time >= _recent_since(request, rows.take(rows.time >= start)))
    covered = rows
    if resolved.spec.representative:
        covered = _covering(rows, found, max(targeted, key=lambda name: len(rows.groups[name].names)))
    current = ~early & (rows.time >= _labelled_since(request, covered))
    training, validation, holdout = (
        covered.take(labelled & part) for part in (early, current & ~held_out, current & held_out)
    )
    if retrain.data:
        used = list(dict.fromkeys([*targeted, *retrain.weights.fixed]))
        training = separate_rows(found.reader, retrain, used)
    for name, part in (("training", training), ("validation", validation), ("holdout", holdout)):
        if (rarer := np.bincount(part.label, minlength=2).min()) < MIN_OF_A_CLASS:
            problem = f"only {rarer} of one class" if rarer else "only one class"
            raise JobError(f"the {len(part):,} {name} rows hold {problem}; {MIN_OF_A_CLASS} of each are needed")
    for name in retrain.features:
        _check_feature(request, name, training, holdout)
    if not needs_outcomes(resolved.targets[0]):
        validation = rows.take(recent & ~held_out)
    return DataSplit(training, validation, holdout, rows.take(recent & held_out), total)


def _request_newest(request: JobRequest, found: LogCounts, labelled_share: float) -> tuple[int, list[RowRequest]]:
    """Returns the start of the longest window, and requests for its rows that have no matured outcome.

    Where too few of the window's rows would be fetched, all of `history` takes its place.
    """
    model, (first, matured) = request.resolved.model, found.span
    stop = int(request.job.created) + 1 - model.predictions.complete_after
    for start in (max(first, stop - model.longest.seconds), first):
        older, newer = (start, matured), (max(start, matured), stop)
        (labelled, unlabelled), immature = (
            count_log_between(found.reader, span).predictions() if span[0] < span[1] else (0, 0)
            for span in (older, newer)
        )
        if labelled * labelled_share + unlabelled + sum(immature) >= MIN_ROWS:
            break
    share = min(1, request.retrain.max_rows / max(1, unlabelled + sum(immature)))
    requests = [RowRequest(older, "unlabelled", share)] if unlabelled else []
    return start, [*requests, RowRequest(newer, "all", share)] if any(immature) else requests


def _split(labelled: Bools, training_rows: int) -> tuple[Bools, Bools]:
    """Returns which rows come before the end of training, and a random half of the later ones to hold out.

    The halves are random, and not one after the other, because a new breach lies wholly in the newest rows, and
    both tuning and the gate must see it.
    """
    early = labelled.cumsum() - labelled < training_rows
    held_out, rng = np.zeros_like(labelled), np.random.default_rng(1)
    for kind in (labelled, ~labelled):
        held_out[rng.permutation(np.flatnonzero(kind & ~early))[::2]] = True
    return early, held_out


def _recent_since(request: JobRequest, rows: TrainingRows) -> float:
    """Returns the time from which these rows, which are in order of time, show the live model as it is now."""
    resolved = request.resolved
    ruled = {name for rule in resolved.rules if is_gated(rule) and not needs_outcomes(rule) for name in rule.attributes}
    since = max(float(rows.time[0]), last_change(as_sample(rows), rows.time, sorted(ruled & rows.groups.keys())))
    if request.breaches and not needs_outcomes(resolved.targets[0]):
        # The monitor counts every row, and so may confirm a breach whose start is too faint to find in these.
        verdicts = verdicts_on(as_sample(rows.take(rows.time >= since)), "live", resolved.spec, resolved.targets)
        if not any((verdict.past & in_breach(verdict, request.breached_groups)).any() for verdict in verdicts):
            confirmed_from = min(episode.evidence_from for episode in request.breaches)
            return max(since, min(confirmed_from, float(rows.time[-MIN_PERIOD_ROWS:][0])))
    return since


def _labelled_since(request: JobRequest, rows: TrainingRows) -> float:
    """Returns the time from which the labelled rows show the live model as it is now, for a target on outcomes.

    Each label's rows are searched apart, since that is how such a target reads them.
    """
    if not needs_outcomes(request.resolved.targets[0]):
        return -np.inf
    attributes = sorted({name for rule in request.resolved.targets for name in rule.attributes})
    return max(
        last_change(as_sample(part), part.time, attributes) for part in (rows.take(rows.label == y) for y in (0, 1))
    )


def _check_feature(request: JobRequest, name: str, training: TrainingRows, holdout: TrainingRows) -> None:
    values, about = training.features[name], f'{request.key}.features: "{name}"'
    if pd.isna(values).all():
        raise JobError(f"{about} has no value in any training row; remove it")
    if values.dtype != holdout.features[name].dtype:
        raise JobError(f"{about} is text in one of data and the log, and numbers in the other; cast it in a query")
    if values.dtype == object and request.retrain.features[name].categorical is None:
        numerals = pd.to_numeric(distinct := pd.Series(values).dropna().drop_duplicates(), errors="coerce").count()
        if numerals > max(MAX_CATEGORIES, 0.9 * len(distinct)):
            raise JobError(
                f"{about} holds numbers as text, which may be amounts or codes; "
                f"write {{{name}: {{categorical: false}}}} for amounts, or true for codes"
            )


def _refuse_selective(request: JobRequest, found: LogCounts) -> None:
    for table in measure(found.counts, request.resolved.spec, [Window("history", (0, 1), (0, 1))], only={"accuracy"}):
        for reason in _SELECTIVE:
            if (table.results["accuracy"].why == reason).any():
                raise JobError(
                    f"the outcomes are selective ({reason.label}). {EXPLANATIONS[reason]} A model would learn the "
                    "live one's choices from them, and the gate could not tell. Give the favorable prediction to a "
                    "small random share of the refused, record their outcomes, and set outcomes.representative"
                )


def _covering(rows: TrainingRows, found: LogCounts, attribute: str) -> TrainingRows:
    """With each row standing also for those of its group and prediction that have no outcome."""
    everyone, labelled = Counter[tuple[str, str | int]](), Counter[tuple[str, str | int]]()
    for cell, number, _ in found.cells(attribute):
        everyone[cell.group, cell.prediction] += int(number)
        labelled[cell.group, cell.prediction] += int(number) * (known_class(cell.outcome) is not None)
    groups = rows.groups[attribute]
    factors = np.array([[(everyone[g, p] or 1) / (labelled[g, p] or 1) for p in (0, 1)] for g in groups.names])
    return replace(rows, weight=rows.weight * factors[groups.index, rows.prediction])
