"""What the counts show: how many predictions, in which groups, and whether the config names real ones."""

from collections import Counter
from collections.abc import Iterator

from exporter.check.notes import Note, counted, error, fact, listed, warning
from exporter.counts.counts import Counts
from exporter.drift.snapshot import Snapshot
from exporter.errors import suggest
from exporter.fairness.measure import UNUSABLE_REASONS
from exporter.fairness.spec import AttributeSpec
from exporter.tallies import ABSENT_NEGATIVE, NEGATIVE, POSITIVE, TOTAL, Cell, Kind, Tally
from exporter.values import AMBIGUOUS_GROUP, MISSING
from exporter.wiring import Wired

_ENOUGH_TO_TELL = 100  # outcomes of each prediction
_CLEARLY_WORSE = 0.1


def rows_by_cell(counts: Counts, tally: Tally, span: tuple[int, int]) -> Counter[Cell]:
    """Over all segments."""
    rows = Counter[Cell]()
    for (kept, _), sheet in counts.sheets.items():
        if kept == tally:
            rows.update(dict(zip(sheet.cells, map(round, sheet.total(*span)[:, 0].tolist()), strict=True)))
    return +rows


def describe_traffic(wired: Wired, counts: Counts, snapshot: Snapshot) -> Iterator[Note]:
    key, window = f"models.{wired.name}", snapshot.windows[-1]
    recent, matured = (rows_by_cell(counts, TOTAL, span) for span in (window.recent, window.matured))
    positive = sum(rows for cell, rows in recent.items() if cell.prediction == POSITIVE)
    share = f", {positive / recent.total():.1%} of them positive" if recent and wired.model.task == "binary" else ""
    segments = f", in {counted(len(counts.segments), 'segment')}" if wired.model.split_by else ""
    yield fact(f"The {window.name} window holds {counted(recent.total(), 'prediction')}{share}{segments}.")
    if wired.model.outcomes:
        stored = sum(rows for cell, rows in matured.items() if cell.labelled)
        yield fact(f"Of {counted(matured.total(), 'matured prediction')}, {stored:,} have an outcome stored.")
        if matured and not stored:
            yield warning(f"{key}.outcomes: no matured prediction has one; if they come later, lengthen matures_after")
        if wired.model.task == "binary" and _worse_than_chance(matured):
            yield warning(
                f"{key}.outcomes: as they are read, the predictions are worse than chance; "
                "check that favorable, and the lists of predictions and labels, are the right way round"
            )
    for reason, rows in snapshot.unusable.items():
        if rows:
            yield warning(f"{key}: {counted(rows, 'row')} left out as {reason}. {UNUSABLE_REASONS[reason]}")
    for attribute in wired.spec.attributes:
        groups = Counter[str]()
        everything = window.matured[0], window.recent[1]
        for cell, number in rows_by_cell(counts, Tally(Kind.OUTCOMES, attribute.name), everything).items():
            groups[cell.group] += number
        if groups:
            yield from _groups(wired, attribute, groups)
        taken = {v for scope, rows in snapshot.non_answers.items() if scope.attribute == attribute.name for v in rows}
        if quoted := [f'"{value}"' for value in sorted(taken)]:
            yield fact(f"In {attribute.name}, these are taken as {MISSING} unless map names them: {listed(quoted)}.")


def _worse_than_chance(matured: Counter[Cell]) -> bool:
    known, positive = Counter[str | int](), Counter[str | int]()
    for cell, rows in matured.items():
        if isinstance(cell.outcome, int) and cell.outcome >= 0:
            known[cell.prediction] += rows
            positive[cell.prediction] += rows * (cell.outcome % ABSENT_NEGATIVE)
    if min(known[POSITIVE], known[NEGATIVE]) < _ENOUGH_TO_TELL:
        return False
    return positive[NEGATIVE] / known[NEGATIVE] - positive[POSITIVE] / known[POSITIVE] > _CLEARLY_WORSE


def _groups(wired: Wired, attribute: AttributeSpec, groups: Counter[str]) -> Iterator[Note]:
    """A name rarer than min_group_size could identify someone, so it is counted and not shown."""
    total, name, reference = groups.total(), attribute.name, attribute.reference
    common = [g for g, rows in groups.most_common() if rows >= wired.spec.min_group_size or g == MISSING]
    shares = [f'"{group}" {groups[group] / total:.1%}' for group in common]
    if rare := len(groups) - len(common):
        shares.append(counted(rare, "rare name"))
    against = f'"{reference}"' if reference else "the best-off"
    yield fact(f"The groups of {name} are {listed(shares)}. Each is compared with {against}.")
    if name not in wired.model.attributes:
        return
    key, choices = f"models.{wired.name}.attributes.{name}", [group for group in common if group != MISSING]
    if AMBIGUOUS_GROUP in common and AMBIGUOUS_GROUP not in attribute.named:
        yield warning(
            f'{key}: "{AMBIGUOUS_GROUP}" is compared as a group, but is never the reference by default; '
            f"map it to {MISSING} if it means no answer, or else to its full name"
        )
    if reference and reference not in groups:
        yield error(
            f'{key}.reference: "{reference}" never occurs, so nothing is compared; {suggest(reference, choices)}'
        )
    for group in attribute.population:
        if group not in groups:
            yield warning(f'{key}.population: "{group}" never occurs, so its share reads 0; {suggest(group, choices)}')
