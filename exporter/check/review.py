"""The whole check of one model, top to bottom.

How a model's config reads its data, in sentences.
"""

from collections.abc import Iterator
from dataclasses import replace

from exporter.alarms.evaluation import assess
from exporter.check.notes import Note, error, fact, listed, named, warning
from exporter.check.tables import id_faults, index_advice, outcome_faults, time_faults
from exporter.check.traffic import describe_rules, describe_traffic
from exporter.config.columns import Outcomes
from exporter.config.model import aggregations_of
from exporter.config.resolve import ResolvedModel
from exporter.config.types import Sql
from exporter.core.durations import format_duration, format_instant
from exporter.metrics.spec import Window, windows_at
from exporter.source.connection import Database
from exporter.source.dialects.base import ColumnType
from exporter.source.features import count_features
from exporter.source.query.validation import describe_too_many_values, verify_lists
from exporter.source.reader import Progress, Reader, count_between
from exporter.source.schema.inspection import count_rows, summarise_times
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.times import EPOCH_UNITS, TimeColumn
from exporter.source.training_rows import verify_features

_YES_NO = {"1": "1/true/yes", "0": "0/false/no"}


def review(resolved: ResolvedModel, database: Database, now: int, progress: Progress | None = None) -> Iterator[Note]:
    """Notes as they are found, so that those before an error still reach the user."""
    model = resolved.model
    with database.session():
        yield fact(f"Connected to {database.place}.")
    reader = Reader(database, resolved.name, model, cautious=False)
    schema = reader.schema
    table, time = schema.predictions, schema.time
    yield from describe(schema)
    if model.retrain:
        verify_features(schema, model.retrain)
    yield from index_advice(schema)  # before the statements that a missing index could time out
    if not count_rows(table, table.key, enough=1):
        fix = "; check where" if model.predictions.where else " yet"
        yield warning(f"{table.key}: {table.name} has no rows{fix}, so values and rules cannot be checked")
        return
    if time is None:
        yield error(f"{table.key}.time: is NULL or blank in every row; name another column")
        return
    times = summarise_times(table, time, now - model.retention, now)
    yield from time_faults(time, times, "those are never counted")
    if times.oldest is None or times.newest is None:
        yield error(f"{time.column.key}: {named(time.column)} holds no time in the past; name another column")
        return
    first, last = format_instant(times.oldest)[:10], format_instant(times.newest)[:10]
    yield fact(f"The predictions run from {first} to {last}.")
    moment = now
    if times.newest < now - model.longest.seconds:
        yield warning(
            f"{time.column.key}: the newest prediction is older than the longest window, {model.longest.name}, so "
            f'"run" has nothing to export; report on them with "audit --since {first}"'
        )
        yield fact(f"What follows is as of {last}.")
        moment = int(times.newest)
    elif times.oldest > now - model.retention + reader.width:
        yield fact("They do not yet fill the windows, so more may be judged later than now.")
    yield from _counted(resolved, reader, moment, now, progress)


def _counted(
    resolved: ResolvedModel, reader: Reader, moment: int, now: int, progress: Progress | None
) -> Iterator[Note]:
    """Counts once, between the edges of the windows that end at `moment`."""
    schema, width = reader.schema, reader.width
    windows = windows_at(resolved.spec, width, moment)
    buckets = sorted({bucket for window in windows for bucket in (*window.recent, *window.matured)})
    start, *cuts, stop = (bucket * width for bucket in buckets)
    counts = count_between(reader, aggregations_of(resolved.model), [start, *cuts, stop], progress)
    labelled = any(cell.labelled for bucket_counts in counts.by_aggregation.values() for cell in bucket_counts.cells)
    yield from id_faults(schema, start, stop)
    yield from outcome_faults(schema, start, now, labelled=labelled)
    verify_lists(schema, counts.by_aggregation, start, stop)
    feature_counts = count_features(
        reader, counts, {window.name: window.recent[0] * width for window in windows}, stop, progress
    )
    counts = replace(counts, feature_counts=feature_counts)
    yield from map(error, describe_too_many_values(resolved.name, resolved.model, counts.all_too_many_values))
    spans = [
        Window(name, *((buckets.index(first), buckets.index(last)) for first, last in ranges))
        for name, *ranges in windows
    ]
    evaluation = assess(counts, resolved.spec, resolved.rules, spans, moment)
    yield from describe_traffic(resolved, counts, evaluation)
    yield from describe_rules(evaluation)


def _text(written: float | str | Sql | None) -> str:
    return f"({written.sql})" if isinstance(written, Sql) else str(written)


def _any_of(names: frozenset[str]) -> str:
    return listed((_YES_NO.get(name, f'"{name}"') for name in sorted(names)), "or")


def _form(time: TimeColumn) -> str:
    if time.scale:
        return f"epoch {EPOCH_UNITS[time.scale]}"
    if time.dates:
        return "dates, taken as UTC days"
    if time.iso_text:
        return f"ISO 8601 text, taken as {time.zone} where it has no offset"
    return "timestamps with a zone" if time.column.type is ColumnType.INSTANT else f"timestamps, taken as {time.zone}"


def describe(schema: SourceSchema) -> Iterator[Note]:
    model, written = schema.model, schema.model.predictions
    where = f" where {written.where}" if written.where else ""
    yield fact(f"Predictions are the rows of {schema.predictions.name}{where}.")
    if schema.time:
        yield fact(f"Their times are in {named(schema.time.column)}, as {_form(schema.time)}.")
    yield fact(_prediction(schema))
    if written.sample_rate:
        yield fact("The log is a sample: each row stands for 1 ÷ its sample_rate predictions.")
    if model.outcomes:
        yield from map(fact, _outcomes(schema, model.outcomes))
    else:
        yield fact("There are no outcomes, so only metrics of the predictions themselves are computed.")


def _prediction(schema: SourceSchema) -> str:
    model, written = schema.model, schema.model.predictions
    column, good = _text(written.prediction), "good" if model.favorable == "positive" else "bad"
    if model.task == "multiclass":
        return f"Each value of {column} is a class."
    if model.task == "regression":
        return f"A prediction is the number in {column}. A higher one is {good} for the person."
    if written.prediction is None:
        rule = f"{_text(written.score)} is at least {_text(written.threshold)}"
    else:
        positive, negative = map(_any_of, written.lists)
        rule = f"{column} is {positive}, and negative when it is {negative}"
    return f"A prediction is positive when {rule}. A positive one is {good} for the person."


def _outcomes(schema: SourceSchema, written: Outcomes) -> Iterator[str]:
    label = _text(written.label)
    if schema.outcomes:
        key = _text(schema.model.predictions.id)
        yield f"Outcomes are the rows of {schema.outcomes.name}, whose {_text(written.id)} is a prediction's {key}."
    if schema.model.task != "binary":
        yield f"The true value is in {label}."
    elif written.label is None:
        present = "unfavorable" if written.absent_means == "favorable" else "favorable"
        yield f"Any such row means that the person merited the {present} prediction."
    else:
        for side, names in zip(("favorable", "unfavorable"), written.lists, strict=True):
            if names:
                yield f"A person merited the {side} prediction when {label} is {_any_of(names)}."
    if written.absent_means != "unknown":
        yield f"Without an outcome, the person merited the {written.absent_means} prediction."
    if written.observed_when == "favorable":
        absent = "" if written.representative else ", so accuracy and whatever else needs both kinds is left out"
        yield f"Only favorable predictions get an outcome{absent}."
    if written.matures_after:
        yield f"Metrics that need outcomes wait {format_duration(written.matures_after)} after a prediction."
    if schema.inserted_at:
        use = "too coarse to find new outcomes by" if schema.inserted_at.dates else "which finds new outcomes"
        yield f"The latest outcome wins, by {named(schema.inserted_at.column)} ({_form(schema.inserted_at)}), {use}."
