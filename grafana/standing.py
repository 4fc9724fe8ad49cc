"""How rules and models stand, as one number that panels show as a coloured word."""

from enum import IntEnum

from exporter.metrics.results import EXPLANATIONS, Reason

from .panels import GREY, WITHHELD, Json, Words, as_words, table
from .promql import EVERY_MODEL, RULE, SUBJECT, any_of, gauge, overdue


class State(IntEnum):
    """A model is in the highest state that any part of it is in."""

    NOT_JUDGED = 0
    FINE = 1
    PAST = 2
    WITHHELD = 3
    SILENT = 4
    WIDENING = 5
    SUSPECTED = 6
    FAILING = 7
    BREACH = 8


WORDS: Words = {
    State.NOT_JUDGED.value: ("Nothing judged", GREY),
    State.FINE.value: ("Within limits", "green"),
    State.PAST.value: ("Past a limit, may be chance", "light-blue"),
    State.WITHHELD.value: (WITHHELD, GREY),
    State.SILENT.value: ("Predictions stopped", GREY),
    State.WIDENING.value: ("Widening", "yellow"),
    State.SUSPECTED.value: ("Suspected", "orange"),
    State.FAILING.value: ("Refresh failing", "purple"),
    State.BREACH.value: ("Breach", "red"),
}

# The other reasons are routine, such as a small group, or declared in the config.
_FAULTS = (
    Reason.UNUSABLE_ROWS,
    Reason.SELECTIVE_OUTCOMES,
    Reason.OUTCOMES_FOLLOW_PREDICTIONS,
    Reason.TOO_MANY_GROUPS,
    Reason.STALE,
)
_SUBJECT = f"model, {SUBJECT}"
_LIMITED = "model, class, metric, window, attribute"


def _as(state: State, series: str) -> str:
    return f"({series}) * 0 + {state.value}"


def _limit(side: str, scope: tuple[str, ...]) -> str:
    return f"on ({_LIMITED}) group_left () " + gauge("limit", _LIMITED, *scope, f'side="{side}"')


def rule_states(*scope: str) -> str:
    """The state of each rule and group. `or` keeps the first that applies."""
    value = gauge("rule_value", _SUBJECT, *scope)
    states = {
        State.BREACH: f"{gauge('breach', _SUBJECT, *scope)} == 1",
        State.SUSPECTED: f"{gauge('suspected', _SUBJECT, *scope)} == 1",
        State.WIDENING: f"{gauge('widening', _SUBJECT, *scope)} == 1",
        State.WITHHELD: f"{gauge('rule_judged', f'model, {RULE}', *scope)} == 0",
        State.PAST: f"{value} < {_limit('min', scope)} or {value} > {_limit('max', scope)}",
        State.FINE: value,
    }
    return "\nor ".join(_as(state, series) for state, series in states.items())


def model_states(*scope: str) -> str:
    faults = f"reason=~{any_of(reason.label for reason in _FAULTS)}"
    parts = [
        _as(State.FAILING, gauge("up", "model", *scope, pick="min") + " == 0"),
        _as(State.SILENT, overdue(lambda name: gauge(name, "model", *scope))),
        _as(State.WITHHELD, gauge("withheld", "model", *scope, faults)),
        _as(State.NOT_JUDGED, gauge(EVERY_MODEL, "model", *scope)),
        rule_states(*scope),
    ]
    return "max by (model) (" + "\nor ".join(parts) + ")"


def rules_table(title: str, about: str, *scope: str, above: State = State.NOT_JUDGED, empty: str) -> Json:
    rows = f"(({rule_states(*scope)}) > {above.value})"
    columns = {
        "State": rows,
        "Value now": f"{gauge('rule_value', _SUBJECT, *scope)} and {rows}",
        "95% from": gauge("rule_bound", _SUBJECT, *scope, 'side="lower"') + f" and {rows}",
        "95% to": gauge("rule_bound", _SUBJECT, *scope, 'side="upper"') + f" and {rows}",
        "Least allowed": f"{rows} * 0 + {_limit('min', scope)}",
        "Most allowed": f"{rows} * 0 + {_limit('max', scope)}",
    }
    styles: dict[str, Json] = {name: {"decimals": 3, "noValue": "–"} for name in columns}
    styles |= {"State": as_words(WORDS), "Value now": {"decimals": 3, "noValue": WITHHELD}}
    return table(title, about, _SUBJECT, columns, styles=styles, empty=empty)


def withheld_table(*scope: str) -> Json:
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
