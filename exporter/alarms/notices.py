"""What the counts suggest about the config, in the sentences that the log, the page, `audit` and `check` all show."""

import json

from exporter.alarms.evaluation import Evaluation
from exporter.core.durations import format_instant


def notices(evaluation: Evaluation) -> list[str]:
    """Returns a sentence for people who seem to recur, for names that seem changed, and for expired acceptances."""
    key = f"models.{evaluation.spec.model}"
    found = []
    if evaluation.panels:
        found.append(
            f"{key}.predictions.person: the same people seem to be scored again and again, since each group's rows "
            "and rates barely change from one round to the next. Only one round's rows count as evidence. Name the "
            "column that says who each row is about, or write person: false if nobody repeats"
        )
    for scope, names in evaluation.renamed.items():
        mapping = json.dumps(dict(sorted(names.items())), ensure_ascii=False)
        found.append(
            f"{key}.attributes.{scope.attribute}: groups seem to have been renamed, so the old names are no longer "
            f"compared. The pairs are a guess. If they are right, join them by adding to map: {mapping}"
        )
    segments = {None, *(table.scope.segment for table in evaluation.tables)}  # no report tells of another segment
    for rule, acceptance in evaluation.accepted:
        if acceptance.until <= evaluation.at and acceptance.segment in segments:
            where = f" in {acceptance.segment}" if acceptance.segment else ""
            found.append(
                f"{key}.accepted: the acceptance of {rule.metric} for {acceptance.attribute} = {acceptance.group}"
                f"{where} expired at {format_instant(acceptance.until)}, so the rule's own limit applies; "
                "renew or remove it"
            )
    return list(dict.fromkeys(found))
