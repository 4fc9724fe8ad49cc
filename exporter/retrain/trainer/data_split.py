"""Fetches a job's rows and splits them for training, tuning and the gate, or says why they will not do."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from exporter.config.retrain import MIN_ROWS
from exporter.core.counts import UNKNOWN, Bools, Counts, Ints
from exporter.gate.change_point import MIN_PERIOD_ROWS, last_change
from exporter.gate.paired_counts import Sample, people_by_group
from exporter.gate.performance import in_breach, is_gated, needs_outcomes, verdicts_on
from exporter.metrics.measure import measure
from exporter.metrics.results import EXPLANATIONS, Reason
from exporter.metrics.spec import Window
from exporter.retrain.log_counts import LogCounts, count_log_between, known_class
from exporter.retrain.request import JobError, JobRequest
from exporter.retrain.trainer.learner import MAX_CATEGORIES
from exporter.source.reader import Reader
from exporter.source.training_rows import RowRequest, TrainingRows, logged_rows, training_set_rows

MIN_OF_A_CLASS = 10  # rows of each label, in each part
_SELECTIVE = (Reason.OUTCOMES_NOT_OBSERVED, Reason.SELECTIVE_OUTCOMES, Reason.OUTCOMES_FOLLOW_PREDICTIONS)


@dataclass(frozen=True)
class DataSplit:
    """A data split holds a job's rows, in the parts that train, tune and judge the candidate.

    The two holdouts may share rows with each other, but share none with the rest. They share no person with the
    validation rows.
    """

    training: TrainingRows
    # These choose the weights and the threshold. They are the newest rows, or the newest labelled ones if the rule to
    # be mended needs outcomes.
    validation: TrainingRows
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
        person=rows.person,
    )


def nameable_groups(rows: TrainingRows, attribute: str, min_group_size: int) -> list[str]:
    """Returns those of an attribute's groups that have enough people among these rows to be named."""
    groups = rows.groups[attribute]
    people = people_by_group(groups.index, rows.person, len(groups.names))
    return list(compress(groups.names, people >= min_group_size))


def fetch_split(request: JobRequest, log_counts: LogCounts) -> DataSplit:
    """Returns the job's rows in their parts, or raises a JobError that says why they will not do.

    The oldest three fifths of the labelled rows are for training, unless `data` names a separate training set. Of the
    later rows, those since the live model last changed its behaviour are halved into validation rows and holdouts.
    """
    retrain, resolved = request.retrain, request.resolved
    targeted = [name for rule in resolved.targets for name in rule.attributes]
    needed = list(dict.fromkeys([*targeted, *retrain.weights.fixed]))
    if withheld := [name for name in needed if name not in log_counts.attributes]:
        raise JobError(f'"{withheld[0]}" has more than max_groups values; merge them with bins or map')
    available, _ = log_counts.predictions()
    if available < MIN_ROWS:
        period = " to ".join(log_counts.period.values())
        raise JobError(
            f"too few rows: {available} matured predictions have an outcome from {period}, "
            f"and {MIN_ROWS} are needed; wait for more, or lengthen {request.key}.history"
        )
    _refuse_selective(request, log_counts)

    matured = RowRequest(log_counts.span, "labelled", min(1, retrain.max_rows / available), log_counts.counts)
    window_start, newest = _request_newest(request, log_counts, matured.share)
    rows = logged_rows(log_counts.reader, retrain, log_counts.attributes, [matured, *newest])
    # Rows of one date or batch may be stored sorted by anything, so ties fall at random.
    tie_breaker = np.random.default_rng(0).random(len(rows))
    rows = rows.take(np.lexsort((tie_breaker, rows.time)))

    labelled = rows.label != UNKNOWN
    early, held_out = _split(labelled, rows.person, training_rows=0 if retrain.data else int(labelled.sum()) * 3 // 5)
    recent = ~early & (rows.time >= _recent_since(request, rows.take(rows.time >= window_start)))
    weighted = rows
    if resolved.spec.representative:
        finest = max(targeted, key=lambda name: len(rows.groups[name].names))
        weighted = _weighted_for_missing_outcomes(rows, log_counts, finest)
    newest_labelled = labelled & ~early & (rows.time >= _labelled_since(request, weighted))
    training = (
        training_set_rows(log_counts.reader, retrain, needed) if retrain.data else weighted.take(labelled & early)
    )
    validation = weighted.take(newest_labelled & ~held_out)
    holdout = weighted.take(newest_labelled & held_out)

    for name, part in (("training", training), ("validation", validation), ("holdout", holdout)):
        _check_classes(name, part)
    for name in retrain.features:
        _check_feature(request, name, training, holdout)
    if not needs_outcomes(resolved.targets[0]):
        validation = rows.take(recent & ~held_out)
    recent_holdout = rows.take(recent & held_out)
    if not (validation and recent_holdout):
        raise JobError("the recent rows are of too few people to both tune and judge a candidate; wait for more")
    return DataSplit(training, validation, holdout, recent_holdout, available)


def _refuse_selective(request: JobRequest, log_counts: LogCounts) -> None:
    """Raises a JobError if which predictions have an outcome depends on what the live model predicted."""
    history = Window("history", (0, 1), (0, 1))
    for table in measure(log_counts.counts, request.resolved.spec, [history], only={"accuracy"}):
        for reason in _SELECTIVE:
            if (table.results["accuracy"].why == reason).any():
                raise JobError(
                    f"the outcomes are selective ({reason.label}). {EXPLANATIONS[reason]} A model would learn the "
                    "live one's choices from them, and the gate could not tell. Give the favorable prediction to a "
                    "small random share of the refused, record their outcomes, and set outcomes.representative"
                )


def _request_newest(request: JobRequest, log_counts: LogCounts, labelled_share: float) -> tuple[int, list[RowRequest]]:
    """Returns the start of the longest window, and requests for its rows that have no matured outcome.

    Where too few of the window's rows would be fetched, all of `history` takes its place.
    """
    model = request.resolved.model
    history_start, matured_stop = log_counts.span
    stop = int(request.job.created) + 1 - model.predictions.complete_after
    window_start = max(history_start, stop - model.longest_window.seconds)
    for start in (window_start, history_start):
        matured_log = _count_span(log_counts.reader, start, matured_stop)
        immature_log = _count_span(log_counts.reader, max(start, matured_stop), stop)
        labelled, unlabelled = matured_log.predictions()
        immature = sum(immature_log.predictions())
        if labelled * labelled_share + unlabelled + immature >= MIN_ROWS:
            break
    share = min(1, request.retrain.max_rows / max(1, unlabelled + immature))
    requests = []
    if unlabelled:
        requests.append(RowRequest(matured_log.span, "unlabelled", share, matured_log.counts))
    if immature:
        requests.append(RowRequest(immature_log.span, "all", share, immature_log.counts))
    return start, requests


def _count_span(reader: Reader, start: int, stop: int) -> LogCounts:
    """Returns the counts of the predictions in a span that may be empty."""
    span = start, stop
    return count_log_between(reader, span) if start < stop else LogCounts(reader, span, Counts(0))


def _split(labelled: Bools, person: Ints | None, training_rows: int) -> tuple[Bools, Bools]:
    """Returns which rows come before the end of training, and the later ones of a random half of the people.

    The halves are random, and not one after the other, because a new breach lies wholly in the newest rows, and
    both tuning and the gate must see it.
    """
    labelled_before = labelled.cumsum() - labelled
    early = labelled_before < training_rows
    if person is None:
        person = np.arange(len(labelled))
    with_label = np.unique(person[labelled & ~early])
    without_label = np.setdiff1d(person[~early], with_label)
    rng = np.random.default_rng(1)
    held_out = np.concatenate([rng.permutation(stratum)[::2] for stratum in (with_label, without_label)])
    return early, np.isin(person, held_out) & ~early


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
            latest_start = float(rows.time[-MIN_PERIOD_ROWS:][0])  # which still leaves enough rows
            return max(since, min(confirmed_from, latest_start))
    return since


def _labelled_since(request: JobRequest, rows: TrainingRows) -> float:
    """Returns the time from which the labelled rows show the live model as it is now, for a target on outcomes.

    Each label's rows are searched apart, since that is how such a target reads them.
    """
    if not needs_outcomes(request.resolved.targets[0]):
        return -np.inf
    attributes = sorted({name for rule in request.resolved.targets for name in rule.attributes})
    by_label = (rows.take(rows.label == label) for label in (0, 1))
    return max(last_change(as_sample(part), part.time, attributes) for part in by_label)


def _weighted_for_missing_outcomes(rows: TrainingRows, log_counts: LogCounts, attribute: str) -> TrainingRows:
    """Returns the rows weighted so that each also stands for those of its group and prediction that have no outcome.

    This is inverse probability weighting: the factor is all such predictions ÷ those with an outcome.
    """
    everyone: Counter[tuple[str, str | int]] = Counter()
    labelled: Counter[tuple[str, str | int]] = Counter()
    for cell, number, _ in log_counts.cells(attribute):
        everyone[cell.group, cell.prediction] += int(number)
        if known_class(cell.outcome) is not None:
            labelled[cell.group, cell.prediction] += int(number)
    groups = rows.groups[attribute]
    factors = np.array([[(everyone[g, p] or 1) / (labelled[g, p] or 1) for p in (0, 1)] for g in groups.names])
    return replace(rows, weight=rows.weight * factors[groups.index, rows.prediction])


def _check_classes(name: str, part: TrainingRows) -> None:
    """Raises a JobError if a part of the data holds too few rows of either label."""
    rarer = np.bincount(part.label, minlength=2).min()
    if rarer < MIN_OF_A_CLASS:
        problem = f"only {rarer} of one class" if rarer else "only one class"
        raise JobError(f"the {len(part):,} {name} rows hold {problem}; {MIN_OF_A_CLASS} of each are needed")


def _check_feature(request: JobRequest, name: str, training: TrainingRows, holdout: TrainingRows) -> None:
    """Raises a JobError if a feature is empty, differs in type between the parts, or holds numbers as text."""
    values = training.features[name]
    about = f'{request.key}.features: "{name}"'
    if pd.isna(values).all():
        raise JobError(f"{about} has no value in any training row; remove it")
    if values.dtype != holdout.features[name].dtype:
        raise JobError(f"{about} is text in one of data and the log, and numbers in the other; cast it in a query")
    if values.dtype == object and request.retrain.features[name].categorical is None:
        distinct = pd.Series(values).dropna().drop_duplicates()
        numerals = pd.to_numeric(distinct, errors="coerce").count()
        if numerals > max(MAX_CATEGORIES, 0.9 * len(distinct)):
            raise JobError(
                f"{about} holds numbers as text, which may be amounts or codes; "
                f"write {{{name}: {{categorical: false}}}} for amounts, or true for codes"
            )
