"""Every metric. This list drives the gauges, `audit`, rules, backfill, the dashboards and the reference."""

from math import inf

from exporter.core.counts import AggregationKind
from exporter.metrics import confusion, distributions
from exporter.metrics import formulas as f
from exporter.metrics.distributions import DistributionMetric
from exporter.metrics.guards import RowsRead
from exporter.metrics.metric_kinds import Comparison, ComparisonForm, Count, Metric, Statistic
from exporter.metrics.spec import Requirement

_BINARY = (Requirement.BINARY,)
_LABELLED = (Requirement.BINARY, Requirement.OUTCOMES)
_ERRORS = (Requirement.REGRESSION, Requirement.OUTCOMES)
_DECIDED = (Requirement.BINARY, Requirement.DECISION)
_REAL = (-inf, inf)

# fmt: off
_COUNTS = (
    Count(name="predictions", of=lambda view: view.recent.sum(confusion.PREDICTED), reads=RowsRead.COUNT,
          help="Usable predictions in the window; with sample_rate, how many the log stands for."),
    Count(name="logged_predictions", of=lambda view: view.recent.rows(confusion.PREDICTED), reads=RowsRead.COUNT,
          needs=(Requirement.SAMPLE_RATE,),
          help="Usable rows of a sampled log in the window."),
    Count(name="outcomes", of=lambda view: view.matured.sum(confusion.LABELLED), reads=RowsRead.OUTCOME_COUNT,
          needs=(Requirement.OUTCOMES,),
          help="Predictions in the matured window with a known outcome."),
    Statistic(name="outcome_coverage", of=f.outcome_coverage, reads=RowsRead.OUTCOME_COUNT,
              needs=(Requirement.OUTCOMES,), worse="lower",
              help="Share of matured predictions with a known outcome."),
    Statistic(name="group_share", of=f.group_share,
              help="The group's share of predictions."),
)

_RATES = (
    Statistic(name="selection_rate", of=f.selection_rate, needs=_BINARY,
              help="Share predicted positive."),
    Statistic(name="favorable_rate", of=f.favorable_rate, needs=_BINARY, worse="lower", needs_direction=True,
              help="Share given the favorable prediction."),
    Statistic(name="accuracy", of=f.accuracy, reads=RowsRead.OUTCOMES, needs=(Requirement.CLASSES,
              Requirement.OUTCOMES),
              worse="lower",
              help="Share of predictions that match their outcome."),
    Statistic(name="precision", of=f.precision, reads=RowsRead.OUTCOMES_OF_POSITIVE, needs=_LABELLED,
              worse="lower",
              help="Share of positive predictions with a positive outcome."),
    Statistic(name="true_positive_rate", of=f.true_positive_rate, reads=RowsRead.OUTCOMES, needs=_LABELLED,
              worse="lower",
              help="Share of positive outcomes that were predicted positive."),
    Statistic(name="false_positive_rate", of=f.false_positive_rate, reads=RowsRead.OUTCOMES, needs=_LABELLED,
              worse="higher",
              help="Share of negative outcomes that were predicted positive."),
    Statistic(name="base_rate", of=f.base_rate, reads=RowsRead.OUTCOMES, needs=_LABELLED,
              help="Share of outcomes that are positive."),
    Statistic(name="false_negative_rate", of=f.false_negative_rate, reads=RowsRead.OUTCOMES, needs=_LABELLED,
              worse="higher", on_request=True,
              help="Share of positive outcomes that were predicted negative."),
    Statistic(name="false_discovery_rate", of=f.false_discovery_rate, reads=RowsRead.OUTCOMES_OF_POSITIVE,
              needs=_LABELLED, worse="higher", on_request=True,
              help="Share of positive predictions with a negative outcome."),
    Statistic(name="false_omission_rate", of=f.false_omission_rate, reads=RowsRead.OUTCOMES_OF_NEGATIVE,
              needs=_LABELLED, worse="higher", on_request=True,
              help="Share of negative predictions with a positive outcome."),
    Statistic(name="treatment_ratio", of=f.treatment_ratio, reads=RowsRead.OUTCOMES, needs=_LABELLED,
              span=(0, inf), on_request=True,
              help="False negatives ÷ false positives."),
)

_COMPARISONS = (
    Comparison(name="disparate_impact", form=ComparisonForm.RATIO, of=(f.favorable_rate,), needs=_BINARY,
               help="The group's favorable rate ÷ the reference's. 1 is parity."),
    Comparison(name="unfavorable_rate_ratio", form=ComparisonForm.RATIO, of=(f.unfavorable_rate,), less_is_better=True,
               needs=_BINARY, needs_direction=True,
               help="The share given the unfavorable prediction ÷ the reference's. 1 is parity."),
    Comparison(name="demographic_parity_gap", form=ComparisonForm.GAP, of=(f.favorable_rate,), needs=_BINARY,
               help="The reference's favorable rate − the group's."),
    Comparison(name="equal_opportunity_gap", form=ComparisonForm.GAP, of=(f.favorable_rate_of_favorable_label,),
               reads=RowsRead.OUTCOMES, needs=_LABELLED,
               help="The reference's favorable rate − the group's, among people whose outcome "
                    "was favorable."),
    Comparison(name="equalized_odds_gap", form=ComparisonForm.DISTANCE,
               of=(f.favorable_rate_of_favorable_label, f.favorable_rate_of_unfavorable_label), reads=RowsRead.OUTCOMES,
               best_by=f.favorable_rate_of_favorable_label, needs=_LABELLED,
               help="The larger absolute gap to the reference in favorable rates: among favorable or among "
                    "unfavorable outcomes."),
    Comparison(name="accuracy_gap", form=ComparisonForm.GAP, of=(f.accuracy,), reads=RowsRead.OUTCOMES,
               needs=(Requirement.CLASSES, Requirement.OUTCOMES),
               help="The reference's accuracy − the group's."),
    Comparison(name="predictive_parity_gap", form=ComparisonForm.DISTANCE, of=(f.precision,),
               reads=RowsRead.OUTCOMES_OF_POSITIVE, needs=_LABELLED,
               help="The absolute difference in precision from the reference's, by default the highest."),
    Comparison(name="false_positive_rate_ratio", form=ComparisonForm.RATIO, of=(f.false_positive_rate,),
               less_is_better=True, reads=RowsRead.OUTCOMES, needs=_LABELLED, on_request=True,
               help="The group's false positive rate ÷ the reference's, by default the lowest."),
    Comparison(name="treatment_equality_gap", form=ComparisonForm.GAP, of=(f.harm_ratio,), less_is_better=True,
               reads=RowsRead.OUTCOMES, needs=_LABELLED, span=_REAL, on_request=True, needs_direction=True,
               help="Errors against the person per error in their favor: the group's − the reference's."),
    Comparison(name="conditional_disparate_impact", form=ComparisonForm.RATIO, of=(f.standardised_favorable_rate,),
               pairs=f.stratified_favorable_rate, aggregation=AggregationKind.STRATA, needs=(Requirement.BINARY,
               Requirement.CONTROL),
               help="Disparate impact within the strata of control, pooled as Mantel and Haenszel do."),
    Statistic(name="conditional_demographic_disparity", of=f.conditional_demographic_disparity,
              aggregation=AggregationKind.STRATA,
              applies=lambda view: view.real & (view.recent.rows(confusion.ANY) > 0),
              needs=(Requirement.BINARY, Requirement.CONTROL), worse="higher", span=(-1, 1), interval=True,
              help="The group's share of unfavorable predictions − its share of favorable ones, "
                   "averaged over strata."),
)

_SCORES = (
    Statistic(name="mean_score", of=f.mean_score, needs=(Requirement.SCORE,), span=_REAL,
              help="The mean score."),
    Statistic(name="calibration_error", of=f.calibration_error, reads=RowsRead.OUTCOMES,
              needs=(Requirement.SCORE, Requirement.OUTCOMES), span=(-1, 1),
              help="The mean score − the share of positive outcomes, for scores from 0 to 1."),
    Comparison(name="calibration_gap", form=ComparisonForm.GAP, of=(f.favoring_calibration,), reads=RowsRead.OUTCOMES,
               needs=(Requirement.SCORE, Requirement.OUTCOMES), span=(-2, 2),
               help="How much less the scores flatter this group than the reference, given their outcomes."),
)

_REGRESSION = (
    Statistic(name="mean_prediction", of=f.mean_score, needs=(Requirement.REGRESSION,), span=_REAL, interval=True,
              help="The mean prediction."),
    Statistic(name="mean_error", of=f.mean_error, reads=RowsRead.OUTCOMES, needs=_ERRORS, span=_REAL,
              interval=True,
              help="The mean of prediction − outcome."),
    Statistic(name="mean_absolute_error", of=f.mean_absolute_error, reads=RowsRead.OUTCOMES, needs=_ERRORS,
              worse="higher", span=(0, inf), interval=True,
              help="The mean distance between prediction and outcome."),
    Statistic(name="root_mean_squared_error", of=f.root_mean_squared_error, reads=RowsRead.OUTCOMES,
              needs=_ERRORS, worse="higher", span=(0, inf), interval=True,
              help="The root of the mean squared distance between prediction and outcome."),
    Comparison(name="mean_prediction_gap", form=ComparisonForm.GAP, of=(f.favoring_prediction,),
               needs=(Requirement.REGRESSION,), span=_REAL,
               help="How much less favorable the group's mean prediction is than the reference's."),
    Comparison(name="mean_error_gap", form=ComparisonForm.GAP, of=(f.favoring_error,), reads=RowsRead.OUTCOMES,
               needs=_ERRORS, span=_REAL,
               help="How much less favorable the group's mean error is than the reference's."),
    Comparison(name="mean_absolute_error_gap", form=ComparisonForm.GAP, of=(f.mean_absolute_error,),
               less_is_better=True, reads=RowsRead.OUTCOMES, needs=_ERRORS, span=_REAL,
               help="The group's mean absolute error − the reference's."),
    Comparison(name="root_mean_squared_error_gap", form=ComparisonForm.GAP, of=(f.root_mean_squared_error,),
               less_is_better=True, reads=RowsRead.OUTCOMES, needs=_ERRORS, span=_REAL,
               help="The group's root mean squared error − the reference's."),
)

_SOURCES_OF_BIAS = (
    Comparison(name="base_rate_gap", form=ComparisonForm.GAP, of=(f.favorable_base_rate,), reads=RowsRead.OUTCOMES,
               needs=_LABELLED,
               help="The reference's share of favorable outcomes − the group's."),
    Comparison(name="bias_amplification", form=ComparisonForm.GAP, of=(f.prediction_bias,),
               best_by=f.favorable_rate_of_labelled, reads=RowsRead.OUTCOMES, needs=_LABELLED, span=(-2, 2),
               help="The gap in favorable predictions − the gap in favorable outcomes, among "
                    "people with an outcome."),
    Statistic(name="representation_ratio", of=f.representation_ratio, applies=f.in_population,
              needs=(Requirement.POPULATION,), worse="lower", span=(0, inf), interval=True,
              help="The group's share of predictions ÷ its share of the population."),
    DistributionMetric(name="proxy_strength", of=distributions.proxy_strength, needs=(Requirement.FEATURES,),
              worse="higher",
                 about=lambda scope: bool(scope.attribute and scope.feature),
                 help="How well a feature tells the groups apart: bias-corrected Cramér's V, from 0 to 1."),
    DistributionMetric(name="population_shift", of=distributions.population_shift, needs=(Requirement.BASELINE,),
              worse="higher",
                 about=lambda scope: not (scope.attribute and scope.feature), span=(0, inf),
                 help="The population stability index of an attribute or feature against the baseline."),
    DistributionMetric(name="unseen_group_share", of=distributions.unseen_group_share, needs=(Requirement.BASELINE,),
                 worse="higher", about=lambda scope: not scope.feature,
                 help="Share of predictions in groups never seen in the baseline."),
    Statistic(name="override_rate", of=f.override_rate, aggregation=AggregationKind.DECISIONS, needs=_DECIDED,
              help="Share of final decisions that differ from the prediction."),
    Statistic(name="error_pass_through_rate", of=f.error_pass_through_rate, aggregation=AggregationKind.DECISIONS,
              reads=RowsRead.OUTCOMES, needs=(*_DECIDED, Requirement.OUTCOMES), worse="higher",
              help="Share of the model's wrong predictions that the final decision left standing."),
    Comparison(name="decision_disparate_impact", form=ComparisonForm.RATIO, of=(f.favorable_decision_rate,),
               aggregation=AggregationKind.DECISIONS, needs=_DECIDED,
               help="The group's share of favorable final decisions ÷ the reference's."),
)
# fmt: on

SECTIONS: dict[str, tuple[Metric, ...]] = {
    "Counts": _COUNTS,
    "Rates": _RATES,
    "Comparisons": _COMPARISONS,
    "Scores": _SCORES,
    "Regression": _REGRESSION,
    "Sources of bias": _SOURCES_OF_BIAS,
}
CATALOGUE: dict[str, Metric] = {metric.name: metric for section in SECTIONS.values() for metric in section}
