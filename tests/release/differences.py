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


INTENDED_DIFFERENCES: list[Difference] = []
