"""When each alert fires and with which words, and when it stays quiet."""

from dataclasses import dataclass, field

from tests.grafana.series import (
    DAY,
    GROUP,
    HOUR,
    MINUTES,
    NOW,
    coverage,
    job,
    missing,
    recounted,
    refreshed,
    series,
    silent,
    unusable,
    withheld,
)

RULE = {"metric": "disparate_impact", "window": "30d", "attribute": "sex"}
WOMEN = RULE | GROUP
TENANT = WOMEN | {"segment": "acme", "class": "gold"}
SIGNAL = GROUP | {"signal": "group_share_falling"}


@dataclass
class Case:
    """The input series for one alert, and what it should say. A case without a summary expects it to stay quiet."""

    alert: str
    when: str
    given: list
    summary: str = ""
    labels: dict = field(default_factory=dict)
    description: str = ""  # needed only where it has a template


VALUE = series("rule_value", 0.7123, WOMEN)
BREACH = series("breach", 1, WOMEN)
CONFIRMED = "The breach is confirmed. Recent predictions can show one before the whole window does."
PAST = "loans: disparate_impact is past its limit for sex = female"
STOPPED = "The numbers no longer describe the live model."
NO_MODEL = {"model": ""}
UNLISTED = {"reason": "unlisted_label"}
MISSED = "{}+0x87 stale"  # a constant, but for the last three scrapes
FOLLOWS = series("breach_follows", 1, WOMEN)
RELATED = "This is another view of a disparity for which FairnessBreach is firing."
DISPUTED = BREACH + series("breach_follows", 1, WOMEN, on="a") + series("breach_follows", 0, WOMEN, on="b")
HALF_UPGRADED = BREACH + series("breach_follows", 1, WOMEN, on="a")
NOW_LEADS = BREACH + series("breach_follows", "1+0x89 0", WOMEN)
WORSENING = WOMEN | {"metric": "disparate_impact_worsening"}
OTHER_RULE = WOMEN | {"metric": "accuracy_gap", "window": "7d"}
UNCONFIRMED = "Its whole confidence interval is past the limit, but no breach is confirmed yet."
OLD_MEN = RULE | {"attribute": "sex & age", "group": "male & old"}
RENAMED = GROUP | {"was": "f"}


def suspected_in(attribute, group):
    return series("suspected", 1, RULE | {"attribute": attribute, "group": group})


def expires_in(seconds):
    return series("accepted_until_timestamp_seconds", 60 * MINUTES + seconds, WOMEN)


# fmt: off
CASES = [
    Case("Breach", "confirmed", BREACH + VALUE, PAST, WOMEN, f"It is 0.712 over 30d. {CONFIRMED}"),
    Case("Breach", "the source is down", BREACH, PAST, WOMEN, CONFIRMED),
    Case("Breach", "the exporter is restarting", series("breach", MISSED.format(1), WOMEN), PAST, WOMEN, CONFIRMED),
    Case("Breach", "in a segment and class", series("breach", 1, TENANT),
         "loans (acme): disparate_impact is past its limit for sex = female, class gold", TENANT, CONFIRMED),
    Case("Breach", "just cleared", series("breach", "1+0x89 0", WOMEN) + VALUE),
    Case("Breach", "it leads", BREACH + series("breach_follows", 0, WOMEN), PAST, WOMEN, CONFIRMED),
    Case("Breach", "it follows another", BREACH + FOLLOWS),
    Case("Breach", "replicas disagree on which leads", DISPUTED, PAST, WOMEN, CONFIRMED),
    Case("Breach", "one replica is too old to say", HALF_UPGRADED, PAST, WOMEN, CONFIRMED),
    Case("Breach", "the one that it followed has just ended", NOW_LEADS, PAST, WOMEN, CONFIRMED),
    Case("Breach", "a worsening", series("breach", 1, WORSENING) + series("rule_value", 0.25, WORSENING),
         "loans: disparate_impact has worsened past its limit for sex = female", WORSENING,
         f"The worsening since the baseline is 0.25 over 30d. {CONFIRMED}"),
    Case("RelatedBreach", "it follows another", BREACH + FOLLOWS + VALUE, PAST, WOMEN,
         f"It is 0.712 over 30d. {RELATED}"),
    Case("RelatedBreach", "the exporter is restarting",
         series("breach", MISSED.format(1), WOMEN) + series("breach_follows", MISSED.format(1), WOMEN),
         PAST, WOMEN, RELATED),
    Case("RelatedBreach", "replicas disagree on which leads", DISPUTED),
    Case("RelatedBreach", "one replica is too old to say", HALF_UPGRADED),
    Case("RelatedBreach", "the one that it followed has just ended", NOW_LEADS),
    Case("RelatedBreach", "just cleared",
         series("breach", "1+0x89 0", WOMEN) + series("breach_follows", "1+0x89 stale", WOMEN)),
    Case("Suspected", "not yet confirmed", series("suspected", 1, WOMEN) + series("breach", 0, WOMEN) + VALUE,
         "loans: disparate_impact is probably past its limit for sex = female", WOMEN,
         "It is 0.712 over 30d. Its whole confidence interval is past the limit, "
         "but no breach is confirmed yet."),
    Case("Suspected", "already a breach", series("suspected", 1, WOMEN) + BREACH + VALUE),
    Case("Suspected", "a breach on another rule", series("suspected", 1, OTHER_RULE) + BREACH),
    Case("Suspected", "within a group in breach",
         suspected_in("sex & age", "female & old") + suspected_in("age & sex", "old & female")
         + suspected_in("age & race & sex", "old & black & female") + BREACH),
    Case("Suspected", "beside a group in breach", series("suspected", 1, OLD_MEN) + BREACH,
         "loans: disparate_impact is probably past its limit for sex & age = male & old", OLD_MEN, UNCONFIRMED),
    Case("Suspected", "the breach is in another segment", series("suspected", 1, WOMEN) + series("breach", 1, TENANT),
         "loans: disparate_impact is probably past its limit for sex = female", WOMEN, UNCONFIRMED),
    Case("Suspected", "a worsening", series("suspected", 1, WORSENING),
         "loans: disparate_impact has probably worsened past its limit for sex = female", WORSENING, UNCONFIRMED),
    Case("Suspected", "not suspected", series("suspected", 0, WOMEN) + VALUE),
    Case("GapWidening", "widening", series("widening", 1, WOMEN) + VALUE,
         "loans: disparate_impact is getting worse for sex = female", WOMEN,
         "It is 0.712 over 30d. The gap has been growing by more than chance explains."),
    Case("GapWidening", "a breach on another rule", series("widening", 1, OTHER_RULE) + BREACH),
    Case("GapWidening", "steady", series("widening", 0, WOMEN) + VALUE),
    Case("FeedbackSignal", "found", series("feedback_signal", 1, SIGNAL),
         "loans: a possible feedback loop for sex = female (group_share_falling)", SIGNAL),
    Case("FeedbackSignal", "not found", series("feedback_signal", 0, SIGNAL)),
    Case("AcceptanceExpiring", "in 14 days", expires_in(14 * DAY),
         "loans: disparate_impact will soon no longer be accepted for sex = female", WOMEN | {"window": ""},
         "The acceptance expires in 14d 0h 0m 0s. The rule's own limit then applies again."),
    Case("AcceptanceExpiring", "later", expires_in(14 * DAY + 1)),
    Case("AcceptanceExpiring", "it has expired", expires_in(0)),
    Case("RuleNotJudged", "all groups are small", series("rule_judged", 0, RULE) + withheld("small_group"),
         "loans: disparate_impact cannot be judged for sex", RULE,
         "No group has a number over 30d, so a breach would go unseen."),
    Case("RuleNotJudged", "in one segment",
         series("rule_judged", 0, RULE | {"segment": "acme"}) + series("rule_judged", 1, RULE | {"segment": "globex"}),
         "loans (acme): disparate_impact cannot be judged for sex", RULE | {"segment": "acme"},
         "No group has a number over 30d, so a breach would go unseen."),
    Case("RuleNotJudged", "judged", series("rule_judged", 1, RULE)),
    Case("RuleNotJudged", "between batches", series("rule_judged", 0, RULE) + withheld("no_predictions")),
    Case("RuleNotJudged", "the source is down", series("rule_judged", 0, RULE) + series("up", 0)),
    Case("OutcomesWithheld", "selective", withheld("selective_outcomes"),
         "loans: outcome metrics are withheld for sex = female (selective_outcomes)",
         GROUP | {"reason": "selective_outcomes"}),
    Case("OutcomesWithheld", "declared in the config", withheld("outcomes_not_observed")),
    Case("OutcomesStopped", "no group has any", coverage(female=0, male=0),
         "loans: outcomes have stopped arriving"),
    Case("OutcomesStopped", "some arrive", coverage(female=0, male=0.4)),
    Case("GroupWithheld", "too many groups", withheld("too_many_groups", {"attribute": "age"}),
         "loans: numbers are withheld for age (too_many_groups)",
         {"attribute": "age", "reason": "too_many_groups"}),
    Case("GroupWithheld", "routine", withheld("small_group") + withheld("not_compared")),
    Case("UnusableRows", "a tenth", unusable(100), "loans: rows are being left out (unlisted_label)",
         UNLISTED,
         "About 10% of the rows in the longest window are unusable."),
    Case("UnusableRows", "a tenth of a sampled log",
         unusable(100, "logged_predictions") + series("predictions", 99000, GROUP | {"window": "30d"}),
         "loans: rows are being left out (unlisted_label)", UNLISTED,
         "About 10% of the rows in the longest window are unusable."),
    Case("UnusableRows", "a few", unusable(5)),
    Case("UnusableRows", "some retries", unusable(100, reason="duplicate_id")),
    Case("UnusableRows", "everything was loaded twice", unusable(900, reason="duplicate_id")),
    Case("UnusableRows", "most rows are duplicates", unusable(2700, reason="duplicate_id"),
         "loans: rows are being left out (duplicate_id)", {"reason": "duplicate_id"},
         "About 75% of the rows in the longest window are unusable."),
    Case("PeopleRepeat", "a panel", series("people_repeat", 1),
         "loans: the same people seem to be scored again and again"),
    Case("PeopleRepeat", "briefly", series("people_repeat", "_x70 1+0x20")),
    Case("GroupRenamed", "in two segments",
         series("group_renamed", 1, RENAMED | {"segment": "acme"})
         + series("group_renamed", 1, RENAMED | {"segment": "globex"}),
         "loans: sex = f seems to be renamed to female", RENAMED),
    Case("GroupRenamed", "since joined", series("group_renamed", "1+0x80 stale", RENAMED)),
    Case("MissingGroupSurge", "a surge", missing(day=0.3, month=0.05), "loans: a surge of (missing) for sex",
         {"attribute": "sex"},
         "30% of the predictions in the shortest window have no group, and no rule covers them."),
    Case("MissingGroupSurge", "always high", missing(day=0.42, month=0.4)),
    Case("MissingGroupSurge", "mended", missing(day=0.01, month=0.4)),
    Case("PredictionsStopped", "silent for over 25 hours", silent(25 * HOUR + 1),
         "loans: predictions have stopped arriving",
         {}, f"The newest is 1d 1h 0m 1s old. {STOPPED}"),
    Case("PredictionsStopped", "there are none", withheld("no_predictions", {"attribute": "sex"}),
         "loans: predictions have stopped arriving", {}, STOPPED),
    Case("PredictionsStopped", "a batch is overdue", silent(10 * DAY, bucket=DAY, complete_after=7 * DAY),
         "loans: predictions have stopped arriving", {}, f"The newest is 10d 0h 0m 0s old. {STOPPED}"),
    Case("PredictionsStopped", "silent for 25 hours", silent(25 * HOUR)),
    Case("PredictionsStopped", "a batch is not yet due",
         silent(7 * DAY, complete_after=7 * DAY) + withheld("no_predictions", {"attribute": "sex"})),
    Case("RefreshFailing", "on one replica", series("up", 0, on="a") + series("up", 1, on="b"),
         "loans: refreshes are failing"),
    Case("RefreshFailing", "briefly", series("up", "1+0x85 0+0x4")),
    Case("RefreshBehind", "hung", refreshed(0) + series("up", 1), "loans: refreshes are behind", {},
         "The last one began 1h 30m 0s ago. A refresh is slow or stuck."),
    Case("RefreshBehind", "hung, and a scrape is missed",
         series("last_refresh_timestamp_seconds", MISSED.format(0))
         + series("refresh_interval_seconds", MISSED.format(60)) + series("up", MISSED.format(1)),
         "loans: refreshes are behind", {}, "The last one began 1h 30m 0s ago. A refresh is slow or stuck."),
    Case("RefreshBehind", "restarted after a long run", refreshed(NOW) + series("up", "1+0x82 stale")),
    Case("RefreshBehind", "the first never ends", series("refresh_interval_seconds", 60),
         "loans: refreshes are behind", {}, "A refresh is slow or stuck."),
    Case("RefreshBehind", "on time", refreshed(NOW) + series("up", 1)),
    Case("RefreshBehind", "on a nightly schedule", refreshed(0, interval=DAY) + series("up", 1)),
    Case("RefreshBehind", "already failing", refreshed(0) + series("up", 0)),
    Case("RecountBehind", "a backlog", recounted(3 * HOUR), "loans: recounts are behind", {},
         "Some counts were last checked 3h 0m 0s ago, so late changes to old rows may be missing."),
    Case("RecountBehind", "keeping up", recounted(HOUR)),
    Case("RecountBehind", "on a nightly schedule", recounted(DAY, interval=DAY)),
    Case("CatchingUp", "for hours", series("catching_up", 1), "loans: past rows keep changing"),
    Case("CatchingUp", "caught up", series("catching_up", 0)),
    Case("StateUnavailable", "down", series("state_up", 0), "loans: the state database cannot be used"),
    Case("StateUnavailable", "up", series("state_up", 1)),
    Case("ExporterAbsent", "never seen", [], "fairness-exporter is not being scraped",
         NO_MODEL | {"job": ""}),
    Case("ExporterAbsent", "gone", series("build_info", "1+0x10 stale", model=""),
         "fairness-exporter is not being scraped (job fx)", NO_MODEL),
    Case("ExporterAbsent", "gone while another job is up",
         series("build_info", "1+0x10 stale", model="") + series("build_info", 1, model="", job="other"),
         "fairness-exporter is not being scraped (job fx)", NO_MODEL),
    Case("ExporterAbsent", "one replica is left",
         series("build_info", "1+0x10 stale", model="", on="a") + series("build_info", 1, model="", on="b")),
    Case("ConfigReloadFailed", "refused", series("config_last_reload_successful", 0, model=""),
         "fairness-exporter refused its new config (job fx)", NO_MODEL),
    Case("ConfigReloadFailed", "a scrape is missed",
         series("config_last_reload_successful", MISSED.format(0), model=""),
         "fairness-exporter refused its new config (job fx)", NO_MODEL),
    Case("ConfigReloadFailed", "accepted", series("config_last_reload_successful", 1, model="")),
    Case("RetrainFailed", "failed", job("failed"), "loans: the retraining job ended as failed",
         {"status": "failed"}),
    Case("RetrainFailed", "a scrape is missed", job("failed", at=MISSED.format(0)),
         "loans: the retraining job ended as failed", {"status": "failed"}),
    Case("RetrainFailed", "promoted", job("promoted")),
    Case("RetrainFailed", "long ago", job("failed", at=-2 * DAY)),
    Case("RetrainRejected", "rejected", job("rejected"), "loans: the retrained model was rejected",
         {"status": "rejected"}),
    Case("RetrainRejected", "accepted", job("accepted")),
    Case("RetrainGivenUp", "given up", series("retrain_given_up", 1), "loans: retraining has given up"),
    Case("RetrainGivenUp", "still trying", series("retrain_given_up", 0)),
]
# fmt: on
