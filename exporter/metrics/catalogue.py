"""The catalogue of every metric. It drives the gauges, `audit`, rules, backfill, the dashboards and the reference.

To add a metric:

1. Write each group's own rate or mean in formulas.py, unless it is there already:

       def true_negative_rate(view: CountsView) -> Rate:
           return view.labelled.rate(PREDICTED_NEGATIVE, among=LABELLED & confusion.WAS_NEGATIVE)

2. Add an entry to the section below in which the reference should list it:

       Statistic(
           name="true_negative_rate",
           help="Share of negative outcomes that were predicted negative.",
           of=formulas.true_negative_rate,
           reads=RowsRead.OUTCOMES,
           needs=(Requirement.BINARY, Requirement.OUTCOMES),
           worse="lower",
           on_request=True,
       ),

3. Compute it independently in tests/oracle.py. A test fails for any metric that is not checked there.
4. Run `python -m docs.generate_metrics` and `make grafana`, to bring the reference and the dashboards up to date.

An entry is one of four kinds. metric_kinds.py and distributions.py explain their fields.

- A `Count` is a number of predictions in each group.
- A `Statistic` is each group's own rate or mean.
- A `Comparison` is the ratio or gap between each group's statistic and that of a reference group.
- A `DistributionMetric` is one number for a whole attribute or feature.

Each statistic and comparison that has a `worse` direction also gets a `Worsening`, for rules with `max_worsening`.
"""

from math import inf

from exporter.core.counts import AggregationKind
from exporter.metrics import confusion, distributions, formulas
from exporter.metrics.data_quality_guards import RowsRead
from exporter.metrics.distributions import DistributionMetric
from exporter.metrics.metric_kinds import Comparison, ComparisonForm, Count, Metric, Statistic
from exporter.metrics.spec import Requirement
from exporter.metrics.worsening import Worsening

_COUNTS = (
    Count(
        name="predictions",
        help="Usable predictions in the window; with sample_rate, how many the log stands for.",
        of=lambda view: view.recent.sum(confusion.PREDICTED),
        reads=RowsRead.COUNT,
    ),
    Count(
        name="people",
        help="Distinct people in the group. They are counted every features_every, and estimated in between.",
        of=lambda view: view.recent.people(view.recent.rows(confusion.ANY)),
        reads=RowsRead.COUNT,
        needs=(Requirement.PERSON,),
    ),
    Count(
        name="logged_predictions",
        help="Usable rows of a sampled log in the window.",
        of=lambda view: view.recent.rows(confusion.PREDICTED),
        reads=RowsRead.COUNT,
        needs=(Requirement.SAMPLE_RATE,),
    ),
    Count(
        name="outcomes",
        help="Predictions in the matured window with a known outcome.",
        of=lambda view: view.matured.sum(confusion.LABELLED),
        reads=RowsRead.OUTCOME_COUNT,
        needs=(Requirement.OUTCOMES,),
    ),
    Statistic(
        name="outcome_coverage",
        help="Share of matured predictions with a known outcome.",
        of=formulas.outcome_coverage,
        reads=RowsRead.OUTCOME_COUNT,
        needs=(Requirement.OUTCOMES,),
        worse="lower",
    ),
    Statistic(
        name="group_share",
        help="The group's share of predictions.",
        of=formulas.group_share,
    ),
)

_RATES = (
    Statistic(
        name="selection_rate",
        help="Share predicted positive.",
        of=formulas.selection_rate,
        needs=(Requirement.BINARY,),
    ),
    Statistic(
        name="favorable_rate",
        help="Share given the favorable prediction.",
        of=formulas.favorable_rate,
        needs=(Requirement.BINARY,),
        needs_direction=True,
        worse="lower",
    ),
    Statistic(
        name="accuracy",
        help="Share of predictions that match their outcome.",
        of=formulas.accuracy,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.CLASSES, Requirement.OUTCOMES),
        worse="lower",
    ),
    Statistic(
        name="precision",
        help="Share of positive predictions with a positive outcome.",
        of=formulas.precision,
        reads=RowsRead.OUTCOMES_OF_POSITIVE,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
        worse="lower",
    ),
    Statistic(
        name="true_positive_rate",
        help="Share of positive outcomes that were predicted positive.",
        of=formulas.true_positive_rate,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
        worse="lower",
    ),
    Statistic(
        name="false_positive_rate",
        help="Share of negative outcomes that were predicted positive.",
        of=formulas.false_positive_rate,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
        worse="higher",
    ),
    Statistic(
        name="base_rate",
        help="Share of outcomes that are positive.",
        of=formulas.base_rate,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
    ),
    Statistic(
        name="false_negative_rate",
        help="Share of positive outcomes that were predicted negative.",
        of=formulas.false_negative_rate,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
        worse="higher",
        on_request=True,
    ),
    Statistic(
        name="false_discovery_rate",
        help="Share of positive predictions with a negative outcome.",
        of=formulas.false_discovery_rate,
        reads=RowsRead.OUTCOMES_OF_POSITIVE,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
        worse="higher",
        on_request=True,
    ),
    Statistic(
        name="false_omission_rate",
        help="Share of negative predictions with a positive outcome.",
        of=formulas.false_omission_rate,
        reads=RowsRead.OUTCOMES_OF_NEGATIVE,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
        worse="higher",
        on_request=True,
    ),
    Statistic(
        name="treatment_ratio",
        help="False negatives ÷ false positives.",
        of=formulas.treatment_ratio,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
        value_range=(0, inf),
        on_request=True,
    ),
)

_COMPARISONS = (
    Comparison(
        name="disparate_impact",
        help="The group's favorable rate ÷ the reference's. 1 is parity.",
        form=ComparisonForm.RATIO,
        of=(formulas.favorable_rate,),
        needs=(Requirement.BINARY,),
    ),
    Comparison(
        name="unfavorable_rate_ratio",
        help="The share given the unfavorable prediction ÷ the reference's. 1 is parity.",
        form=ComparisonForm.RATIO,
        of=(formulas.unfavorable_rate,),
        less_is_better=True,
        needs=(Requirement.BINARY,),
        needs_direction=True,
    ),
    Comparison(
        name="demographic_parity_gap",
        help="The reference's favorable rate − the group's.",
        form=ComparisonForm.GAP,
        of=(formulas.favorable_rate,),
        needs=(Requirement.BINARY,),
    ),
    Comparison(
        name="equal_opportunity_gap",
        help="The reference's favorable rate − the group's, among people whose outcome was favorable.",
        form=ComparisonForm.GAP,
        of=(formulas.favorable_rate_of_favorable_label,),
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
    ),
    Comparison(
        name="equalized_odds_gap",
        help=(
            "The larger absolute gap to the reference in favorable rates: "
            "among favorable or among unfavorable outcomes."
        ),
        form=ComparisonForm.DISTANCE,
        of=(formulas.favorable_rate_of_favorable_label, formulas.favorable_rate_of_unfavorable_label),
        best_by=formulas.favorable_rate_of_favorable_label,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
    ),
    Comparison(
        name="accuracy_gap",
        help="The reference's accuracy − the group's.",
        form=ComparisonForm.GAP,
        of=(formulas.accuracy,),
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.CLASSES, Requirement.OUTCOMES),
    ),
    Comparison(
        name="predictive_parity_gap",
        help="The absolute difference in precision from the reference's, by default the highest.",
        form=ComparisonForm.DISTANCE,
        of=(formulas.precision,),
        reads=RowsRead.OUTCOMES_OF_POSITIVE,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
    ),
    Comparison(
        name="false_positive_rate_ratio",
        help="The group's false positive rate ÷ the reference's, by default the lowest.",
        form=ComparisonForm.RATIO,
        of=(formulas.false_positive_rate,),
        less_is_better=True,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
        on_request=True,
    ),
    Comparison(
        name="treatment_equality_gap",
        help="Errors against the person per error in their favor: the group's − the reference's.",
        form=ComparisonForm.GAP,
        of=(formulas.harm_ratio,),
        less_is_better=True,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
        needs_direction=True,
        value_range=(-inf, inf),
        on_request=True,
    ),
    Comparison(
        name="conditional_disparate_impact",
        help="Disparate impact within the strata of control, pooled as Mantel and Haenszel do.",
        form=ComparisonForm.RATIO,
        of=(formulas.standardised_favorable_rate,),
        pairs=formulas.stratified_favorable_rate,
        aggregation=AggregationKind.STRATA,
        needs=(Requirement.BINARY, Requirement.CONTROL),
    ),
    Statistic(
        name="conditional_demographic_disparity",
        help="The group's share of unfavorable predictions − its share of favorable ones, averaged over strata.",
        of=formulas.conditional_demographic_disparity,
        applies=lambda view: view.is_real_group & (view.recent.rows(confusion.ANY) > 0),
        aggregation=AggregationKind.STRATA,
        needs=(Requirement.BINARY, Requirement.CONTROL),
        worse="higher",
        value_range=(-1, 1),
        interval=True,
    ),
)

_SCORES = (
    Statistic(
        name="mean_score",
        help="The mean score.",
        of=formulas.mean_score,
        needs=(Requirement.SCORE,),
        value_range=(-inf, inf),
    ),
    Statistic(
        name="calibration_error",
        help="The mean score − the share of positive outcomes, for scores from 0 to 1.",
        of=formulas.calibration_error,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.SCORE, Requirement.OUTCOMES),
        value_range=(-1, 1),
    ),
    Comparison(
        name="calibration_gap",
        help="How much less the scores flatter this group than the reference, given their outcomes.",
        form=ComparisonForm.GAP,
        of=(formulas.favoring_calibration,),
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.SCORE, Requirement.OUTCOMES),
        value_range=(-2, 2),
    ),
)

_REGRESSION = (
    Statistic(
        name="mean_prediction",
        help="The mean prediction.",
        of=formulas.mean_score,
        needs=(Requirement.REGRESSION,),
        value_range=(-inf, inf),
        interval=True,
    ),
    Statistic(
        name="mean_error",
        help="The mean of prediction − outcome.",
        of=formulas.mean_error,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.REGRESSION, Requirement.OUTCOMES),
        value_range=(-inf, inf),
        interval=True,
    ),
    Statistic(
        name="mean_absolute_error",
        help="The mean distance between prediction and outcome.",
        of=formulas.mean_absolute_error,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.REGRESSION, Requirement.OUTCOMES),
        worse="higher",
        value_range=(0, inf),
        interval=True,
    ),
    Statistic(
        name="root_mean_squared_error",
        help="The root of the mean squared distance between prediction and outcome.",
        of=formulas.root_mean_squared_error,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.REGRESSION, Requirement.OUTCOMES),
        worse="higher",
        value_range=(0, inf),
        interval=True,
    ),
    Comparison(
        name="mean_prediction_gap",
        help="How much less favorable the group's mean prediction is than the reference's.",
        form=ComparisonForm.GAP,
        of=(formulas.favoring_prediction,),
        needs=(Requirement.REGRESSION,),
        value_range=(-inf, inf),
    ),
    Comparison(
        name="mean_error_gap",
        help="How much less favorable the group's mean error is than the reference's.",
        form=ComparisonForm.GAP,
        of=(formulas.favoring_error,),
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.REGRESSION, Requirement.OUTCOMES),
        value_range=(-inf, inf),
    ),
    Comparison(
        name="mean_absolute_error_gap",
        help="The group's mean absolute error − the reference's.",
        form=ComparisonForm.GAP,
        of=(formulas.mean_absolute_error,),
        less_is_better=True,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.REGRESSION, Requirement.OUTCOMES),
        value_range=(-inf, inf),
    ),
    Comparison(
        name="root_mean_squared_error_gap",
        help="The group's root mean squared error − the reference's.",
        form=ComparisonForm.GAP,
        of=(formulas.root_mean_squared_error,),
        less_is_better=True,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.REGRESSION, Requirement.OUTCOMES),
        value_range=(-inf, inf),
    ),
)

_SOURCES_OF_BIAS = (
    Comparison(
        name="base_rate_gap",
        help="The reference's share of favorable outcomes − the group's.",
        form=ComparisonForm.GAP,
        of=(formulas.favorable_base_rate,),
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
    ),
    Comparison(
        name="bias_amplification",
        help="The gap in favorable predictions − the gap in favorable outcomes, among people with an outcome.",
        form=ComparisonForm.GAP,
        of=(formulas.prediction_bias,),
        best_by=formulas.favorable_rate_of_labelled,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.BINARY, Requirement.OUTCOMES),
        value_range=(-2, 2),
    ),
    Statistic(
        name="representation_ratio",
        help="The group's share of predictions ÷ its share of the population.",
        of=formulas.representation_ratio,
        applies=formulas.in_population,
        needs=(Requirement.POPULATION,),
        worse="lower",
        value_range=(0, inf),
        interval=True,
    ),
    DistributionMetric(
        name="proxy_strength",
        help="How well a feature tells the groups apart: bias-corrected Cramér's V, from 0 to 1.",
        of=distributions.proxy_strength,
        about=lambda scope: bool(scope.attribute and scope.feature),
        needs=(Requirement.FEATURES,),
        worse="higher",
    ),
    DistributionMetric(
        name="population_shift",
        help="The population stability index of an attribute or feature against the baseline.",
        of=distributions.population_shift,
        about=lambda scope: not (scope.attribute and scope.feature),
        needs=(Requirement.BASELINE,),
        worse="higher",
        value_range=(0, inf),
    ),
    DistributionMetric(
        name="unseen_group_share",
        help="Share of predictions in groups never seen in the baseline.",
        of=distributions.unseen_group_share,
        about=lambda scope: not scope.feature,
        needs=(Requirement.BASELINE,),
        worse="higher",
    ),
    Statistic(
        name="override_rate",
        help="Share of final decisions that differ from the prediction.",
        of=formulas.override_rate,
        aggregation=AggregationKind.DECISIONS,
        needs=(Requirement.BINARY, Requirement.DECISION),
    ),
    Statistic(
        name="error_pass_through_rate",
        help="Share of the model's wrong predictions that the final decision left standing.",
        of=formulas.error_pass_through_rate,
        aggregation=AggregationKind.DECISIONS,
        reads=RowsRead.OUTCOMES,
        needs=(Requirement.BINARY, Requirement.DECISION, Requirement.OUTCOMES),
        worse="higher",
    ),
    Comparison(
        name="decision_disparate_impact",
        help="The group's share of favorable final decisions ÷ the reference's.",
        form=ComparisonForm.RATIO,
        of=(formulas.favorable_decision_rate,),
        aggregation=AggregationKind.DECISIONS,
        needs=(Requirement.BINARY, Requirement.DECISION),
    ),
)

# The reference lists the metrics under these titles, in this order.
SECTIONS: dict[str, tuple[Metric, ...]] = {
    "Counts": _COUNTS,
    "Rates": _RATES,
    "Comparisons": _COMPARISONS,
    "Scores": _SCORES,
    "Regression": _REGRESSION,
    "Sources of bias": _SOURCES_OF_BIAS,
}
SECTIONS["Worsening since the baseline"] = tuple(
    Worsening.of_metric(metric)
    for section in SECTIONS.values()
    for metric in section
    if isinstance(metric, Statistic | Comparison) and metric.worse
)
CATALOGUE: dict[str, Metric] = {metric.name: metric for section in SECTIONS.values() for metric in section}
