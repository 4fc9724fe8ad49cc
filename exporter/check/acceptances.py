"""Notes on the disparities that a model's config accepts."""

from collections.abc import Iterator

from exporter.alarms.evaluation import Evaluation
from exporter.alarms.rules import Acceptance
from exporter.check.notes import Note, fact, limits_in_words, warning
from exporter.check.traffic import groups_to_name, rows_by_group
from exporter.core.counts import Counts
from exporter.core.durations import format_instant
from exporter.core.errors import suggest
from exporter.core.values import MISSING, RARE


def describe_acceptances(counts: Counts, evaluation: Evaluation) -> Iterator[Note]:
    """Yields each acceptance once, however many rules it loosens, with a warning if it applies to nobody."""
    distinct = dict.fromkeys((rule.metric, rule.class_, acceptance) for rule, acceptance in evaluation.accepted)
    for metric, class_, acceptance in distinct:
        of_class = f" of class {class_}" if class_ else ""
        in_segment = f' in "{acceptance.segment}"' if acceptance.segment else ""
        tense = "is" if evaluation.at < acceptance.until else "was"
        yield fact(
            f'For "{acceptance.group}" of {acceptance.attribute}{in_segment}, {metric}{of_class} '
            f"{limits_in_words(acceptance.min, acceptance.max)} {tense} accepted until "
            f"{format_instant(acceptance.until)}, by {acceptance.by}: {acceptance.reason}"
        )
        if absence := _absence(acceptance, counts, evaluation):
            yield warning(
                f"models.{evaluation.spec.model}.accepted: the entry for {metric} has no effect, as {absence}"
            )


def _absence(acceptance: Acceptance, counts: Counts, evaluation: Evaluation) -> str:
    """Returns a clause that says which of the acceptance's names never occurs, or nothing if they all do."""
    attribute, group, segment = acceptance.attribute, acceptance.group, acceptance.segment
    if segment is not None and segment not in counts.segments:
        shown = {table.scope.segment for table in evaluation.tables} - {"", MISSING, RARE}
        return f'the segment "{segment}" never occurs; {suggest(segment, sorted(shown))}'
    groups = rows_by_group(counts, attribute, segment)
    if not groups or group in groups:  # an attribute without any counts has a note of its own
        return ""
    common = groups_to_name(counts, attribute, evaluation.spec.min_group_size)
    choices = [name for name in common if name not in (group, MISSING)]
    in_segment = f' in "{segment}"' if segment else ""
    return f'"{group}" of {attribute} never occurs{in_segment}; {suggest(group, choices)}'
