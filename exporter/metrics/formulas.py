"""Each group's own rates and means, from which the catalogue's comparisons are made."""

from dataclasses import replace

import numpy as np

from exporter.core.counts import AggregationKind, Bools, Floats, Measure
from exporter.metrics import confusion
from exporter.metrics.attribute_counts import CountsView
from exporter.metrics.confusion import LABELLED, PREDICTED, PREDICTED_NEGATIVE, PREDICTED_POSITIVE
from exporter.metrics.intervals import Mean, Rate, StratifiedRatio, TransformedEstimate, WeightSums, weighted_rate
from exporter.metrics.spec import Requirement


def outcome_coverage(view: CountsView) -> Rate:
    return view.matured.rate(LABELLED, PREDICTED)


def group_share(view: CountsView) -> Rate:
    own, everyone = view.recent.side(PREDICTED), view.recent.pooled().side(PREDICTED)
    others = WeightSums(everyone.weight - own.weight, everyone.squares - own.squares, everyone.heaviest)
    rows = view.recent.rows(PREDICTED).sum(axis=-1, keepdims=True)
    return weighted_rate(own, others, np.broadcast_to(rows, own.weight.shape))


def selection_rate(view: CountsView) -> Rate:
    return view.recent.rate(PREDICTED_POSITIVE, PREDICTED)


def favorable_rate(view: CountsView) -> Rate:
    return view.recent.rate(view.favorable, PREDICTED)


def overall_favorable_rate(view: CountsView) -> Rate:
    return view.recent.pooled().rate(view.favorable, PREDICTED)


def unfavorable_rate(view: CountsView) -> Rate:
    return view.recent.rate(view.unfavorable, PREDICTED)


def accuracy(view: CountsView) -> Rate:
    return view.labelled.rate(confusion.CORRECT, LABELLED)


def precision(view: CountsView) -> Rate:
    return view.labelled.rate(confusion.WAS_POSITIVE, LABELLED & PREDICTED_POSITIVE)


def true_positive_rate(view: CountsView) -> Rate:
    return view.labelled.rate(PREDICTED_POSITIVE, LABELLED & confusion.WAS_POSITIVE)


def false_positive_rate(view: CountsView) -> Rate:
    return view.labelled.rate(PREDICTED_POSITIVE, LABELLED & confusion.WAS_NEGATIVE)


def false_negative_rate(view: CountsView) -> Rate:
    return view.labelled.rate(PREDICTED_NEGATIVE, LABELLED & confusion.WAS_POSITIVE)


def false_discovery_rate(view: CountsView) -> Rate:
    return view.labelled.rate(confusion.WAS_NEGATIVE, LABELLED & PREDICTED_POSITIVE)


def false_omission_rate(view: CountsView) -> Rate:
    return view.labelled.rate(confusion.WAS_POSITIVE, LABELLED & PREDICTED_NEGATIVE)


def base_rate(view: CountsView) -> Rate:
    return view.labelled.rate(confusion.WAS_POSITIVE, LABELLED)


def favorable_base_rate(view: CountsView) -> Rate:
    return view.labelled.rate(view.favorable_label, LABELLED)


def favorable_rate_of_favorable_label(view: CountsView) -> Rate:
    return view.labelled.rate(view.favorable, LABELLED & view.favorable_label)


def favorable_rate_of_unfavorable_label(view: CountsView) -> Rate:
    return view.labelled.rate(view.favorable, LABELLED & view.unfavorable_label)


def favorable_rate_of_labelled(view: CountsView) -> Rate:
    return view.labelled.rate(view.favorable, LABELLED)


def _odds(share: Rate) -> TransformedEstimate:
    return TransformedEstimate(share, lambda share: share / (1 - share), lambda odds: odds / (1 + odds))


def treatment_ratio(view: CountsView) -> TransformedEstimate:
    """False negatives per false positive."""
    return _odds(view.labelled.rate(PREDICTED_NEGATIVE, confusion.WRONG))


def harm_ratio(view: CountsView) -> TransformedEstimate:
    """Errors against the person per error in their favor."""
    return _odds(view.labelled.rate(view.unfavorable, confusion.WRONG))


def prediction_bias(view: CountsView) -> Mean:
    """The share of favorable predictions − that of favorable outcomes, among the same people.

    A small sample tends to miss errors, so the variance has one heavy error of each kind added, after Bonett and Price.
    """
    counts = view.labelled
    lucky, unlucky = (counts.side(confusion.WRONG & side) for side in (view.favorable, view.unfavorable))
    mean = counts.mean(lucky.weight - unlucky.weight, lucky.weight + unlucky.weight, LABELLED)
    squares = counts.sum(confusion.CORRECT, Measure.WEIGHT_2) * mean.value**2
    for errors, gain in ((lucky, 1), (unlucky, -1)):
        squares += (errors.squares + errors.heaviest**2) * (gain - mean.value) ** 2
    return replace(mean, variance=squares / mean.weight**2)


def _favoring(view: CountsView, mean: Mean) -> Mean:
    """A mean of predictions or scores, signed so that more is better for the person."""
    return mean if view.spec.positive_is_favorable else replace(mean, value=-mean.value)


def mean_score(view: CountsView) -> Mean:
    """Also a regression's mean prediction."""
    total, squares = (view.recent.sum(PREDICTED, measure) for measure in (Measure.SCORE, Measure.SCORE_2))
    counted = Measure.SCORED if Requirement.SCORE in view.spec.provides else Measure.WEIGHT
    return view.recent.mean(total, squares, PREDICTED, counted)


def favoring_prediction(view: CountsView) -> Mean:
    return _favoring(view, mean_score(view))


def calibration_error(view: CountsView) -> Mean:
    """The mean of score − outcome. It is undefined for scores that cannot be probabilities."""
    counts, positive = view.labelled, LABELLED & confusion.WAS_POSITIVE
    score, squares = counts.sum(LABELLED, Measure.SCORE), counts.sum(LABELLED, Measure.SCORE_2)
    positives = counts.sum(positive, Measure.SCORED)
    # Within [0, 1] no score is smaller than its square.
    error = np.where(squares <= score * (1 + 1e-6), score - positives, np.nan)
    return counts.mean(error, squares - 2 * counts.sum(positive, Measure.SCORE) + positives, LABELLED, Measure.SCORED)


def favoring_calibration(view: CountsView) -> Mean:
    return _favoring(view, calibration_error(view))


def _error(view: CountsView, total: Measure, squares: Measure) -> Mean:
    return view.labelled.mean(view.labelled.sum(LABELLED, total), view.labelled.sum(LABELLED, squares), LABELLED)


def mean_error(view: CountsView) -> Mean:
    return _error(view, Measure.ERROR, Measure.ERROR_2)


def favoring_error(view: CountsView) -> Mean:
    return _favoring(view, mean_error(view))


def mean_absolute_error(view: CountsView) -> Mean:
    return _error(view, Measure.ERROR_ABS, Measure.ERROR_2)


def root_mean_squared_error(view: CountsView) -> TransformedEstimate:
    return TransformedEstimate(
        _error(view, Measure.ERROR_2, Measure.ERROR_4),
        lambda square: np.sqrt(np.maximum(square, 0)),
        np.square,
    )


def override_rate(view: CountsView) -> Rate:
    return view.confusion(AggregationKind.DECISIONS).rate(confusion.OVERRIDDEN, confusion.DECIDED)


def error_pass_through_rate(view: CountsView) -> Rate:
    return view.stand_in(view.confusion(AggregationKind.DECISIONS, matured=True)).rate(
        ~confusion.OVERRIDDEN, confusion.DECIDED & confusion.WRONG
    )


def favorable_decision_rate(view: CountsView) -> Rate:
    return view.confusion(AggregationKind.DECISIONS).rate(view.granted, confusion.DECIDED)


def _population(view: CountsView) -> Floats:
    return view.by_group(
        lambda attribute_counts: [
            attribute_counts.attribute.population.get(group, 0.0) for group in attribute_counts.groups
        ]
    )


def in_population(view: CountsView) -> Bools:
    return _population(view) > 0


def representation_ratio(view: CountsView) -> TransformedEstimate:
    population = _population(view)
    return TransformedEstimate(group_share(view), lambda share: share / population, lambda ratio: ratio * population)


def stratified_favorable_rate(view: CountsView) -> StratifiedRatio:
    strata = view.confusion(AggregationKind.STRATA)
    by_stratum = strata.by_level()
    return StratifiedRatio(
        by_stratum.sum(view.favorable), by_stratum.sum(PREDICTED), strata.rate(view.favorable, PREDICTED)
    )


def standardised_favorable_rate(view: CountsView) -> Rate:
    ratio = stratified_favorable_rate(view)
    return replace(ratio.overall, value=ratio.level)


def conditional_demographic_disparity(view: CountsView) -> Mean:
    """Over the strata that hold both predictions, and the people whose group is known."""
    strata = view.confusion(AggregationKind.STRATA).by_level()
    known = view.real
    size = (strata.sum(PREDICTED) * known).sum(axis=-1, keepdims=True)
    shares, variances = [], []
    for side in (view.unfavorable, view.favorable):
        members = strata.sum(side) * known
        total = members.sum(axis=-1, keepdims=True)
        effective = total**2 / (strata.sum(side, Measure.WEIGHT_2) * known).sum(axis=-1, keepdims=True)
        smoothed = (members / total * effective + 1) / (effective + 2)  # Agresti and Caffo's, for thin strata
        shares.append(members / total)
        variances.append(smoothed * (1 - smoothed) / effective)
        size = size * (total > 0)
    weights = size / size.sum(axis=0)
    value = np.where(known & (size.sum(axis=0) > 0), np.nansum(weights * (shares[0] - shares[1]), axis=0), np.nan)
    rows = (strata.rows(PREDICTED) * (size > 0)).sum(axis=0)
    return Mean(value, np.nansum(weights**2 * sum(variances), axis=0), np.full_like(value, np.inf), rows, rows)
