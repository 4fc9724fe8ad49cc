"""Every metric of the catalogue, computed from rows by Fairlearn, scikit-learn, statsmodels and SciPy alone.

Rows are a DataFrame with these columns, of which the first two are required:

- `group`: the group's name. Leave out rows whose prediction is unusable.
- `prediction`: 1 or 0, a class name, or a regression's number.
- `outcome`: in the same terms, so that 1 means that a positive prediction was right. NaN where unknown.
- `weight` (1 ÷ the sample rate), `score`, `decision` (1 or 0, NaN where unknown) and `stratum`.

Results are {metric: {group: value}}, without the values that are undefined or infinite. Nothing here knows
of `min_group_size` or of the outcome guards.
"""

import warnings
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
from fairlearn import metrics as fairlearn
from scipy import stats
from scipy.special import rel_entr
from sklearn import metrics as sklearn
from statsmodels.stats.contingency_tables import StratifiedTable

MISSING = "(missing)"


@contextmanager
def _quietly():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def _weighted(rows):
    return rows if "weight" in rows else rows.assign(weight=1.0)


def _defined(metrics):
    """Returns {metric: {group: value}}, without the values that are undefined or infinite."""
    finite = {name: values[np.isfinite(values.astype(float))] for name, values in metrics.items()}
    return {name: values.to_dict() for name, values in finite.items()}


def _by_group(rows, function):
    return pd.Series({group: function(part) for group, part in rows.groupby("group")}, dtype=float)


def _mean(rows, values):
    """Returns each group's weighted mean of the values."""
    return _by_group(rows.assign(x=values), lambda part: np.average(part.x, weights=part.weight))


def _scored(rows, metric, among=None):
    """Returns a library's metric of (outcome, prediction), for each group that has some row in `among`."""
    present = rows if among is None else rows[among]
    rows = rows[rows.group.isin(present.group)]
    return _by_group(rows, lambda part: metric(part.outcome, part.prediction, sample_weight=part.weight))


class _Comparer:
    """A comparer sets each group's value against that of the named reference, or else of the best-off group."""

    def __init__(self, reference):
        self.reference = reference

    def sides(self, values, best="max", by=None):
        """Returns the values that can be compared and the reference's. The best-off is picked on `by`, if given."""
        values = values[np.isfinite(values)].drop(MISSING, errors="ignore")
        if len(values) < 2:
            return values, np.nan
        if self.reference is not None:
            return values, values.get(self.reference, np.nan)
        if by is None:
            return values, values.agg(best)
        return values, values[by[values.index].round(12).idxmax()]

    def ratio(self, values, best="max"):
        values, reference = self.sides(values, best)
        return values / reference

    def gap(self, values, best="max", by=None):
        values, reference = self.sides(values, best, by)
        return reference - values if best == "max" else values - reference


def _counts(rows):
    predictions = rows.groupby("group").weight.sum()
    found = {
        "predictions": predictions,
        "logged_predictions": rows.groupby("group").size(),
        "group_share": predictions / predictions.sum(),
    }
    if "outcome" in rows:
        found["outcome_coverage"] = _mean(rows, rows.outcome.notna())
        found["outcomes"] = (rows.weight * rows.outcome.notna()).groupby(rows.group).sum()
    return found


def _confusion(rows, good, compare):
    """Returns the metrics of rows that all have an outcome. `good` is the favorable prediction, 1 or 0."""
    rows = rows.astype({"outcome": int})
    positive, predicted = rows.outcome == 1, rows.prediction == 1
    accuracy = _scored(rows, sklearn.accuracy_score)
    precision = _scored(rows, sklearn.precision_score, predicted)
    rate = {
        name: _scored(rows, partial(getattr(fairlearn, name), pos_label=1), among)
        for name, among in {
            "true_positive_rate": positive,
            "false_negative_rate": positive,
            "false_positive_rate": ~positive,
            "true_negative_rate": ~positive,
        }.items()
    }
    negative_precision = _scored(rows, partial(sklearn.precision_score, pos_label=0), ~predicted)
    errors = _by_group(rows, _false_negatives_per_false_positive)
    # These are the favorable rates among people with a favorable outcome, and among those with an unfavorable one.
    among_good = rate["true_positive_rate" if good else "true_negative_rate"]
    among_bad = rate["false_positive_rate" if good else "false_negative_rate"]
    both = among_good.index.intersection(among_bad.index)
    good_outcomes = _mean(rows, rows.outcome == good)
    favored = _mean(rows, rows.prediction == good)
    del rate["true_negative_rate"]
    return rate | {
        "accuracy": accuracy,
        "precision": precision,
        "base_rate": _mean(rows, positive),
        "false_discovery_rate": 1 - precision,
        "false_omission_rate": 1 - negative_precision,
        "treatment_ratio": errors,
        "equal_opportunity_gap": compare.gap(among_good),
        "equalized_odds_gap": np.maximum(
            compare.gap(among_good[both]).abs(), compare.gap(among_bad[both], by=among_good[both]).abs()
        ),
        "accuracy_gap": compare.gap(accuracy),
        "predictive_parity_gap": compare.gap(precision).abs(),
        "false_positive_rate_ratio": compare.ratio(rate["false_positive_rate"], "min"),
        "treatment_equality_gap": compare.gap(errors if good else 1 / errors, "min"),
        "base_rate_gap": compare.gap(good_outcomes),
        "bias_amplification": compare.gap(favored - good_outcomes, by=favored),
    }


def _false_negatives_per_false_positive(rows):
    matrix = sklearn.confusion_matrix(rows.outcome, rows.prediction, labels=[0, 1], sample_weight=rows.weight)
    return np.divide(matrix[1, 0], matrix[0, 1])


def _stratified(rows, good, reference):
    """Returns the metrics that compare groups within each stratum."""
    rows = rows[rows.group != MISSING].assign(favored=rows.prediction == good)
    groups, strata = sorted(set(rows.group)), sorted(set(rows.stratum))
    index = pd.MultiIndex.from_product([groups, [True, False], strata])
    sums = rows.groupby(["group", "favored", "stratum"]).weight.sum().reindex(index, fill_value=0)
    cells = dict(zip(groups, sums.to_numpy(float).reshape(len(groups), 2, len(strata)), strict=True))

    def pooled(group, other):
        tables = np.stack([cells[group], cells[other]])
        return StratifiedTable(tables[..., tables.sum(axis=(0, 1)) > 0]).riskratio_pooled

    def impact(group):
        if len(groups) < 2 or reference not in (None, *groups):
            return np.nan
        if reference is not None:
            return pooled(group, reference)
        return np.minimum(np.nanmin([pooled(group, other) for other in groups if other != group]), 1)

    everyone = sum(cells.values())
    mixed = (everyone > 0).all(axis=0)
    sizes = everyone.sum(axis=0)[mixed]
    shares = {group: (cell / everyone)[:, mixed] for group, cell in cells.items()}
    return {
        "conditional_disparate_impact": pd.Series({group: impact(group) for group in groups}),
        "conditional_demographic_disparity": pd.Series(
            {group: (share[1] - share[0]) @ sizes / sizes.sum() for group, share in shares.items()}
        ),
    }


def _decisions(rows, good, compare):
    rows = rows[rows.decision.notna()]
    found = {
        "override_rate": _mean(rows, rows.decision != rows.prediction),
        "decision_disparate_impact": compare.ratio(_mean(rows, rows.decision == good)),
    }
    if "outcome" in rows:
        wrong = rows[rows.outcome.notna() & (rows.outcome != rows.prediction)]
        found["error_pass_through_rate"] = _mean(wrong, wrong.decision == wrong.prediction)
    return found


def _scores(rows, good, compare):
    rows = rows[rows.score.notna()]
    found = {"mean_score": _mean(rows, rows.score)}
    if "outcome" in rows:
        known = rows[rows.outcome.notna()]
        found["calibration_error"] = error = _mean(known, known.score - known.outcome)
        found["calibration_gap"] = compare.gap(error if good else -error)
    return found


@_quietly()
def binary_metrics(rows, *, favorable="positive", reference=None, population=None):
    """Returns every metric of a binary model for which the rows have the columns."""
    rows, compare, good = _weighted(rows), _Comparer(reference), int(favorable == "positive")
    selected, favored, unfavored = (
        _scored(rows.assign(outcome=0), partial(fairlearn.selection_rate, pos_label=label))
        for label in (1, good, 1 - good)
    )
    found = _counts(rows) | {
        "selection_rate": selected,
        "favorable_rate": favored,
        "disparate_impact": compare.ratio(favored),
        "unfavorable_rate_ratio": compare.ratio(unfavored, "min"),
        "demographic_parity_gap": compare.gap(favored),
    }
    if population:
        shares = found["group_share"].reindex(list(population), fill_value=0)
        found["representation_ratio"] = shares / pd.Series(population)
    if "outcome" in rows:
        found |= _confusion(rows[rows.outcome.notna()], good, compare)
    if "stratum" in rows:
        found |= _stratified(rows, good, reference)
    if "decision" in rows:
        found |= _decisions(rows, good, compare)
    if "score" in rows:
        found |= _scores(rows, good, compare)
    return _defined(found)


@_quietly()
def multiclass_metrics(rows, *, reference=None):
    """Returns the metrics by class. Those of all classes together are under the empty name."""
    rows = _weighted(rows)
    known = rows[rows.outcome.notna()]
    accuracy = _scored(known, sklearn.accuracy_score)
    found = {"": _defined(_counts(rows) | {"accuracy": accuracy, "accuracy_gap": _Comparer(reference).gap(accuracy)})}
    for name in sorted({*rows.prediction, *known.outcome}):
        outcome = (rows.outcome == name).astype(float).where(rows.outcome.notna())
        against_rest = rows.assign(prediction=(rows.prediction == name).astype(int), outcome=outcome)
        found[name] = binary_metrics(against_rest, reference=reference)
    return found


@_quietly()
def regression_metrics(rows, *, favorable="positive", reference=None):
    """Returns every metric of a regression for which the rows have the columns."""
    rows, compare, sign = _weighted(rows), _Comparer(reference), 1 if favorable == "positive" else -1
    mean = _mean(rows, rows.prediction)
    found = _counts(rows) | {"mean_prediction": mean, "mean_prediction_gap": compare.gap(sign * mean)}
    if "outcome" in rows:
        known = rows[rows.outcome.notna()]
        found["mean_error"] = error = _mean(known, known.prediction - known.outcome)
        found["mean_error_gap"] = compare.gap(sign * error)
        for name in ("mean_absolute_error", "root_mean_squared_error"):
            found[name] = _scored(known, getattr(sklearn, name))
            found[f"{name}_gap"] = compare.gap(found[name], "min")
    return _defined(found)


def proxy_strength(groups, values):
    """Returns Cramér's V of two columns of unweighted rows, with Bergsma's correction."""
    table = pd.crosstab(np.asarray(groups), np.asarray(values)).drop(MISSING, errors="ignore")
    table = table.loc[:, table.sum() > 0].to_numpy()
    n, (r, k) = table.sum(), table.shape
    phi_2 = max(0, stats.chi2_contingency(table, correction=False).statistic / n - (r - 1) * (k - 1) / (n - 1))
    return np.sqrt(phi_2 / min(side - (side - 1) ** 2 / (n - 1) - 1 for side in (r, k)))


def population_shift(now, baseline):
    """Returns the population stability index of two columns. A value absent from one counts there as half a row."""
    counts = pd.concat([pd.Series(side).value_counts() for side in (now, baseline)], axis=1)
    shares = (counts.fillna(0.5) / counts.sum()).to_numpy().T
    return rel_entr(*shares).sum() + rel_entr(*shares[::-1]).sum()


def unseen_group_share(now, baseline):
    """Returns the share of `now` whose value never occurs in the baseline."""
    return 1 - pd.Series(now).isin(set(baseline)).mean()
