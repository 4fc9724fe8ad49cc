"""Runs the whole check of one model, and says in sentences how its config reads its data."""

from collections.abc import Iterator
from dataclasses import replace

from exporter.alarms.evaluation import assess, with_what_they_show
from exporter.alarms.notices import notices
from exporter.check.acceptances import describe_acceptances
from exporter.check.notes import Note, column_name, error, fact, join_with_and, warning
from exporter.check.people import describe_people
from exporter.check.tables import id_faults, index_advice, outcome_faults, time_faults
from exporter.check.traffic import describe_baseline, describe_rules, describe_traffic
from exporter.config.columns import Outcomes
from exporter.config.model import aggregations_of
from exporter.config.resolve import ResolvedModel
from exporter.config.types import Sql
from exporter.core.durations import format_duration, format_instant
from exporter.metrics.spec import windows_at
from exporter.refresh.cache import closed_before
from exporter.source.connection import Database
from exporter.source.dialects.base import ColumnType
from exporter.source.features import count_features
from exporter.source.people import with_people_of_windows
from exporter.source.query.validation import describe_too_many_values, verify_values_and_rates
from exporter.source.reader import Progress, Reader, count_between_and_by_bucket
from exporter.source.schema.inspection import count_rows, summarise_times
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.times import EPOCH_UNITS, TimeColumn
from exporter.source.training_rows import verify_features

_YES_NO = {"1": "1/true/yes", "0": "0/false/no"}


def check_model(
    resolved: ResolvedModel, database: Database, now: int, progress: Progress | None = None
) -> Iterator[Note]:
    """Yields the notes on one model as they are found, so that those before an error still reach the user."""
    model = resolved.model
    with database.session():
        yield fact(f"Connected to {database.safe_url}.")
    # Every segment has counts for every bucket, which are too many to fetch in one statement.
    reader = Reader(database, resolved.name, model, start_small=bool(model.split_by))
    schema = reader.schema
    table, time = schema.predictions, schema.time
    yield from _describe_schema(schema)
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
        yield error(f"{time.column.key}: {column_name(time.column)} holds no time in the past; name another column")
        return
    first_day, last_day = format_instant(times.oldest)[:10], format_instant(times.newest)[:10]
    yield fact(f"The predictions run from {first_day} to {last_day}.")
    as_of = now
    if times.newest < now - model.longest_window.seconds:
        yield warning(
            f"{time.column.key}: the newest prediction is older than the longest window, {model.longest_window.name}, "
            f'so "run" has nothing to export; report on them with "audit --since {first_day}"'
        )
        yield fact(f"What follows is as of {last_day}.")
        as_of = int(times.newest)
    elif times.oldest > now - model.retention + reader.width:
        yield fact("They do not yet fill the windows, so more may be judged later than now.")
    yield from _review_counts(resolved, reader, as_of, now, progress)


def _review_counts(
    resolved: ResolvedModel, reader: Reader, as_of: int, now: int, progress: Progress | None
) -> Iterator[Note]:
    """Counts the windows that end at `as_of`, and yields the notes on their ids, people, groups and rules.

    The rows are counted by bucket, as the daemon counts them, since only that shows a panel or a renamed group.
    """
    schema, width = reader.schema, reader.width
    windows = windows_at(resolved.spec, width, as_of)
    longest = windows[-1]
    start, stop = longest.matured[0] * width, longest.recent[1] * width
    _, counts = count_between_and_by_bucket(reader, aggregations_of(resolved.model), [start, stop], progress)
    labelled = any(cell.labelled for bucket_counts in counts.by_aggregation.values() for cell in bucket_counts.cells)
    yield from id_faults(schema, start, stop)
    yield from outcome_faults(schema, start, now, labelled=labelled)
    verify_values_and_rates(schema, counts.by_aggregation, start, stop)
    window_starts = {window.name: window.recent[0] * width for window in windows}
    counts = replace(counts, feature_counts=count_features(reader, counts, window_starts, stop, progress))
    yield from map(error, describe_too_many_values(resolved.name, resolved.model, counts.all_too_many_values))

    closed = min(closed_before(now, width, resolved.spec.complete_after), stop // width)
    counts = with_what_they_show(replace(counts, closed=closed), resolved.spec, start // width)
    counts = with_people_of_windows(reader, counts, windows, stop)
    evaluation = assess(counts, resolved.spec, resolved.rules, windows, now)  # acceptances expire by today's date
    yield from describe_people(schema, counts, longest)
    yield from describe_traffic(resolved, counts, evaluation)
    yield from describe_rules(evaluation)
    yield from describe_baseline(resolved, counts, evaluation)
    yield from describe_acceptances(counts, evaluation)
    yield from map(warning, notices(evaluation))


def _describe_schema(schema: SourceSchema) -> Iterator[Note]:
    """Yields the facts about how the config reads the predictions and the outcomes."""
    model, predictions = schema.model, schema.model.predictions
    where = f" where {predictions.where}" if predictions.where else ""
    yield fact(f"Predictions are the rows of {schema.predictions.name}{where}.")
    if schema.time:
        yield fact(f"Their times are in {column_name(schema.time.column)}, as {_time_format(schema.time)}.")
    yield fact(_describe_prediction(schema))
    if predictions.sample_rate:
        yield fact("The log is a sample: each row stands for 1 ÷ its sample_rate predictions.")
    if model.outcomes:
        yield from map(fact, _describe_outcomes(schema, model.outcomes))
    else:
        yield fact("There are no outcomes, so only metrics of the predictions themselves are computed.")


def _describe_prediction(schema: SourceSchema) -> str:
    """Returns the sentences that say what a prediction is, and whether it is good for the person."""
    model, predictions = schema.model, schema.model.predictions
    column = _as_written(predictions.prediction)
    good_or_bad = "good" if model.favorable == "positive" else "bad"
    if model.task == "multiclass":
        return f"Each value of {column} is a class."
    if model.task == "regression":
        return f"A prediction is the number in {column}. A higher one is {good_or_bad} for the person."
    if predictions.prediction is None:
        condition = f"{_as_written(predictions.score)} is at least {_as_written(predictions.threshold)}"
    else:
        positive, negative = map(_any_of, predictions.value_lists)
        condition = f"{column} is {positive}, and negative when it is {negative}"
    return f"A prediction is positive when {condition}. A positive one is {good_or_bad} for the person."


def _describe_outcomes(schema: SourceSchema, outcomes: Outcomes) -> Iterator[str]:
    """Yields the sentences that say where the outcomes are, what they mean and when they count."""
    label = _as_written(outcomes.label)
    if schema.outcomes:
        outcome_id, prediction_id = _as_written(outcomes.id), _as_written(schema.model.predictions.id)
        yield f"Outcomes are the rows of {schema.outcomes.name}, whose {outcome_id} is a prediction's {prediction_id}."
    if schema.model.task != "binary":
        yield f"The true value is in {label}."
    elif outcomes.label is None:
        present = "unfavorable" if outcomes.absent_means == "favorable" else "favorable"
        yield f"Any such row means that the person merited the {present} prediction."
    else:
        for side, names in zip(("favorable", "unfavorable"), outcomes.value_lists, strict=True):
            if names:
                yield f"A person merited the {side} prediction when {label} is {_any_of(names)}."
    if outcomes.absent_means != "unknown":
        yield f"Without an outcome, the person merited the {outcomes.absent_means} prediction."
    if outcomes.observed_when == "favorable":
        left_out = "" if outcomes.representative else ", so accuracy and whatever else needs both kinds is left out"
        yield f"Only favorable predictions get an outcome{left_out}."
    if outcomes.matures_after:
        yield f"Metrics that need outcomes wait {format_duration(outcomes.matures_after)} after a prediction."
    if schema.inserted_at:
        column, time_format = column_name(schema.inserted_at.column), _time_format(schema.inserted_at)
        use = "too coarse to find late outcomes by" if schema.inserted_at.dates else "which finds late outcomes"
        yield f"The latest outcome wins, by {column} ({time_format}), {use}."


def _as_written(setting: float | str | Sql | None) -> str:
    """Returns a column's name or a number as the config gives it, or an SQL expression in brackets."""
    return f"({setting.sql})" if isinstance(setting, Sql) else str(setting)


def _any_of(values: frozenset[str]) -> str:
    """Returns the values as alternatives, as in `"approve" or 1/true/yes`."""
    return join_with_and((_YES_NO.get(value, f'"{value}"') for value in sorted(values)), "or")


def _time_format(time: TimeColumn) -> str:
    """Returns a phrase for how a column's times are stored and read."""
    if time.scale:
        return f"epoch {EPOCH_UNITS[time.scale]}"
    if time.dates:
        return "dates, taken as UTC days"
    if time.iso_text:
        return f"ISO 8601 text, taken as {time.zone} where it has no offset"
    if time.column.type is ColumnType.INSTANT:
        return "timestamps with a zone"
    return f"timestamps, taken as {time.zone}"
