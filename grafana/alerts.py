"""Every alert, as one PromQL expression that serves both Prometheus and Grafana."""

from dataclasses import dataclass
from typing import Literal

from exporter.core.values import MISSING
from exporter.metrics.results import Reason

from .phrases import DURATION, GROUP, JOB, METRIC, NAME, NOW, PERCENT, WHERE, WHO, WHY, if_known
from .promql import RULE, SUBJECT, any_of, overdue

# Replicas differ in every other target label, so they raise one alert. Separate installations do not.
_INSTALLATION = "cluster, namespace, job"
_MODEL = f"{_INSTALLATION}, model"


@dataclass(frozen=True)
class Alert:
    name: str
    severity: Literal["critical", "warning", "info"]
    wait: str
    expression: str
    summary: str
    description: str


def _kept(gauge: str) -> str:
    """Carried over a restart or a missed scrape, so alerts do not flap."""
    return f"last_over_time(fairness_{gauge}[5m])"


def _seen(gauge: str, labels: str = "", pick: str = "max") -> str:
    """The same, with one series for all replicas."""
    return f"{pick} by ({_MODEL}{labels and ', '}{labels}) ({_kept(gauge)})"


def _withheld(labels: str, *reasons: Reason) -> str:
    return _seen(f"withheld{{reason=~{any_of(reason.label for reason in reasons)}}}", labels)


def _raised(gauge: str) -> str:
    return f"{_seen(gauge, SUBJECT)} == 1"


def _with_value(condition: str) -> str:
    """The metric's value where the condition holds, or NaN while the value is withheld."""
    return f"{_seen('rule_value', SUBJECT)}\nand ({condition})\nor ({condition}) * NaN"


def _missing_share(end: str) -> str:
    window = f"{end} by ({_MODEL}) (1, {_seen('window_start_timestamp_seconds', 'window')})"
    share = _seen(f'group_share{{group="{MISSING}"}}', "segment, attribute, window")
    return f"max without (window) ({share} and on ({_MODEL}, window) {window})"


def _newest_job(statuses: str) -> str:
    jobs = f'retrain_last_job_timestamp_seconds{{status=~"{statuses}"}}'
    return f"time() - {_seen(jobs, 'status')} < 86400"


_FAILING = f"{_seen('up', pick='min')} == 0"
_LAST_PREDICTION = _seen("last_prediction_timestamp_seconds")
_UNUSABLE = _seen("unusable_rows", "reason")
_GROUPS = "segment, window, attribute, group"
_ROWS = f"{_seen('logged_predictions', _GROUPS)} or {_seen('predictions', _GROUPS)}"
_GONE = (
    f"max by ({_INSTALLATION}) (last_over_time(fairness_build_info[1d]))"
    f" unless max by ({_INSTALLATION}) (fairness_build_info)"
)

# fmt: off
_FAIRNESS = (
    Alert("FairnessBreach", "critical", "0s",
          _with_value(_raised("breach")),
          f"{METRIC} is past its limit{WHO}",
          NOW + "The breach is confirmed. Recent predictions can show one before the whole window does."),
    Alert("FairnessSuspected", "warning", "15m",
          _with_value(f"{_raised('suspected')} unless {_raised('breach')}"),
          f"{METRIC} is probably past its limit{WHO}",
          NOW + "Its whole confidence interval is past the limit, but no breach is confirmed yet."),
    Alert("FairnessGapWidening", "warning", "15m",
          _with_value(f"{_raised('widening')} unless {_raised('breach')}"),
          f"{METRIC} is getting worse{WHO}",
          NOW + "The gap has been growing by more than chance explains."),
    Alert("FairnessFeedbackSignal", "warning", "15m",
          f"{_seen('feedback_signal', 'segment, class, attribute, group, signal')} == 1",
          f"{WHERE}: a possible feedback loop{WHO} ({{{{ .Labels.signal }}}})",
          "This trend is consistent with a feedback loop. A change in the outside world can look the same."),
)

_DATA = (
    Alert("FairnessRuleNotJudged", "warning", "1h",
          f"{_seen('rule_judged', RULE)} == 0\n"
          f"unless on ({_MODEL}, window) {_withheld('window', Reason.STALE, Reason.NO_PREDICTIONS)}\n"
          f"unless on ({_MODEL}) {_FAILING}",
          f"{METRIC} cannot be judged{WHO}",
          "No group has a number over {{ .Labels.window }}, so a breach would go unseen."),
    Alert("FairnessOutcomesWithheld", "warning", "1h",
          _withheld("segment, attribute, group, reason",
                    Reason.SELECTIVE_OUTCOMES, Reason.OUTCOMES_FOLLOW_PREDICTIONS),
          f"{WHERE}: outcome metrics are withheld{GROUP}{WHY}",
          "The recorded outcomes depend on the prediction, so error rates would be wrong."),
    Alert("FairnessOutcomesStopped", "warning", "1h",
          f"min without (window) ({_seen('outcome_coverage', 'window')}) == 0",
          f"{NAME}: outcomes have stopped arriving",
          "A whole window of predictions has matured without a single outcome."),
    Alert("FairnessGroupWithheld", "warning", "15m",
          _withheld("segment, feature, attribute, group, reason",
                    Reason.UNUSABLE_ROWS, Reason.TOO_MANY_GROUPS),
          f"{WHERE}: numbers are withheld{WHO}{WHY}",
          "The data does not fit the config, so these people are not monitored."),
    Alert("FairnessUnusableRows", "warning", "15m",
          f"{_UNUSABLE} / ({_UNUSABLE} + on ({_MODEL}) group_left ()\n"
          f"max by ({_MODEL}) (sum without (segment, group) ({_ROWS}))) > 0.01",
          f"{NAME}: rows are being left out{WHY}",
          f"About {PERCENT} of the rows in the longest window are unusable."),
    Alert("FairnessMissingGroupSurge", "warning", "15m",
          f"{_missing_share('topk')}\n> 0.1 + {_missing_share('bottomk')}",
          f"{WHERE}: a surge of {MISSING}{GROUP}",
          f"{PERCENT} of the predictions in the shortest window have no group, and no rule covers them."),
    Alert("FairnessPredictionsStopped", "warning", "15m",
          f"{overdue(_seen)}\n"
          f"or ({_withheld('', Reason.NO_PREDICTIONS)} unless {_LAST_PREDICTION}) * NaN",
          f"{NAME}: predictions have stopped arriving",
          if_known(f"The newest is {DURATION} old. ") + "The numbers no longer describe the live model."),
)

_EXPORTER = (
    Alert("FairnessRefreshFailing", "critical", "10m",
          _FAILING,
          f"{NAME}: refreshes are failing",
          "The status page and the log give the error. Rates are withdrawn after five intervals."),
    Alert("FairnessRefreshBehind", "warning", "10m",
          f"max by ({_MODEL}) (time() - {_kept('last_refresh_timestamp_seconds')}\n"
          f"> 3 * {_kept('refresh_interval_seconds')} + 60)\nunless {_FAILING}\n"
          f"or max by ({_MODEL}) ({_kept('refresh_interval_seconds')} unless {_kept('up')}) * NaN",
          f"{NAME}: refreshes are behind",
          if_known(f"The last one began {DURATION} ago. ") + "A refresh is slow or stuck."),
    Alert("FairnessRecountBehind", "warning", "1h",
          f"{_seen('recount_age_seconds')}\n"
          f"> 2 * ({_seen('recount_every_seconds')} + {_seen('refresh_interval_seconds')})\n"
          f"unless {_FAILING}",
          f"{NAME}: recounts are behind",
          f"Some counts were last checked {DURATION} ago, so late changes to old rows may be missing."),
    Alert("FairnessStateUnavailable", "warning", "10m",
          f"{_seen('state_up', pick='min')} == 0",
          f"{NAME}: the state database cannot be used",
          "Monitoring goes on, but no job can start, and a restart would forget recent alarms."),
    Alert("FairnessExporterAbsent", "critical", "5m",
          f"({_GONE})\nor on () absent(fairness_build_info)",
          "fairness-exporter is not being scraped" + JOB,
          "No replica answers, so no other fairness alert can fire."),
    Alert("FairnessConfigReloadFailed", "warning", "10m",
          f"min by ({_INSTALLATION}) ({_kept('config_last_reload_successful')}) == 0",
          "fairness-exporter refused its new config" + JOB,
          "The old config is still running, and the next restart may fail. The log gives the error."),
)

_RETRAINING = (
    Alert("FairnessRetrainFailed", "warning", "0s",
          _newest_job("failed|interrupted"),
          f"{NAME}: the retraining job ended as {{{{ .Labels.status }}}}",
          "The live model is unchanged. `fairness-exporter jobs` gives the reason."),
    Alert("FairnessRetrainRejected", "info", "0s",
          _newest_job("rejected"),
          f"{NAME}: the retrained model was rejected",
          "The live model is unchanged. `fairness-exporter jobs` gives the reason."),
    Alert("FairnessRetrainGivenUp", "critical", "0s",
          f"{_seen('retrain_given_up')} == 1",
          f"{NAME}: retraining has given up",
          "Three jobs did not end the breach. No more will start for it, so it needs a person."),
)
# fmt: on

GROUPS = {
    "fairness-drift": _FAIRNESS,
    "fairness-data": _DATA,
    "fairness-exporter": _EXPORTER,
    "fairness-retraining": _RETRAINING,
}
