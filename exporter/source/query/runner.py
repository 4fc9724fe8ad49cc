"""Runs a counting statement in its cheapest form, and again in a more careful one if its rows show the need."""

from dataclasses import replace

from exporter.core.counts import CONFLICT, Aggregation
from exporter.source.connection import Row, Session
from exporter.source.dialects.base import ColumnType
from exporter.source.query.counting import CountingStatement
from exporter.source.query.selection import IdRange, OutcomeRepeats, Selection
from exporter.source.schema.expressions import UNSEEN

_MAX_RETRIES = 3  # how often one statement is run again after learning new spellings


class TooManyValuesError(Exception):
    """A statement fetched no cells, and must be run again without these aggregations."""

    def __init__(self, aggregations: set[Aggregation]) -> None:
        self.aggregations = aggregations


class QueryRunner:
    """Runs a counting statement in the cheapest form whose answer can be shown to be right.

    It remembers how a model's outcomes have repeated, so that a cheaper form fails only once.
    """

    def __init__(self) -> None:
        self._repeats = OutcomeRepeats.NONE

    def rows(self, session: Session, statement: CountingStatement, selection: Selection, bucket: str) -> list[Row]:
        """Returns the rows of the statement, which is run again for as long as they show a need for it."""
        schema = selection.schema
        if statement.reads_outcomes and selection.with_outcomes:
            selection = with_size_and_ids(session, selection)
        if selection.size == 0:
            return []
        selection = _plain_unless_ids_repeat(session, selection)
        # A plain join counts a prediction once for each of its outcome rows, which only a known size can show.
        can_join_plainly = selection.size and schema.dialect.joins_without_index
        cheapest = OutcomeRepeats.NONE if can_join_plainly else OutcomeRepeats.AGREEING
        retries = 0
        while True:
            selection = replace(selection, repeats=max(self._repeats, cheapest))
            session.prefer_hashing(on=selection.repeats is not OutcomeRepeats.CORRECTED)
            rows = session.rows(statement.sql(selection, bucket))
            if not rows:
                return []
            if too_many_values := statement.too_many_values(rows[0]):
                raise TooManyValuesError(too_many_values)
            if rows[0][statement.positions.bucket] is None:
                return []

            unresolved = statement.unresolved_codes(rows)
            outcomes_may_disagree = ("y", CONFLICT) in unresolved or ("y", UNSEEN) in unresolved
            if selection.size not in (None, statement.rows_counted(rows)):
                if selection.repeats is OutcomeRepeats.NONE:
                    self._repeats = OutcomeRepeats.AGREEING
                else:
                    selection = replace(selection, ids=None, size=None)  # a file has changed since it was measured
            elif retries < _MAX_RETRIES and _learn_spellings(session, selection, unresolved):
                retries += 1
            elif outcomes_may_disagree and schema.inserted_at and selection.repeats is OutcomeRepeats.AGREEING:
                self._repeats = OutcomeRepeats.CORRECTED
            else:
                return rows


def _plain_unless_ids_repeat(session: Session, selection: Selection) -> Selection:
    """Returns a selection that looks for duplicates only if there are any, since to tell them apart costs more."""
    since = selection.duplicates_since
    if since is None or session.rows(selection.select_repeated_ids(since))[0][0]:
        return selection
    return replace(selection, duplicates_since=None)


def _learn_spellings(session: Session, selection: Selection, unresolved: set[tuple[str, int]]) -> bool:
    """Fetches the spellings that a statement did not know, and returns whether any was learned."""
    schema = selection.schema
    coded_columns = {"p": schema.prediction, "y": schema.label, "decision": schema.decision}
    with_unseen = [coded_columns[name] for name, code in unresolved if code == UNSEEN]
    learned = False
    for table, coded in schema.spelled_columns():
        if coded in with_unseen:
            values = selection.select_from(table, f"{coded.stored} AS v, {coded.sql} AS code")
            spellings = session.rows(schema.commonest(f"({values}) r WHERE code = {UNSEEN}"))
            learned |= coded.learn(row[0] for row in spellings)
    return learned


def with_size_and_ids(session: Session, selection: Selection) -> Selection:
    """Returns a selection with its size and the range of its ids, which make the join to its outcomes cheaper.

    It is returned as it is if it has no such join, or if the engine does not hold the rows still for the session.
    """
    schema = selection.schema
    if not (schema.id and schema.outcome_id and schema.dialect.has_snapshots):
        return selection
    if schema.outcomes:  # the next statement reads them, under the snapshot that this one takes
        session.lock([table.select("1", "1 = 0") for table in (schema.predictions, schema.outcomes)])
    columns = "COUNT(*)"
    if schema.id.type is ColumnType.INTEGER:
        columns += f", MIN({schema.id.sql}), MAX({schema.id.sql})"
    [(size, *ends)] = session.rows(selection.select_from(schema.predictions, columns))
    if not ends or not all(isinstance(end, int) for end in ends):
        return replace(selection, size=size)
    low, high = ends
    return replace(selection, size=size, ids=IdRange(low, high, dense=high - low < 3 * size + 1000))
