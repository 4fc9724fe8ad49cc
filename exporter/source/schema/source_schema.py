"""Resolves the columns that a model's config names against the live database, into SQL expressions."""

from dataclasses import replace

from exporter.config.columns import Outcomes
from exporter.config.model import ModelConfig
from exporter.config.types import Sql
from exporter.core.counts import ABSENT_NEGATIVE, ABSENT_POSITIVE, NEGATIVE, POSITIVE, UNKNOWN, AggregationKind
from exporter.core.errors import ConfigError
from exporter.core.values import normalise_answer
from exporter.source.connection import Database
from exporter.source.dialects.base import ColumnType
from exporter.source.schema.expressions import (
    CodedClasses,
    CodedColumn,
    CodedSpellings,
    Dimension,
    coded_binary,
    coded_by_threshold,
    coded_numbers,
    configured_dimension,
    stored_dimension,
)
from exporter.source.schema.tables import Column, Table
from exporter.source.schema.times import TimeColumn, time_column

MAX_VERSIONS = 1000
_SPELLINGS_AT_ONCE = 200


class SourceSchema:
    """A source schema is the tables and columns of one model, as they were found in the database.

    Making one reads only names, types, and aggregates of small samples.
    """

    def __init__(self, database: Database, name: str, model: ModelConfig) -> None:
        self.model = model
        self.key = f"models.{name}"
        self.dialect = database.dialect

        written = model.predictions
        self.predictions = Table(database, f"{self.key}.predictions", written)
        self.time = time_column(self.predictions, self._column("time", written.time), written.timezone)
        self.id = self._column("id", written.id) if written.id else None
        self.person = self._column("person", written.person) if written.person else None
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
            feature: self.predictions.column(f"{self.key}.features.{feature}", options.expression(feature))
            for feature, options in model.features.items()
        }

        self.outcomes: Table | None = None  # only when they have a table of their own
        self.outcome_id: Column | None = None
        self.inserted_at: TimeColumn | None = None
        self.label: CodedColumn | None = None
        self.target: Column | None = None  # a regression's outcome
        self._id_type_known = True
        if model.outcomes:
            self._resolve_outcomes(model.outcomes)

    @property
    def fully_resolved(self) -> bool:
        """Whether all is known. It is not while an empty table hides the form of its times, or the type of its ids."""
        wants_inserted_at = self.model.outcomes is not None and self.model.outcomes.inserted_at is not None
        if wants_inserted_at and self.inserted_at is None:
            return False
        return self.time is not None and self._id_type_known

    @property
    def id_as_integer(self) -> str | None:
        """SQL for an integer that a prediction's id determines, or None without an id or a checksum of it."""
        if self.id is None:
            return None
        if self.id.type is ColumnType.INTEGER:
            return self.id.sql
        return self.dialect.checksum(self.dialect.text(self.id.sql))

    @property
    def favorable_code(self) -> int:
        return NEGATIVE if self.model.favorable == "negative" else POSITIVE

    def exact_id(self, column: Column) -> str:
        """Returns an id in a form that is equal only for the same id, and NULL where it is blank."""
        if column.type is not ColumnType.TEXT:
            return column.sql
        return self.dialect.exact(f"CASE WHEN {column.sql} <> '' THEN {column.sql} END", column.type)

    def outcome_meaning(self, code: int | None, prediction: str | int) -> str | int:
        """Returns what a fetched outcome code stands for in a cell of the counts.

        The code is None where there is no outcome row, or no label in the predictions' own table.
        """
        outcomes = self.model.outcomes
        if outcomes is None or self.label is None:
            return UNKNOWN
        observed = outcomes.observed_when != "favorable" or prediction == self.favorable_code
        if code is None and outcomes.absent_means != "unknown" and observed:
            positive = (outcomes.absent_means == "favorable") == (self.favorable_code == POSITIVE)
            return ABSENT_POSITIVE if positive else ABSENT_NEGATIVE
        return self.label.meaning(code)

    def label_lists(self, outcomes: Outcomes) -> tuple[frozenset[str], frozenset[str]]:
        """Returns the labels of the positive class, and those of the negative class."""
        favorable, unfavorable = outcomes.value_lists
        return (favorable, unfavorable) if self.favorable_code == POSITIVE else (unfavorable, favorable)

    def spelled_columns(self) -> list[tuple[Table, CodedSpellings]]:
        """Returns the columns that are coded by their spellings, each with its table."""
        columns = (
            (self.predictions, self.prediction),
            (self.predictions, self.decision),
            (self.outcomes or self.predictions, self.label),
        )
        return [(table, coded) for table, coded in columns if isinstance(coded, CodedSpellings)]

    def commonest(self, relation: str, rows: int = _SPELLINGS_AT_ONCE) -> str:
        """Returns a SELECT of the commonest values of a relation's column `v`, with their counts."""
        return f"SELECT v, COUNT(*) FROM {relation} GROUP BY v ORDER BY COUNT(*) DESC, v {self.dialect.limit(rows)}"

    def _column(self, key: str, written: str | Sql) -> Column:
        """Returns the column that the config has under `predictions.<key>`."""
        return self.predictions.column(f"{self.key}.predictions.{key}", written)

    def _dimension(self, key: str, written: str | Sql | None, max_values: int) -> Dimension | None:
        if not written:
            return None
        column = self.predictions.column(f"{self.key}.{key}", written)
        return stored_dimension(self.predictions, column, max_values)

    def _attributes(self) -> dict[str, Dimension]:
        dimensions = {}
        for name, options in self.model.attributes.items():
            column = self.predictions.column(f"{self.key}.attributes.{name}", options.expression(name))
            dimensions[name] = configured_dimension(self.predictions, column, options, self.model.max_groups)
        return dimensions

    def _coded(self, table: Table, column: Column, positive: frozenset[str], negative: frozenset[str]) -> CodedColumn:
        """Returns a column coded for the model's task. It knows the spellings that a sample of the column holds."""
        if self.model.task == "regression":
            return coded_numbers(self.dialect, column)
        if self.model.task == "binary":
            coded = coded_binary(self.dialect, column, positive, negative)
        else:
            coded = CodedClasses(self.dialect, column)
        spellings = table.database.rows(self.commonest(table.sample(coded.stored)), column.key)
        coded.learn(row[0] for row in spellings)
        return coded

    def _prediction(self) -> CodedColumn:
        """Returns the coded prediction, from its own column or else from the score and the threshold."""
        written = self.model.predictions
        if written.prediction is not None:
            column = self._column("prediction", written.prediction)
            if self.model.task == "regression":
                self.score = column
            return self._coded(self.predictions, column, *written.value_lists)
        assert self.score is not None
        assert written.threshold is not None
        if isinstance(written.threshold, float):
            return coded_by_threshold(self.dialect, self.score, written.threshold)
        return coded_by_threshold(self.dialect, self.score, self._column("threshold", written.threshold))

    def _decision(self) -> CodedColumn | None:
        """Returns the decision, coded by the predictions' lists, and by the yes/no words if those leave them free."""
        written = self.model.predictions
        if written.decision is None:
            return None
        positive, negative = written.value_lists
        if (positive | negative).isdisjoint({"0", "1"}):
            positive, negative = positive | {"1"}, negative | {"0"}
        return self._coded(self.predictions, self._column("decision", written.decision), positive, negative)

    def _weight(self) -> str | dict[int, float] | None:
        """Returns a row's weight, 1 ÷ its sample rate, or None for a log that is not sampled.

        The weight is either SQL that is NULL for an invalid rate, or a number for each prediction code.
        """
        sample_rate = self.model.predictions.sample_rate
        if sample_rate is None:
            return None
        if isinstance(sample_rate, float):
            return f"CAST({self.dialect.literal(1 / sample_rate)} AS {self.dialect.double_type})"
        if isinstance(sample_rate, dict):
            weights: dict[int, float] = {}
            for name, rate in sample_rate.items():
                weight = weights.setdefault(self._class_code(name), 1 / rate)
                if weight != 1 / rate:
                    raise ConfigError(f"{self.key}.predictions.sample_rate: one class has two rates; use a column")
            return weights
        column = self._column("sample_rate", sample_rate)
        number = self.dialect.number(column.sql, column.type)
        return f"CASE WHEN {number} > 1e-12 AND {number} <= 1 THEN 1 / {number} END"

    def _class_code(self, name: str) -> int:
        """Returns the prediction code of a class that `sample_rate` names."""
        if isinstance(self.prediction, CodedClasses):
            return self.prediction.code(name) or 0
        positive, negative = self.model.predictions.value_lists
        codes = {"positive": POSITIVE, "negative": NEGATIVE}
        codes |= dict.fromkeys(positive, POSITIVE) | dict.fromkeys(negative, NEGATIVE)
        if normalise_answer(name) not in codes:
            raise ConfigError(f'{self.key}.predictions.sample_rate: no class "{name}"; choose from {", ".join(codes)}')
        return codes[normalise_answer(name)]

    def _resolve_outcomes(self, written: Outcomes) -> None:
        key = f"{self.key}.outcomes"
        table = self.predictions
        if written.id is not None and self.id is not None:
            table = self.outcomes = Table(table.database, key, written)
            self.outcome_id = table.column(f"{key}.id", written.id)
            if self.dialect.untyped:  # only a value can show the type of the ids
                self._id_type_known = bool(table.database.rows(f"{table.select('1')} {self.dialect.limit(1)}", key))
            both_numeric = self.id.type.numeric and self.outcome_id.type.numeric
            if self.id.type is not self.outcome_id.type and not both_numeric:
                self.id, self.outcome_id = self._as_text(self.id), self._as_text(self.outcome_id)
        if written.inserted_at is not None:
            column = table.column(f"{key}.inserted_at", written.inserted_at)
            self.inserted_at = time_column(table, column, self.model.predictions.timezone)
        if written.label is None:
            # In a table of events, having a row means the opposite of having none.
            row_is_favorable = written.absent_means == "unfavorable"
            row_is_positive = row_is_favorable == (self.favorable_code == POSITIVE)
            self.label = CodedColumn(str(POSITIVE if row_is_positive else NEGATIVE))
            return
        column = table.column(f"{key}.label", written.label)
        self.label = self._coded(table, column, *self.label_lists(written))
        if self.model.task == "regression":
            self.target = column

    def _as_text(self, column: Column) -> Column:
        if column.type is ColumnType.TEXT:
            return column
        return replace(column, sql=self.dialect.text(column.sql), type=ColumnType.TEXT, name=None)
