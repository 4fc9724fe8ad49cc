"""The status of each rule and model, and the tables of rules, accepted disparities and withheld numbers.

A status is computed in PromQL as one number, which the panels show as a coloured word.
"""

from enum import IntEnum

from exporter.metrics.results import EXPLANATIONS, Reason

from .panels import GREY, WITHHELD, Json, Words, as_words, table
from .promql import EVERY_MODEL, RULE, SUBJECT, any_of, gauge, overdue


class DashboardStatus(IntEnum):
    """The status of a rule or a model, from least to most urgent. A model has the highest status of its parts."""

    NOT_JUDGED = 0
    FINE = 1
    ACCEPTED = 2
    PAST = 3
    WITHHELD = 4
    SILENT = 5
    WIDENING = 6
    SUSPECTED = 7
    CATCHING_UP = 8
    FAILING = 9
    BREACH = 10


STATUS_WORDS: Words = {
    DashboardStatus.NOT_JUDGED.value: ("Nothing judged", GREY),
    DashboardStatus.FINE.value: ("Within limits", "green"),
    DashboardStatus.ACCEPTED.value: ("Accepted", "blue"),
    DashboardStatus.PAST.value: ("Past a limit, may be chance", "light-blue"),
    DashboardStatus.WITHHELD.value: (WITHHELD, GREY),
    DashboardStatus.SILENT.value: ("Predictions stopped", GREY),
    DashboardStatus.WIDENING.value: ("Widening", "yellow"),
    DashboardStatus.SUSPECTED.value: ("Suspected", "orange"),
    DashboardStatus.CATCHING_UP.value: ("Catching up", GREY),
    DashboardStatus.FAILING.value: ("Refresh failing", "purple"),
    DashboardStatus.BREACH.value: ("Breach", "red"),
}

# The reasons for withholding a number that point to a fault.
# The other reasons are routine, such as a small group, or declared in the config.
_FAULTS = (
    Reason.UNUSABLE_ROWS,
    Reason.SELECTIVE_OUTCOMES,
    Reason.OUTCOMES_FOLLOW_PREDICTIONS,
    Reason.TOO_MANY_GROUPS,
    Reason.STALE,
)
_SUBJECT = f"model, {SUBJECT}"
_LIMIT_LABELS = "model, class, metric, window, attribute"
_UNTIL = "accepted_until_timestamp_seconds"
_DATE: Json = {"unit": "dateTimeAsIso", "noValue": "–"}  # Grafana takes a time in milliseconds


def _as_status(status: DashboardStatus, series: str) -> str:
    """Returns an expression that has the number of `status` wherever `series` has a value."""
    return f"({series}) * 0 + {status.value}"


def _join_limit(side: str, scope: tuple[str, ...]) -> str:
    """Returns the right-hand side of a binary operation that pairs each group with its rule's `min` or `max`."""
    return f"on ({_LIMIT_LABELS}) group_left () " + gauge("limit", _LIMIT_LABELS, *scope, f'side="{side}"')


def _rule_statuses(*scope: str) -> str:
    """Returns an expression for the status of each rule and group. `or` keeps the first status that applies."""
    value = gauge("rule_value", _SUBJECT, *scope)
    statuses = {
        DashboardStatus.BREACH: f"{gauge('breach', _SUBJECT, *scope)} == 1",
        DashboardStatus.SUSPECTED: f"{gauge('suspected', _SUBJECT, *scope)} == 1",
        DashboardStatus.WIDENING: f"{gauge('widening', _SUBJECT, *scope)} == 1",
        DashboardStatus.WITHHELD: f"{gauge('rule_judged', f'model, {RULE}', *scope)} == 0",
        DashboardStatus.ACCEPTED: f"{gauge('accepted', _SUBJECT, *scope, pick='min')} == 1",
        DashboardStatus.PAST: f"{value} < {_join_limit('min', scope)} or {value} > {_join_limit('max', scope)}",
        DashboardStatus.FINE: value,
    }
    return "\nor ".join(_as_status(status, series) for status, series in statuses.items())


def model_statuses(*scope: str) -> str:
    """Returns an expression for the status of each model that the matchers in `scope` select."""
    faults = f"reason=~{any_of(reason.label for reason in _FAULTS)}"
    parts = [
        _as_status(DashboardStatus.FAILING, gauge("up", "model", *scope, pick="min") + " == 0"),
        _as_status(DashboardStatus.CATCHING_UP, gauge("catching_up", "model", *scope) + " == 1"),
        _as_status(DashboardStatus.SILENT, overdue(lambda name: gauge(name, "model", *scope))),
        _as_status(DashboardStatus.WITHHELD, gauge("withheld", "model", *scope, faults)),
        _as_status(DashboardStatus.NOT_JUDGED, gauge(EVERY_MODEL, "model", *scope)),
        _rule_statuses(*scope),
    ]
    return "max by (model) (" + "\nor ".join(parts) + ")"


def _limit_in_force(rows: str, side: str, scope: tuple[str, ...]) -> str:
    """Returns an expression for each row's `min` or `max`, which is that of its acceptance if it has one."""
    accepted = gauge("accepted_limit", _SUBJECT, *scope, f'side="{side}"')
    return f"{accepted} and {rows}\nor {rows} * 0 + {_join_limit(side, scope)}"


def _accepted_until(rows: str, scope: tuple[str, ...]) -> str:
    """Returns an expression for when each row's acceptance expires: that for its segment, or else that for all."""
    in_force = f"({gauge(_UNTIL, _SUBJECT, *scope)} > time())"
    for_all_segments = f"({gauge(_UNTIL, f'{_LIMIT_LABELS}, group', *scope, 'segment=""')} > time())"
    return (
        f"1000 * ({in_force} and {rows}\nor {rows} * 0 + on ({_LIMIT_LABELS}, group) group_left () {for_all_segments})"
    )


def rules_table(
    title: str, about: str, *scope: str, above: DashboardStatus = DashboardStatus.NOT_JUDGED, empty: str
) -> Json:
    """Returns a table of the rules and groups whose status is higher than `above`, with their values and limits."""
    rows = f"(({_rule_statuses(*scope)}) > {above.value})"
    group = "model, segment, window, attribute, group"
    columns = {
        "State": rows,
        "Value now": f"{gauge('rule_value', _SUBJECT, *scope)} and {rows}",
        "95% from": gauge("rule_bound", _SUBJECT, *scope, 'side="lower"') + f" and {rows}",
        "95% to": gauge("rule_bound", _SUBJECT, *scope, 'side="upper"') + f" and {rows}",
        "Least allowed": _limit_in_force(rows, "min", scope),
        "Most allowed": _limit_in_force(rows, "max", scope),
        "Accepted until": _accepted_until(rows, scope),
        "People": f"{rows} * 0 + on ({group}) group_left () {gauge('people', group, *scope)}",
    }
    styles: dict[str, Json] = {name: {"decimals": 3, "noValue": "–"} for name in columns}
    styles |= {"State": as_words(STATUS_WORDS), "Value now": {"decimals": 3, "noValue": WITHHELD}}
    styles |= {"Accepted until": _DATE, "People": {"decimals": 0, "noValue": "–"}}
    return table(title, about, _SUBJECT, columns, styles=styles, empty=empty)


def accepted_table(*scope: str) -> Json:
    """Returns a table of the acceptances in the config, with their dates and whether they have expired."""
    until = gauge(_UNTIL, _SUBJECT, *scope, pick="min")
    states: Words = {0: ("Accepted", "blue"), 1: ("Expired", "orange")}
    return table(
        "Accepted disparities",
        "Known disparities with a looser limit of their own, which also holds for the intersections within the group. "
        "Accepted does not mean fair. Once one has expired, the rule's own limit applies again.",
        _SUBJECT,
        {"State": f"{until} <= bool time()", "Accepted until": f"1000 * {until}"},
        styles={"State": as_words(states), "Accepted until": _DATE},
        empty="None are reported",
    )


def withheld_table(*scope: str) -> Json:
    """Returns a table of what is withheld, with the reason and the number of windows that it affects."""
    labels = "model, segment, feature, attribute, group, reason"
    reasons: Words = {
        reason.label: (f"{reason.label}: {text}", "orange" if reason in _FAULTS else GREY)
        for reason, text in EXPLANATIONS.items()
    }
    return table(
        "What is withheld, and why",
        "A number that would be undefined, stale or biased is left out. Grey reasons are routine. "
        "Orange ones are faults: those people are not monitored until the data or the config is fixed.",
        labels,
        {"Windows": f"count by ({labels}) ({gauge('withheld', f'{labels}, window', *scope)})"},
        styles={"reason": {**as_words(reasons), "custom.width": 640}},
        empty="Nothing is reported as withheld",
    )
