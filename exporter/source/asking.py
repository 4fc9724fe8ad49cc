"""Runs a counting statement in the cheapest form whose answer can be shown to be right."""

from dataclasses import replace

from exporter.source.codes import UNSEEN
from exporter.source.counting import Statement
from exporter.source.database import Row, Session
from exporter.source.dialects.portable import Type
from exporter.source.selection import IdRange, Repeats, Selection
from exporter.tallies import CONFLICT, Tally

_MAX_LESSONS = 3  # in new spellings, for one statement


class CrowdedError(Exception):
    """The statement must be asked again without these tallies."""

    def __init__(self, tallies: set[Tally]) -> None:
        self.tallies = tallies


def bounded(session: Session, selection: Selection) -> Selection:
    """With its size and the range of its ids, where the engine holds those still for the session."""
    mapping = selection.mapping
    if not (mapping.id and mapping.outcome_id and mapping.dialect.snapshots) or selection.changed:
        return selection
    if mapping.outcomes:  # the next statement reads them, under the snapshot that this one takes
        session.lock([table.select("1", "1 = 0") for table in (mapping.predictions, mapping.outcomes)])
    ends = f", MIN({mapping.id.sql}), MAX({mapping.id.sql})" if mapping.id.type is Type.INTEGER else ""
    [(size, *ids)] = session.rows(selection.of(mapping.predictions, f"COUNT(*){ends}"))
    if not ids or not all(isinstance(end, int) for end in ids):
        return replace(selection, size=size)
    return replace(selection, size=size, ids=IdRange(ids[0], ids[1], dense=ids[1] - ids[0] < 3 * size + 1000))


class Asker:
    """Remembers how untidy a model's outcomes have been, so that a cheaper form fails only once."""

    def __init__(self) -> None:
        self._repeats = Repeats.NONE

    def rows(self, session: Session, statement: Statement, selection: Selection, bucket: str) -> list[Row]:
        mapping, lessons = selection.mapping, 0
        if statement.outcomes:
            selection = bounded(session, selection)
        if selection.size == 0:
            return []
        cheapest = Repeats.NONE if selection.size and mapping.dialect.joins_without_index else Repeats.AGREEING
        while True:
            selection = replace(selection, repeats=max(self._repeats, cheapest))
            session.prefer_hashing(on=selection.repeats is not Repeats.CORRECTED)
            rows = session.rows(statement.sql(selection, bucket))
            if rows and (crowded := statement.crowded(rows[0])):
                raise CrowdedError(crowded)
            if not rows or rows[0][statement.places.bucket] is None:
                return []
            doubts = statement.doubts(rows)
            if selection.size not in (None, statement.total(rows)):
                if selection.repeats is Repeats.NONE:
                    self._repeats = Repeats.AGREEING
                else:
                    selection = replace(selection, ids=None, size=None)  # a file has changed since it was bounded
            elif lessons < _MAX_LESSONS and _learn(session, selection, doubts):
                lessons += 1
            elif (
                selection.repeats is Repeats.AGREEING
                and mapping.inserted_at
                and doubts & {("y", CONFLICT), ("y", UNSEEN)}
            ):
                self._repeats = Repeats.CORRECTED
            else:
                return rows


def _learn(session: Session, selection: Selection, doubts: set[tuple[str, int]]) -> bool:
    """Look at the spellings that a statement did not know. Returns whether any was learned."""
    mapping = selection.mapping
    coders = {"p": mapping.prediction, "y": mapping.label, "decision": mapping.decision}
    unseen = [coders[name] for name, code in doubts if code == UNSEEN]
    learned = False
    for table, words in mapping.vocabularies():
        if words in unseen:
            coded = selection.of(table, f"{words.stored} AS v, {words.sql} AS code")
            found = session.rows(mapping.commonest(f"({coded}) r WHERE code = {UNSEEN}"))
            learned |= words.learn(row[0] for row in found)
    return learned
