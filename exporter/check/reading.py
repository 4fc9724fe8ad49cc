"""How a model's config reads its data, in sentences."""

from collections.abc import Iterator

from exporter.check.notes import Note, fact, listed, named
from exporter.config.tables import Outcomes
from exporter.config.types import Sql
from exporter.durations import format_duration
from exporter.source.dialects.portable import Type
from exporter.source.mapping import Mapping
from exporter.source.times import EPOCH_UNITS, TimeColumn

_YES_NO = {"1": "1/true/yes", "0": "0/false/no"}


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
    return "timestamps with a zone" if time.column.type is Type.INSTANT else f"timestamps, taken as {time.zone}"


def describe(mapping: Mapping) -> Iterator[Note]:
    model, written = mapping.model, mapping.model.predictions
    where = f" where {written.where}" if written.where else ""
    yield fact(f"Predictions are the rows of {mapping.predictions.name}{where}.")
    if mapping.time:
        yield fact(f"Their times are in {named(mapping.time.column)}, as {_form(mapping.time)}.")
    yield fact(_prediction(mapping))
    if written.sample_rate:
        yield fact("The log is a sample: each row stands for 1 ÷ its sample_rate predictions.")
    if model.outcomes:
        yield from map(fact, _outcomes(mapping, model.outcomes))
    else:
        yield fact("There are no outcomes, so only metrics of the predictions themselves are computed.")


def _prediction(mapping: Mapping) -> str:
    model, written = mapping.model, mapping.model.predictions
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


def _outcomes(mapping: Mapping, written: Outcomes) -> Iterator[str]:
    label = _text(written.label)
    if mapping.outcomes:
        key = _text(mapping.model.predictions.id)
        yield f"Outcomes are the rows of {mapping.outcomes.name}, whose {_text(written.id)} is a prediction's {key}."
    if mapping.model.task != "binary":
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
    if mapping.inserted_at:
        use = "too coarse to find new outcomes by" if mapping.inserted_at.dates else "which finds new outcomes"
        yield f"The latest outcome wins, by {named(mapping.inserted_at.column)} ({_form(mapping.inserted_at)}), {use}."
