"""Defines every alert, with one PromQL expression and one wording that serve both Prometheus and Grafana.

The messages are in the template language that the two share.
"""

from dataclasses import dataclass
from typing import Literal

from exporter.core.durations import DAY
from exporter.core.values import MISSING
from exporter.metrics.results import Reason
from exporter.metrics.worsening import SUFFIX

from .promql import RULE, SUBJECT, any_of, overdue

# Stands for the value of the expression in a message. Prometheus and Grafana each have their own name for it.
VALUE_PLACEHOLDER = "<value>"

# Replicas differ in every other target label, so they raise one alert. Separate installations do not.
_INSTALLATION = "cluster, namespace, job"
_MODEL = f"{_INSTALLATION}, model"

_EXPIRY_NOTICE = 14 * DAY
_INTERSECTION_PARTS = 3  # how many of an intersection's parts are checked for a breach of their own


@dataclass(frozen=True)
class Alert:
    """An alerting rule. It fires once `expression` has returned a series for as long as `wait`."""

    name: str
    severity: Literal["critical", "warning", "info"]
    wait: str
    expression: str
    summary: str
    description: str


# Pieces of the messages.


def _if_label(label: str, text: str) -> str:
    """Returns a template that shows the text with the label's value for `%`, or nothing if the label is absent."""
    return "{{ with .Labels." + label + " }}" + text.replace("%", "{{ . }}") + "{{ end }}"


def _if_known(text: str) -> str:
    """Returns a template that shows the text unless the alert's value is NaN, the one value unequal to itself."""
    return "{{ if eq <value> <value> }}" + text + "{{ end }}"


def _if_worsening(text: str, otherwise: str) -> str:
    """Returns a template that shows the text for a rule with `max_worsening`, and `otherwise` for any other."""
    return "{{ if match " + f'"{SUFFIX}" {_METRIC_LABEL}' + " }}" + text + "{{ else }}" + otherwise + "{{ end }}"


# These use `.Labels` and not `$labels`, because some Grafana versions expand `$` in provisioned annotations.
_MODEL_NAME = "{{ .Labels.model }}"
_MODEL_AND_SEGMENT = _MODEL_NAME + _if_label("segment", " (%)")
_METRIC = _MODEL_AND_SEGMENT + ": {{ .Labels.metric }}"
_METRIC_LABEL = "(print .Labels.metric)"  # a string even in Grafana's DatasourceError, which has no such label
_PLAIN_METRIC = _MODEL_AND_SEGMENT + ": {{ reReplaceAll " + f'"{SUFFIX}" "" {_METRIC_LABEL}' + " }}"
_FOR_GROUP = _if_label("attribute", " for %") + _if_label("group", " = %")
_FOR_WHOM = _FOR_GROUP + _if_label("class", ", class %") + _if_label("feature", ", feature %")
_JOB = _if_label("job", " (job %)")
_REASON = " ({{ .Labels.reason }})"
_CURRENT_VALUE = _if_known(
    _if_worsening("The worsening since the baseline", "It")
    + ' is {{ printf "%.3g" <value> }} over {{ .Labels.window }}. '
)
_IN_BREACH = f"{_PLAIN_METRIC} {_if_worsening('has worsened', 'is')} past its limit{_FOR_WHOM}"
_PERCENT = "{{ humanizePercentage <value> }}"
_DURATION = "{{ humanizeDuration <value> }}"


# Pieces of the expressions.


def _latest(gauge: str) -> str:
    """Returns the gauge's last value within five minutes, so that alerts outlast a restart or a missed scrape."""
    return f"last_over_time(fairness_{gauge}[5m])"


def _by_model(gauge: str, labels: str = "", pick: str = "max") -> str:
    """Returns the gauge's latest value by model and by `labels`, so that all replicas give one series."""
    grouping = f"{_MODEL}, {labels}" if labels else _MODEL
    return f"{pick} by ({grouping}) ({_latest(gauge)})"


def _withheld(labels: str, *reasons: Reason) -> str:
    """Returns an expression for what is withheld for any of the `reasons`, by model and by `labels`."""
    return _by_model(f"withheld{{reason=~{any_of(reason.label for reason in reasons)}}}", labels)


def _raised(gauge: str) -> str:
    """Returns an expression for the rules and groups whose gauge is 1."""
    return f"{_by_model(gauge, SUBJECT)} == 1"


def _with_part(series: str, pattern: str) -> str:
    """Returns the series with the labels `part_attribute` and `part_group`, which hold what the pattern captures."""
    for label in ("attribute", "group"):
        series = f'label_replace({series}, "part_{label}", "$1", "{label}", "{pattern}")'
    return series


def _unless_in_breach(series: str) -> str:
    """Returns the series whose group has no breach on any rule, and does not lie within a group that has one.

    An intersection such as `female & black` is matched with the breaches by each of its parts in turn.
    """
    scope = "segment, class, feature"
    breaches = f"{_by_model('breach', f'{scope}, attribute, group')} == 1"
    series = f"{series}\nunless on ({_MODEL}, {scope}, attribute, group) {breaches}"
    for index in range(_INTERSECTION_PARTS):
        parts = _with_part(series, "(?:.*? & )" * index + "(.*?)(?: & .*)?")
        series = f"{parts}\nunless on ({_MODEL}, {scope}, part_attribute, part_group) {_with_part(breaches, '(.*)')}"
    return f"max by ({_MODEL}, {SUBJECT}) ({series})"


def _with_value(condition: str) -> str:
    """Returns an expression for the metric's value where the condition holds, or NaN while it is withheld."""
    return f"{_by_model('rule_value', SUBJECT)}\nand ({condition})\nor ({condition}) * NaN"


def _missing_share(length: Literal["shortest", "longest"]) -> str:
    """Returns an expression for the share of predictions with no group, in the model's shortest or longest window."""
    pick = "topk" if length == "shortest" else "bottomk"  # the shortest window starts last
    window = f"{pick} by ({_MODEL}) (1, {_by_model('window_start_timestamp_seconds', 'window')})"
    share = _by_model(f'group_share{{group="{MISSING}"}}', "segment, attribute, window")
    return f"max without (window) ({share} and on ({_MODEL}, window) {window})"


def _newest_job(statuses: str) -> str:
    """Returns a condition that the newest retraining job reached one of the `statuses` within the last day."""
    jobs = f'retrain_last_job_timestamp_seconds{{status=~"{statuses}"}}'
    return f"time() - {_by_model(jobs, 'status')} < 86400"


def _unusable_share(matcher: str) -> str:
    """Returns an expression for the share of rows that is left out, for each reason that the matcher selects."""
    labels = "segment, window, attribute, group"
    usable = f"{_by_model('logged_predictions', labels)} or {_by_model('predictions', labels)}"
    unusable = _by_model(f"unusable_rows{{{matcher}}}", "reason")
    return (
        f"{unusable} / ({unusable} + on ({_MODEL}) group_left ()\n"
        f"max by ({_MODEL}) (sum without (segment, group) ({usable})))"
    )


# Each replica is asked by itself, so a breach pages unless all that have it say that it follows another.
_LEADING = f"max by ({_MODEL}, {SUBJECT}) ({_latest('breach')} == 1 unless {_latest('breach_follows')} == 1)"
_ACCEPTED_UNTIL = _by_model("accepted_until_timestamp_seconds", "segment, class, metric, attribute, group", pick="min")
_FAILING = f"{_by_model('up', pick='min')} == 0"
_LAST_PREDICTION = _by_model("last_prediction_timestamp_seconds")
# Installations that were scraped within the last day, and are not now.
_VANISHED = (
    f"max by ({_INSTALLATION}) (last_over_time(fairness_build_info[1d]))"
    f" unless max by ({_INSTALLATION}) (fairness_build_info)"
)


# The alerts. Each has a runbook in docs/alerts.md.

_FAIRNESS = (
    Alert(
        name="FairnessBreach",
        severity="critical",
        wait="0s",
        expression=_with_value(_LEADING),
        summary=_IN_BREACH,
        description=(
            _CURRENT_VALUE + "The breach is confirmed. Recent predictions can show one before the whole window does."
        ),
    ),
    Alert(
        name="FairnessRelatedBreach",
        severity="info",
        wait="0s",
        # This is defined as all other breaches, so that each is in exactly one of the two alerts.
        expression=_with_value(f"{_raised('breach')}\nunless {_LEADING}"),
        summary=_IN_BREACH,
        description=_CURRENT_VALUE + "This is another view of a disparity for which FairnessBreach is firing.",
    ),
    Alert(
        name="FairnessSuspected",
        severity="warning",
        wait="15m",
        expression=_with_value(_unless_in_breach(_raised("suspected"))),
        summary=f"{_PLAIN_METRIC} {_if_worsening('has probably worsened', 'is probably')} past its limit{_FOR_WHOM}",
        description=_CURRENT_VALUE + "Its whole confidence interval is past the limit, but no breach is confirmed yet.",
    ),
    Alert(
        name="FairnessGapWidening",
        severity="warning",
        wait="15m",
        expression=_with_value(_unless_in_breach(_raised("widening"))),
        summary=f"{_PLAIN_METRIC} is getting worse{_FOR_WHOM}",
        description=_CURRENT_VALUE + "The gap has been growing by more than chance explains.",
    ),
    Alert(
        name="FairnessFeedbackSignal",
        severity="warning",
        wait="15m",
        expression=f"{_by_model('feedback_signal', 'segment, class, attribute, group, signal')} == 1",
        summary=f"{_MODEL_AND_SEGMENT}: a possible feedback loop{_FOR_WHOM} ({{{{ .Labels.signal }}}})",
        description="This trend is consistent with a feedback loop. A change in the outside world can look the same.",
    ),
    Alert(
        name="FairnessAcceptanceExpiring",
        severity="warning",
        wait="0s",
        expression=f"{_ACCEPTED_UNTIL} - time() > 0 <= {_EXPIRY_NOTICE}",
        summary=f"{_METRIC} will soon no longer be accepted{_FOR_WHOM}",
        description=f"The acceptance expires in {_DURATION}. The rule's own limit then applies again.",
    ),
)

_DATA = (
    Alert(
        name="FairnessRuleNotJudged",
        severity="warning",
        wait="1h",
        expression=(
            f"{_by_model('rule_judged', RULE)} == 0\n"
            f"unless on ({_MODEL}, window) {_withheld('window', Reason.STALE, Reason.NO_PREDICTIONS)}\n"
            f"unless on ({_MODEL}) {_FAILING}"
        ),
        summary=f"{_METRIC} cannot be judged{_FOR_WHOM}",
        description="No group has a number over {{ .Labels.window }}, so a breach would go unseen.",
    ),
    Alert(
        name="FairnessOutcomesWithheld",
        severity="warning",
        wait="1h",
        expression=_withheld(
            "segment, attribute, group, reason", Reason.SELECTIVE_OUTCOMES, Reason.OUTCOMES_FOLLOW_PREDICTIONS
        ),
        summary=f"{_MODEL_AND_SEGMENT}: outcome metrics are withheld{_FOR_GROUP}{_REASON}",
        description="The recorded outcomes depend on the prediction, so error rates would be wrong.",
    ),
    Alert(
        name="FairnessOutcomesStopped",
        severity="warning",
        wait="1h",
        expression=f"min without (window) ({_by_model('outcome_coverage', 'window')}) == 0",
        summary=f"{_MODEL_NAME}: outcomes have stopped arriving",
        description="A whole window of predictions has matured without a single outcome.",
    ),
    Alert(
        name="FairnessGroupWithheld",
        severity="warning",
        wait="15m",
        expression=_withheld(
            "segment, feature, attribute, group, reason", Reason.UNUSABLE_ROWS, Reason.TOO_MANY_GROUPS
        ),
        summary=f"{_MODEL_AND_SEGMENT}: numbers are withheld{_FOR_WHOM}{_REASON}",
        description="The data does not fit the config, so these people are not monitored.",
    ),
    Alert(
        name="FairnessUnusableRows",
        severity="warning",
        wait="15m",
        # A duplicate loses nothing, since its prediction was counted once. But if most rows are, `id` is wrong.
        expression=(
            f"{_unusable_share('reason!="duplicate_id"')} > 0.01\nor {_unusable_share('reason="duplicate_id"')} > 0.5"
        ),
        summary=f"{_MODEL_NAME}: rows are being left out{_REASON}",
        description=f"About {_PERCENT} of the rows in the longest window are unusable.",
    ),
    Alert(
        name="FairnessPeopleRepeat",
        severity="warning",
        wait="1h",
        expression=f"{_by_model('people_repeat')} == 1",
        summary=f"{_MODEL_NAME}: the same people seem to be scored again and again",
        description="Only one round's rows count as evidence. Set predictions.person to a column, or to false.",
    ),
    Alert(
        name="FairnessGroupRenamed",
        severity="warning",
        wait="15m",
        expression=f"{_by_model('group_renamed', 'attribute, group, was')} == 1",
        summary=_MODEL_NAME
        + ": {{ .Labels.attribute }} = {{ .Labels.was }} seems to be renamed to {{ .Labels.group }}",
        description="The old name is no longer compared. If both are the same group, join them in the attribute's map.",
    ),
    Alert(
        name="FairnessMissingGroupSurge",
        severity="warning",
        wait="15m",
        expression=f"{_missing_share('shortest')}\n> 0.1 + {_missing_share('longest')}",
        summary=f"{_MODEL_AND_SEGMENT}: a surge of {MISSING}{_FOR_GROUP}",
        description=f"{_PERCENT} of the predictions in the shortest window have no group, and no rule covers them.",
    ),
    Alert(
        name="FairnessPredictionsStopped",
        severity="warning",
        wait="15m",
        expression=f"{overdue(_by_model)}\nor ({_withheld('', Reason.NO_PREDICTIONS)} unless {_LAST_PREDICTION}) * NaN",
        summary=f"{_MODEL_NAME}: predictions have stopped arriving",
        description=_if_known(f"The newest is {_DURATION} old. ") + "The numbers no longer describe the live model.",
    ),
)

_EXPORTER = (
    Alert(
        name="FairnessRefreshFailing",
        severity="critical",
        wait="10m",
        expression=_FAILING,
        summary=f"{_MODEL_NAME}: refreshes are failing",
        description="The status page and the log give the error. Rates are withdrawn after five intervals.",
    ),
    Alert(
        name="FairnessRefreshBehind",
        severity="warning",
        wait="10m",
        expression=(
            f"max by ({_MODEL}) (time() - {_latest('last_refresh_timestamp_seconds')}\n"
            f"> 3 * {_latest('refresh_interval_seconds')} + 60)\nunless {_FAILING}\n"
            f"or max by ({_MODEL}) ({_latest('refresh_interval_seconds')} unless {_latest('up')}) * NaN"
        ),
        summary=f"{_MODEL_NAME}: refreshes are behind",
        description=_if_known(f"The last one began {_DURATION} ago. ") + "A refresh is slow or stuck.",
    ),
    Alert(
        name="FairnessRecountBehind",
        severity="warning",
        wait="1h",
        expression=(
            f"{_by_model('recount_age_seconds')}\n"
            f"> 2 * ({_by_model('recount_every_seconds')} + {_by_model('refresh_interval_seconds')})\n"
            f"unless {_FAILING}"
        ),
        summary=f"{_MODEL_NAME}: recounts are behind",
        description=f"Some counts were last checked {_DURATION} ago, so late changes to old rows may be missing.",
    ),
    Alert(
        name="FairnessCatchingUp",
        severity="warning",
        wait="1h",
        expression=f"{_by_model('catching_up')} == 1\nunless {_FAILING}",
        summary=f"{_MODEL_NAME}: past rows keep changing",
        description="Many past rows have been changing for an hour, and no breach can open or end until they stop.",
    ),
    Alert(
        name="FairnessStateUnavailable",
        severity="warning",
        wait="10m",
        expression=f"{_by_model('state_up', pick='min')} == 0",
        summary=f"{_MODEL_NAME}: the state database cannot be used",
        description="Monitoring goes on, but no job can start, and a restart would forget recent alarms.",
    ),
    Alert(
        name="FairnessExporterAbsent",
        severity="critical",
        wait="5m",
        expression=f"({_VANISHED})\nor on () absent(fairness_build_info)",
        summary="fairness-exporter is not being scraped" + _JOB,
        description="No replica answers, so no other fairness alert can fire.",
    ),
    Alert(
        name="FairnessConfigReloadFailed",
        severity="warning",
        wait="10m",
        expression=f"min by ({_INSTALLATION}) ({_latest('config_last_reload_successful')}) == 0",
        summary="fairness-exporter refused its new config" + _JOB,
        description="The old config is still running, and the next restart may fail. The log gives the error.",
    ),
)

_RETRAINING = (
    Alert(
        name="FairnessRetrainFailed",
        severity="warning",
        wait="0s",
        expression=_newest_job("failed|interrupted"),
        summary=f"{_MODEL_NAME}: the retraining job ended as {{{{ .Labels.status }}}}",
        description="The live model is unchanged. `fairness-exporter jobs` gives the reason.",
    ),
    Alert(
        name="FairnessRetrainRejected",
        severity="info",
        wait="0s",
        expression=_newest_job("rejected"),
        summary=f"{_MODEL_NAME}: the retrained model was rejected",
        description="The live model is unchanged. `fairness-exporter jobs` gives the reason.",
    ),
    Alert(
        name="FairnessRetrainGivenUp",
        severity="critical",
        wait="0s",
        expression=f"{_by_model('retrain_given_up')} == 1",
        summary=f"{_MODEL_NAME}: retraining has given up",
        description="Three jobs did not end the breach. No more will start for it, so it needs a person.",
    ),
)

ALERT_GROUPS = {
    "fairness-drift": _FAIRNESS,
    "fairness-data": _DATA,
    "fairness-exporter": _EXPORTER,
    "fairness-retraining": _RETRAINING,
}
