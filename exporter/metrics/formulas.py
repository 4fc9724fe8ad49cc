"""The formulas of each group's own rates and means. The catalogue publishes them, and compares them between groups.

A formula takes a `CountsView`, and returns an estimate by [span, group] that knows its own confidence bounds. Where it
divides by zero the result is NaN, which is later withheld with a reason.

P(a | b) is the share of a group's rows with b that also have a. TP, FP, TN and FN are the true and false positives and
negatives. In a sampled log, every count and mean weights each row by w = 1 ÷ its sample rate.
"""

from dataclasses import replace

import numpy as np

from exporter.core.counts import AggregationKind, Bools, Floats, Measure
from exporter.metrics import confusion
from exporter.metrics.attribute_counts import CountsView
from exporter.metrics.confusion import LABELLED, PREDICTED, PREDICTED_NEGATIVE, PREDICTED_POSITIVE
from exporter.metrics.intervals import Mean, Rate, StratifiedRatio, TransformedEstimate, WeightSums, weighted_rate
from exporter.metrics.spec import Requirement


def outcome_coverage(view: CountsView) -> Rate:
    """Returns P(the outcome is known), among the matured predictions."""
    return view.matured.rate(LABELLED, among=PREDICTED)


def group_share(view: CountsView) -> Rate:
    """Returns the group's predictions ÷ everyone's predictions."""
    own = view.recent.weight_sums(PREDICTED)
    everyone = view.recent.pooled().weight_sums(PREDICTED)
    others = WeightSums(everyone.weight - own.weight, everyone.squares - own.squares, everyone.heaviest)
    rows = view.recent.rows(PREDICTED).sum(axis=-1, keepdims=True)
    return weighted_rate(own, others, np.broadcast_to(rows, own.weight.shape))


def selection_rate(view: CountsView) -> Rate:
    """Returns P(positive prediction)."""
    return view.recent.rate(PREDICTED_POSITIVE, among=PREDICTED)


def favorable_rate(view: CountsView) -> Rate:
    """Returns P(favorable prediction)."""
    return view.recent.rate(view.favorable, among=PREDICTED)


def overall_favorable_rate(view: CountsView) -> Rate:
    """Returns P(favorable prediction) for everyone as one group."""
    return view.recent.pooled().rate(view.favorable, among=PREDICTED)


def unfavorable_rate(view: CountsView) -> Rate:
    """Returns P(unfavorable prediction)."""
    return view.recent.rate(view.unfavorable, among=PREDICTED)


def accuracy(view: CountsView) -> Rate:
    """Returns P(prediction = outcome), which for a binary model is (TP + TN) ÷ (TP + FP + TN + FN)."""
    return view.labelled.rate(confusion.CORRECT, among=LABELLED)


def precision(view: CountsView) -> Rate:
    """Returns P(positive outcome | positive prediction) = TP ÷ (TP + FP)."""
    return view.labelled.rate(confusion.WAS_POSITIVE, among=LABELLED & PREDICTED_POSITIVE)


def true_positive_rate(view: CountsView) -> Rate:
    """Returns P(positive prediction | positive outcome) = TP ÷ (TP + FN)."""
    return view.labelled.rate(PREDICTED_POSITIVE, among=LABELLED & confusion.WAS_POSITIVE)


def false_positive_rate(view: CountsView) -> Rate:
    """Returns P(positive prediction | negative outcome) = FP ÷ (FP + TN)."""
    return view.labelled.rate(PREDICTED_POSITIVE, among=LABELLED & confusion.WAS_NEGATIVE)


def false_negative_rate(view: CountsView) -> Rate:
    """Returns P(negative prediction | positive outcome) = FN ÷ (TP + FN)."""
    return view.labelled.rate(PREDICTED_NEGATIVE, among=LABELLED & confusion.WAS_POSITIVE)


def false_discovery_rate(view: CountsView) -> Rate:
    """Returns P(negative outcome | positive prediction) = FP ÷ (TP + FP)."""
    return view.labelled.rate(confusion.WAS_NEGATIVE, among=LABELLED & PREDICTED_POSITIVE)


def false_omission_rate(view: CountsView) -> Rate:
    """Returns P(positive outcome | negative prediction) = FN ÷ (TN + FN)."""
    return view.labelled.rate(confusion.WAS_POSITIVE, among=LABELLED & PREDICTED_NEGATIVE)


def base_rate(view: CountsView) -> Rate:
    """Returns P(positive outcome) = (TP + FN) ÷ (TP + FP + TN + FN)."""
    return view.labelled.rate(confusion.WAS_POSITIVE, among=LABELLED)


def favorable_base_rate(view: CountsView) -> Rate:
    """Returns P(favorable outcome)."""
    return view.labelled.rate(view.favorable_label, among=LABELLED)


def favorable_rate_of_favorable_label(view: CountsView) -> Rate:
    """Returns P(favorable prediction | favorable outcome), the rate that equal opportunity compares."""
    return view.labelled.rate(view.favorable, among=LABELLED & view.favorable_label)


def favorable_rate_of_unfavorable_label(view: CountsView) -> Rate:
    """Returns P(favorable prediction | unfavorable outcome), the other rate that equalized odds compares."""
    return view.labelled.rate(view.favorable, among=LABELLED & view.unfavorable_label)


def favorable_rate_of_labelled(view: CountsView) -> Rate:
    """Returns P(favorable prediction | the outcome is known)."""
    return view.labelled.rate(view.favorable, among=LABELLED)


def treatment_ratio(view: CountsView) -> TransformedEstimate:
    """Returns FN ÷ FP, as the odds that a wrong prediction is a negative one."""
    return _odds(view.labelled.rate(PREDICTED_NEGATIVE, among=confusion.WRONG))


def harm_ratio(view: CountsView) -> TransformedEstimate:
    """Returns the wrong unfavorable predictions ÷ the wrong favorable ones."""
    return _odds(view.labelled.rate(view.unfavorable, among=confusion.WRONG))


def _odds(rate: Rate) -> TransformedEstimate:
    """Returns p ÷ (1 − p) for a rate p."""
    return TransformedEstimate(rate, function=lambda p: p / (1 - p), inverse=lambda odds: odds / (1 + odds))


def prediction_bias(view: CountsView) -> Mean:
    """Returns P(favorable prediction) − P(favorable outcome), among the people whose outcome is known.

    That is the mean m of an x that is 1 for an error in the person's favor, −1 for one against them, and otherwise 0.
    Its variance is Σ w² (x − m)² ÷ (Σ w)². A small sample tends to miss errors, so the numerator has one heavy error of
    each kind added, after Bonett and Price.
    """
    counts = view.labelled
    in_favor = counts.weight_sums(confusion.WRONG & view.favorable)
    against = counts.weight_sums(confusion.WRONG & view.unfavorable)
    mean = counts.mean(in_favor.weight - against.weight, in_favor.weight + against.weight, among=LABELLED)
    squares = counts.sum(confusion.CORRECT, Measure.WEIGHT_2) * mean.value**2
    for errors, x in ((in_favor, 1), (against, -1)):
        squares += (errors.squares + errors.heaviest**2) * (x - mean.value) ** 2
    return replace(mean, variance=squares / mean.weight**2)


def mean_score(view: CountsView) -> Mean:
    """Returns Σ w s ÷ Σ w over the rows that have a score s. For a regression, s is the prediction."""
    total = view.recent.sum(PREDICTED, Measure.SCORE)
    squares = view.recent.sum(PREDICTED, Measure.SCORE_2)
    counted = Measure.SCORED if Requirement.SCORE in view.spec.provides else Measure.WEIGHT
    return view.recent.mean(total, squares, among=PREDICTED, counted=counted)


def calibration_error(view: CountsView) -> Mean:
    """Returns the mean of score − outcome. It is undefined for scores that cannot be probabilities."""
    counts, positive = view.labelled, LABELLED & confusion.WAS_POSITIVE
    scores = counts.sum(LABELLED, Measure.SCORE)
    squared_scores = counts.sum(LABELLED, Measure.SCORE_2)
    positives = counts.sum(positive, Measure.SCORED)
    # Within [0, 1] no score is smaller than its square.
    may_be_probabilities = squared_scores <= scores * (1 + 1e-6)
    errors = np.where(may_be_probabilities, scores - positives, np.nan)
    # For an outcome y of 0 or 1, (s − y)² = s² − 2 s y + y.
    squared_errors = squared_scores - 2 * counts.sum(positive, Measure.SCORE) + positives
    return counts.mean(errors, squared_errors, among=LABELLED, counted=Measure.SCORED)


def mean_error(view: CountsView) -> Mean:
    """Returns the mean of prediction − outcome."""
    return _labelled_mean(view, total=Measure.ERROR, squares=Measure.ERROR_2)


def mean_absolute_error(view: CountsView) -> Mean:
    """Returns the mean of |prediction − outcome|."""
    return _labelled_mean(view, total=Measure.ERROR_ABS, squares=Measure.ERROR_2)


def root_mean_squared_error(view: CountsView) -> TransformedEstimate:
    """Returns the square root of the mean of (prediction − outcome)²."""
    mean_square = _labelled_mean(view, total=Measure.ERROR_2, squares=Measure.ERROR_4)
    return TransformedEstimate(mean_square, function=lambda square: np.sqrt(np.maximum(square, 0)), inverse=np.square)


def _labelled_mean(view: CountsView, total: Measure, squares: Measure) -> Mean:
    """Returns a mean over the rows with an outcome, from the measures that sum a quantity and its square."""
    counts = view.labelled
    return counts.mean(counts.sum(LABELLED, total), counts.sum(LABELLED, squares), among=LABELLED)


def favoring_prediction(view: CountsView) -> Mean:
    """Returns the mean prediction, negated if lower predictions are favorable."""
    return _favoring(view, mean_score(view))


def favoring_calibration(view: CountsView) -> Mean:
    """Returns the mean of score − outcome, negated if lower scores are favorable."""
    return _favoring(view, calibration_error(view))


def favoring_error(view: CountsView) -> Mean:
    """Returns the mean of prediction − outcome, negated if lower predictions are favorable."""
    return _favoring(view, mean_error(view))


def _favoring(view: CountsView, mean: Mean) -> Mean:
    """Returns the mean, signed so that more is better for the person."""
    return mean if view.spec.positive_is_favorable else replace(mean, value=-mean.value)


def override_rate(view: CountsView) -> Rate:
    """Returns P(decision ≠ prediction), among the rows that have a final decision."""
    return view.confusion(AggregationKind.DECISIONS).rate(confusion.OVERRIDDEN, among=confusion.DECIDED)


def error_pass_through_rate(view: CountsView) -> Rate:
    """Returns P(decision = prediction | prediction ≠ outcome), among the rows that have a final decision."""
    decisions = view.reweight_if_representative(view.confusion(AggregationKind.DECISIONS, matured=True))
    return decisions.rate(~confusion.OVERRIDDEN, among=confusion.DECIDED & confusion.WRONG)


def favorable_decision_rate(view: CountsView) -> Rate:
    """Returns P(favorable decision), among the rows that have a final decision."""
    return view.confusion(AggregationKind.DECISIONS).rate(view.favorable_decision, among=confusion.DECIDED)


def representation_ratio(view: CountsView) -> TransformedEstimate:
    """Returns the group's share of predictions ÷ its share of the population."""
    population = _population_shares(view)
    return TransformedEstimate(
        group_share(view), function=lambda share: share / population, inverse=lambda ratio: ratio * population
    )


def in_population(view: CountsView) -> Bools:
    """Returns which groups the config gives a share of the population."""
    return _population_shares(view) > 0


def _population_shares(view: CountsView) -> Floats:
    return view.by_group(lambda counts: [counts.attribute.population.get(group, 0.0) for group in counts.groups])


def stratified_favorable_rate(view: CountsView) -> StratifiedRatio:
    """Returns the Mantel-Haenszel ratio of P(favorable prediction | stratum), for every pair of groups."""
    counts = view.confusion(AggregationKind.STRATA)
    by_stratum = counts.by_level()
    return StratifiedRatio(
        hits=by_stratum.sum(view.favorable),
        totals=by_stratum.sum(PREDICTED),
        overall=counts.rate(view.favorable, among=PREDICTED),
    )


def standardised_favorable_rate(view: CountsView) -> Rate:
    """Returns Σ N P(favorable prediction | stratum) ÷ Σ N over the group's strata, where N counts everyone in one."""
    ratio = stratified_favorable_rate(view)
    return replace(ratio.overall, value=ratio.own_value)


def conditional_demographic_disparity(view: CountsView) -> Mean:
    """Returns Σ N (u − f) ÷ Σ N over the strata that hold both predictions, among the people whose group is known.

    N counts everyone in a stratum, and u and f are the group's shares of its unfavorable and its favorable predictions.
    The variance is Σ N² (var u + var f) ÷ (Σ N)², and the interval is normal.
    """
    strata = view.confusion(AggregationKind.STRATA).by_level()
    known = view.is_real_group

    def among_known(mask: Bools, measure: Measure = Measure.WEIGHT) -> Floats:
        """Returns the sum over all known groups, by [stratum, span, 1]."""
        total: Floats = (strata.sum(mask, measure) * known).sum(axis=-1, keepdims=True)
        return total

    def share_of(prediction: Bools) -> tuple[Floats, Floats, Bools]:
        """Returns each group's share of a prediction in each stratum, its variance, and where the prediction occurs."""
        members = strata.sum(prediction) * known
        total = members.sum(axis=-1, keepdims=True)
        share = members / total
        size = total**2 / among_known(prediction, Measure.WEIGHT_2)
        smoothed = (share * size + 1) / (size + 2)  # Agresti and Caffo's, for thin strata
        return share, smoothed * (1 - smoothed) / size, total > 0

    unfavorable, unfavorable_variance, has_unfavorable = share_of(view.unfavorable)
    favorable, favorable_variance, has_favorable = share_of(view.favorable)
    people = among_known(PREDICTED) * (has_unfavorable & has_favorable)
    weights = people / people.sum(axis=0)
    defined = known & (people.sum(axis=0) > 0)
    value = np.where(defined, np.nansum(weights * (unfavorable - favorable), axis=0), np.nan)
    variance = np.nansum(weights**2 * (unfavorable_variance + favorable_variance), axis=0)
    rows = (strata.rows(PREDICTED) * (people > 0)).sum(axis=0)
    return Mean(value, variance, size=np.full_like(value, np.inf), rows=rows, weight=rows)
