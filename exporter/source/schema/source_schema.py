"""A model's config, resolved against the live database into SQL expressions."""

from dataclasses import replace

from exporter.config.columns import Outcomes
from exporter.config.model import Model
from exporter.config.types import Sql
from exporter.core.counts import ABSENT_NEGATIVE, ABSENT_POSITIVE, NEGATIVE, POSITIVE, UNKNOWN, AggregationKind
from exporter.core.errors import ConfigError
from exporter.core.values import normalise_answer
from exporter.source.connection import Database
from exporter.source.dialects.base import ColumnType
from exporter.source.schema import expressions
from exporter.source.schema.expressions import CodedClasses, CodedColumn, CodedSpellings, Dimension, as_stored, grouping
from exporter.source.schema.tables import Column, Table
from exporter.source.schema.times import TimeColumn, time_column

MAX_VERSIONS = 1000
SPELLINGS_AT_ONCE = 200


class SourceSchema:
    """Making one reads only names, types and aggregates of small samples."""

    def __init__(self, database: Database, name: str, model: Model) -> None:
        self.model = model
        self.key = f"models.{name}"
        self.dialect = database.dialect
        written = model.predictions
        table = self.predictions = Table(database, f"{self.key}.predictions", written)
        self.time = time_column(table, self._column("time", written.time), written.timezone)
        self.id = self._column("id", written.id) if written.id else None
        self.score = self._column("score", written.score) if written.score else None
        self.prediction = self._prediction()
        self.decision = self._decision()
        self.weight = self._weight()
        self.attributes = self._attributes()
        self.segment = self._dimension("split_by", model.split_by, model.max_segments)
        self.levels = {
            AggregationKind.VERSIONS: self._dimension("predictions.version", written.version, MAX_VERSIONS),
            AggregationKind.STRATA: self._dimension("control", model.control, model.max_groups),
        }
        self.features = {
            feature: table.column(f"{self.key}.features.{feature}", options.expression(feature))
            for feature, options in model.features.items()
        }
        self.outcomes: Table | None = None  # only when they have a table of their own
        self.outcome_id: Column | None = None
        self.inserted_at: TimeColumn | None = None
        self._ids_known = True
        self.label: CodedColumn | None = None
        self.target: Column | None = None  # a regression's outcome
        if model.outcomes:
            self._map_outcomes(model.outcomes)

    @property
    def settled(self) -> bool:
        """False while an empty table hides the form of its times, or the type of its ids."""
        ordered = self.model.outcomes is not None and self.model.outcomes.inserted_at is not None
        return self.time is not None and self._ids_known and (self.inserted_at is not None or not ordered)

    @property
    def favorable_code(self) -> int:
        return NEGATIVE if self.model.favorable == "negative" else POSITIVE

    def outcome(self, code: int | None, prediction: str | int) -> str | int:
        """What a fetched outcome code means. NULL is no outcome row, or no label in the predictions' own table."""
        outcomes = self.model.outcomes
        if outcomes is None or self.label is None:
            return UNKNOWN
        observed = outcomes.observed_when != "favorable" or prediction == self.favorable_code
        if code is None and outcomes.absent_means != "unknown" and observed:
            positive = (outcomes.absent_means == "favorable") == (self.favorable_code == POSITIVE)
            return ABSENT_POSITIVE if positive else ABSENT_NEGATIVE
        return self.label.meaning(code)

    def _column(self, key: str, written: str | Sql) -> Column:
        return self.predictions.column(f"{self.key}.predictions.{key}", written)

    def _dimension(self, key: str, written: str | Sql | None, cap: int) -> Dimension | None:
        table = self.predictions
        return as_stored(table, table.column(f"{self.key}.{key}", written), cap) if written else None

    def _attributes(self) -> dict[str, Dimension]:
        table, dimensions = self.predictions, {}
        for name, options in self.model.attributes.items():
            column = table.column(f"{self.key}.attributes.{name}", options.expression(name))
            dimensions[name] = grouping(table, column, options, self.model.max_groups)
        return dimensions

    def _coder(self, table: Table, column: Column, positive: frozenset[str], negative: frozenset[str]) -> CodedColumn:
        if self.model.task == "regression":
            return expressions.coded_numbers(self.dialect, column)
        binary = self.model.task == "binary"
        words = (
            expressions.two_sided(self.dialect, column, positive, negative)
            if binary
            else CodedClasses(self.dialect, column)
        )
        words.learn(row[0] for row in table.database.rows(self.commonest(table.sample(words.stored)), column.key))
        return words

    def commonest(self, relation: str, rows: int = SPELLINGS_AT_ONCE) -> str:
        """SQL for the commonest values of a relation's column `v`, with their counts."""
        return f"SELECT v, COUNT(*) FROM {relation} GROUP BY v ORDER BY COUNT(*) DESC, v {self.dialect.first(rows)}"

    def _prediction(self) -> CodedColumn:
        written = self.model.predictions
        if written.prediction is not None:
            column = self._column("prediction", written.prediction)
            if self.model.task == "regression":
                self.score = column
            return self._coder(self.predictions, column, *written.lists)
        assert self.score is not None
        assert written.threshold is not None
        limit = written.threshold
        return expressions.thresholded(
            self.dialect, self.score, limit if isinstance(limit, float) else self._column("threshold", limit)
        )

    def _decision(self) -> CodedColumn | None:
        """Read by the predictions' lists, and by the yes/no words where those lists leave them free."""
        written = self.model.predictions
        if written.decision is None:
            return None
        positive, negative = written.lists
        if not (positive | negative) & {"0", "1"}:
            positive, negative = positive | {"1"}, negative | {"0"}
        return self._coder(self.predictions, self._column("decision", written.decision), positive, negative)

    def _weight(self) -> str | dict[int, float] | None:
        """1 ÷ the sample rate: SQL that is NULL for an invalid rate, or a number for each prediction code."""
        rate = self.model.predictions.sample_rate
        if rate is None:
            return None
        if isinstance(rate, float):
            return f"CAST({self.dialect.literal(1 / rate)} AS {self.dialect.double_type})"
        if isinstance(rate, dict):
            weights: dict[int, float] = {}
            for name, share in rate.items():
                if weights.setdefault(self._class_code(name), 1 / share) != 1 / share:
                    raise ConfigError(f"{self.key}.predictions.sample_rate: one class has two rates; use a column")
            return weights
        column = self._column("sample_rate", rate)
        number = self.dialect.number(column.sql, column.type)
        return f"CASE WHEN {number} > 1e-12 AND {number} <= 1 THEN 1 / {number} END"

    def _class_code(self, name: str) -> int:
        if isinstance(self.prediction, CodedClasses):
            return self.prediction.code(name) or 0
        positive, negative = self.model.predictions.lists
        known = {"positive": POSITIVE, "negative": NEGATIVE}
        known |= dict.fromkeys(positive, POSITIVE) | dict.fromkeys(negative, NEGATIVE)
        if normalise_answer(name) not in known:
            raise ConfigError(f'{self.key}.predictions.sample_rate: no class "{name}"; choose from {", ".join(known)}')
        return known[normalise_answer(name)]

    def _map_outcomes(self, written: Outcomes) -> None:
        key, table = f"{self.key}.outcomes", self.predictions
        if written.id is not None and self.id is not None:
            table = self.outcomes = Table(table.database, key, written)
            self.outcome_id = table.column(f"{key}.id", written.id)
            if self.dialect.untyped:
                self._ids_known = bool(table.database.rows(f"{table.select('1')} {self.dialect.first(1)}", key))
            ids = (self.id, self.outcome_id)
            if ids[0].type is not ids[1].type and not all(column.type.numeric for column in ids):
                self.id, self.outcome_id = (
                    c
                    if c.type is ColumnType.TEXT
                    else replace(c, sql=self.dialect.text(c.sql), type=ColumnType.TEXT, name=None)
                    for c in ids
                )
        if written.inserted_at is not None:
            column = table.column(f"{key}.inserted_at", written.inserted_at)
            self.inserted_at = time_column(table, column, self.model.predictions.timezone)
        good, bad = written.lists
        positive_is_good = self.favorable_code == POSITIVE
        if written.label is None:
            self.label = CodedColumn(str(int((written.absent_means == "unfavorable") == positive_is_good)))
            return
        column = table.column(f"{key}.label", written.label)
        self.label = self._coder(table, column, *((good, bad) if positive_is_good else (bad, good)))
        if self.model.task == "regression":
            self.target = column

    def vocabularies(self) -> list[tuple[Table, CodedSpellings]]:
        own = self.predictions
        coders = ((own, self.prediction), (own, self.decision), (self.outcomes or own, self.label))
        return [(table, coder) for table, coder in coders if isinstance(coder, CodedSpellings)]
