"""Where today's output differs from that of release 0.1.0 on purpose. The changelog tells users of each."""

from typing import NamedTuple


class Difference(NamedTuple):
    """Golden values that may have changed or gone.

    `name` is a series, or a section and field of the audit such as "groups.accuracy"; `*` is a wildcard. `labels`
    narrows it to the series or records that have them. For example:

        Difference("fairness_accuracy_gap*", {"model": "routing"}, "The reference is now the largest group.")
    """

    name: str
    labels: dict[str, str]
    why: str


_DISTANCE = "The gap, and its interval, are the distance to the one reference that it names."
_NO_DIRECTION = "A class without a direction has no metric that calls it favorable."
_DIRECTED_METRICS = "favorable_rate", "unfavorable_rate_ratio*", "treatment_equality_gap*"

INTENDED_DIFFERENCES = [
    Difference("fairness_recount_every_seconds", {}, "The default is 12 hours for every log."),
    Difference("*[._]equalized_odds_gap*", {}, _DISTANCE),
    *(Difference(f"*[._]{metric}", {"model": "routing"}, _NO_DIRECTION) for metric in _DIRECTED_METRICS),
    Difference("groups.references", {"model": "routing"}, _NO_DIRECTION),
    Difference("groups.withheld", {"model": "routing"}, _NO_DIRECTION),
]
