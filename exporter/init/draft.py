"""The whole starter config."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pydantic import SecretStr, ValidationError

from exporter.config.columns import Relation
from exporter.config.model import Model
from exporter.config.schema import SourceConfig
from exporter.core.durations import DAY
from exporter.core.errors import ConfigError, ExporterError
from exporter.init.column_guesses import (
    attribute_entries,
    find_join,
    find_segments,
    find_version,
    id_columns,
    time_columns,
    time_entries,
)
from exporter.init.label_guesses import (
    favorable_entry,
    find_label,
    guess_prediction,
    observed_entry,
    outcomes_apart,
    outcomes_beside,
)
from exporter.init.yaml_entries import ConfigEntry, Verbatim, document, guesses
from exporter.source.connection import Database
from exporter.source.schema.inspection import (
    ColumnContents,
    contents_of,
    count_rows,
    predictions_with_outcomes,
    summarise_times,
)
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.tables import Table
from exporter.source.urls import with_variables

_HEADER = """\
# Lines marked CONFIRM are guesses at what only you can know. Correct each and delete its mark,
# then run "fairness-exporter check". Every key is described in docs/configuration.md.
"""
_THIN = 1000  # predictions of one segment in 30 days, below which the default windows can judge little


def draft(
    url: str, table: str, outcomes_table: str | None, password_file: Path | None, folder: Path, now: int
) -> tuple[str, list[str]]:
    """The YAML, and what is left for the user to do."""
    source = SourceConfig(url=SecretStr(url), password_file=password_file)
    with closing(Database("", source, folder)) as database:
        predictions = _open(database, "--table", table)
        model = _model(
            predictions, _open(database, "--outcomes-table", outcomes_table) if outcomes_table else None, now
        )
    safe, variables = with_variables(url, has_password_file=password_file is not None)
    login = [
        ConfigEntry("url", Verbatim(safe)),
        *([ConfigEntry("password_file", str(password_file))] if password_file else []),
    ]
    name = _model_name(predictions)
    top = [
        ConfigEntry("sources", (ConfigEntry("main", tuple(login)),)),
        ConfigEntry("models", (ConfigEntry(name, tuple(model)),)),
    ]
    steps = [f"The URL's secret was left out: set {variable} in the environment." for variable in variables]
    steps.append(f'Confirm these guesses, then run "fairness-exporter check": {", ".join(guesses(model))}.')
    return _HEADER + "".join(f"{line}\n" for entry in top for line in entry.lines()), steps


def _model_name(table: Table) -> str:
    """After the table or the file, or for `exports/*.parquet` the folder."""
    stems = table.parts or [part.partition(".")[0] for part in Path(table.name).parts]
    names = (re.sub(r"\W+", "_", stem).strip("_").lower()[:60] for stem in reversed(stems))
    return next(filter(None, names), "model")


def _open(database: Database, option: str, name: str) -> Table:
    try:
        return Table(database, option, Relation(table=name))
    except ExporterError as error:
        raise type(error)(str(error).replace(f"{option}.table:", f"{option}:")) from None


def _model(table: Table, outcomes_table: Table | None, now: int) -> list[ConfigEntry]:
    columns = contents_of(table)
    times, keys, prediction = time_columns(columns), id_columns(columns), guess_prediction(columns)
    rest = [column for column in columns if column not in (*times, *keys, *prediction.columns)]
    label = None
    if outcomes_table:
        theirs = contents_of(outcomes_table)
        join = find_join(keys, theirs)
        keys = [join.key] if join else keys
        outcomes = outcomes_apart(outcomes_table, theirs, join, prediction.lean)
    else:
        label = find_label(rest, own_table=False)
        outcomes = outcomes_beside(label, prediction.lean)
    segments, version = find_segments(rest), find_version(rest)
    stored = [
        ConfigEntry("table", table.name),
        *(ConfigEntry("id", key.name) for key in keys[:1]),
        *time_entries(times),
    ]
    stored += [*prediction.entries, *([ConfigEntry("version", version.name)] if version else [])]
    model = [favorable_entry(prediction.lean), ConfigEntry("predictions", tuple(stored)), outcomes]
    model += attribute_entries([column for column in rest if column not in (label, segments, version)])
    if segments:
        comment = f"compares groups within each of its {segments.distinct} values seen; remove to pool them"
        model.append(ConfigEntry("split_by", segments.name, comment, guess=True))
    if not outcomes.off:
        model[2] = _with_observed(table.database, model, outcomes)
    return model + _windows(times, segments, now)


def _with_observed(database: Database, model: list[ConfigEntry], outcomes: ConfigEntry) -> ConfigEntry:
    """Reads the draft as the daemon would, to see which predictions get an outcome."""
    assert isinstance(outcomes.value, tuple)
    entries = outcomes.value

    def observed(favorable: int, unfavorable: int) -> ConfigEntry:
        return replace(outcomes, value=(*entries, observed_entry(favorable, unfavorable)))

    try:
        schema = SourceSchema(database, "draft", Model.model_validate(document([*model, observed(0, 0)])))
    except (ConfigError, ValidationError):  # a column is still a stand-in, or a limit is passed; `check` says which
        return observed(0, 0)
    rows = predictions_with_outcomes(schema)
    return observed(rows.get(schema.favorable_code, 0), rows.get(1 - schema.favorable_code, 0))


def _windows(times: Sequence[ColumnContents], segments: ColumnContents | None, now: int) -> list[ConfigEntry]:
    usual = [ConfigEntry("windows", ["1d", "7d", "30d"], "rules are judged on the longest")]
    if not times or not (time := times[0].time):
        return usual
    table = times[0].table
    found = summarise_times(table, time, now, now)
    if found.oldest is None or found.newest is None or found.newest - found.oldest < 30 * DAY:
        return usual
    newest = int(found.newest)
    rows = count_rows(table, time.column.key, time.within(newest - 30 * DAY, newest))
    if (each := rows / (segments.distinct if segments else 1)) >= _THIN:
        return usual
    comment = f"about {each:,.0f} predictions a month{' in each segment' * bool(segments)} need long windows"
    return [
        ConfigEntry("windows", ["90d", "365d"], comment),
        ConfigEntry("bucket", "1d"),
        ConfigEntry("interval", "1h"),
    ]
