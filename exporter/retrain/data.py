"""Fetches a job's rows and splits them by time, or says why they cannot be learnt from."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from exporter.config.retrain import MIN_ROWS
from exporter.fairness.measure import measure
from exporter.fairness.reading import EXPLANATIONS, Reason
from exporter.retrain.judging import WINDOW
from exporter.retrain.learner import MAX_CATEGORIES
from exporter.retrain.order import JobError, Order
from exporter.retrain.survey import Survey, known
from exporter.source.training import Examples, logged_examples, separate_examples

MIN_OF_A_CLASS = 10  # in each part
_SELECTIVE = (Reason.OUTCOMES_NOT_OBSERVED, Reason.SELECTIVE_OUTCOMES, Reason.OUTCOMES_FOLLOW_PREDICTIONS)


@dataclass(frozen=True)
class Parts:
    training: Examples
    validation: Examples
    holdout: Examples
    seen: Examples  # the logged rows before the holdout
    available: int  # labelled rows in the log, before any sampling


def fetch(order: Order, found: Survey) -> Parts:
    retrain, wired = order.retrain, order.wired
    targeted = [name for rule in wired.targets for name in rule.attributes]
    if withheld := [name for name in (*targeted, *retrain.weights.fixed) if name not in found.attributes]:
        raise JobError(f'"{withheld[0]}" has more than max_groups values; merge them with bins or map')
    total = int(sum(rows for cell, rows, _ in found.cells("") if known(cell.outcome) is not None))
    if total < MIN_ROWS:
        raise JobError(
            f"too few rows: {total} matured predictions have an outcome from {' to '.join(found.period.values())}, "
            f"and {MIN_ROWS} are needed; wait for more, or lengthen {order.key}.history"
        )
    _refuse_selective(order, found)
    rows = logged_examples(found.reader, retrain, found.attributes, found.span, total)
    if wired.spec.representative:
        rows = _covering(rows, found, max(targeted, key=lambda name: len(rows.groups[name].names)))
    # Rows of one date or batch may be stored sorted by anything, so ties fall at random.
    by_time = np.lexsort((np.random.default_rng(0).random(len(rows)), rows.time))
    cuts = (0, len(rows) // 2) if retrain.data else (len(rows) * 3 // 5, len(rows) * 4 // 5)
    training, validation, holdout = map(rows.take, np.split(by_time, cuts))
    if retrain.data:
        used = list(dict.fromkeys([*targeted, *retrain.weights.fixed]))
        training = separate_examples(found.reader, retrain, used)
    for name, part in (("training", training), ("validation", validation), ("holdout", holdout)):
        if (rarer := np.bincount(part.label, minlength=2).min()) < MIN_OF_A_CLASS:
            problem = f"only {rarer} of one class" if rarer else "only one class"
            raise JobError(f"the {len(part):,} {name} rows hold {problem}; {MIN_OF_A_CLASS} of each are needed")
    for name in retrain.features:
        _check_feature(order, name, training, holdout)
    return Parts(training, validation, holdout, rows.take(by_time[: cuts[1]]), total)


def _check_feature(order: Order, name: str, training: Examples, holdout: Examples) -> None:
    values, about = training.features[name], f'{order.key}.features: "{name}"'
    if pd.isna(values).all():
        raise JobError(f"{about} has no value in any training row; remove it")
    if values.dtype != holdout.features[name].dtype:
        raise JobError(f"{about} is text in one of data and the log, and numbers in the other; cast it in a query")
    if values.dtype == object and order.retrain.features[name].categorical is None:
        numerals = pd.to_numeric(distinct := pd.Series(values).dropna().drop_duplicates(), errors="coerce").count()
        if numerals > max(MAX_CATEGORIES, 0.9 * len(distinct)):
            raise JobError(
                f"{about} holds numbers as text, which may be amounts or codes; "
                f"write {{{name}: {{categorical: false}}}} for amounts, or true for codes"
            )


def _refuse_selective(order: Order, found: Survey) -> None:
    for table in measure(found.counts, order.wired.spec, [WINDOW], only={"accuracy"}):
        for reason in _SELECTIVE:
            if (table.readings["accuracy"].why == reason).any():
                raise JobError(
                    f"the outcomes are selective ({reason.label}). {EXPLANATIONS[reason]} A model would learn the "
                    "live one's choices from them, and the gate could not tell. Give the favorable prediction to a "
                    "small random share of the refused, record their outcomes, and set outcomes.representative"
                )


def _covering(rows: Examples, found: Survey, attribute: str) -> Examples:
    """With each row standing also for those of its group and prediction that have no outcome."""
    everyone, labelled = Counter[tuple[str, str | int]](), Counter[tuple[str, str | int]]()
    for cell, number, _ in found.cells(attribute):
        everyone[cell.group, cell.prediction] += int(number)
        labelled[cell.group, cell.prediction] += int(number) * (known(cell.outcome) is not None)
    groups = rows.groups[attribute]
    factors = np.array([[(everyone[g, p] or 1) / (labelled[g, p] or 1) for p in (0, 1)] for g in groups.names])
    return replace(rows, weight=rows.weight * factors[groups.index, rows.prediction])
