"""Drafts a whole config from the guesses about a table of predictions and, optionally, a table of outcomes."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pydantic import SecretStr, ValidationError

from exporter.config.columns import Relation
from exporter.config.model import ModelConfig
from exporter.config.schema import SourceConfig
from exporter.core.durations import DAY
from exporter.core.errors import ConfigError, ExporterError
from exporter.init.column_guesses import (
    attribute_entries,
    find_join,
    find_segment_column,
    find_version_column,
    id_columns,
    identity_entries,
    time_columns,
    time_entries,
)
from exporter.init.label_guesses import (
    favorable_entry,
    find_label,
    guess_prediction,
    observed_when_entry,
    outcomes_in_own_table,
    outcomes_in_same_table,
)
from exporter.init.yaml_entries import ConfigEntry, Verbatim, as_document, guessed_keys
from exporter.source.connection import Database
from exporter.source.schema.inspection import (
    ColumnContents,
    contents_of,
    count_rows,
    person_columns,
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
_MIN_MONTHLY_ROWS = 1000  # with fewer predictions in a segment in 30 days, the default windows can judge little


def draft_config(
    url: str, table: str, outcomes_table: str | None, password_file: Path | None, folder: Path, now: int
) -> tuple[str, list[str]]:
    """Returns the YAML of a first config, and the steps that are left for the user."""
    source = SourceConfig(url=SecretStr(url), password_file=password_file)
    with closing(Database("", source, folder)) as database:
        predictions = _open_table(database, "--table", table)
        outcomes = _open_table(database, "--outcomes-table", outcomes_table) if outcomes_table else None
        model = _model_entries(predictions, outcomes, now)
    safe_url, variables = with_variables(url, has_password_file=password_file is not None)
    login = [ConfigEntry("url", Verbatim(safe_url))]
    if password_file:
        login.append(ConfigEntry("password_file", str(password_file)))
    sections = [
        ConfigEntry("sources", (ConfigEntry("main", tuple(login)),)),
        ConfigEntry("models", (ConfigEntry(_model_name(predictions), tuple(model)),)),
    ]
    steps = [f"The URL's secret was left out: set {variable} in the environment." for variable in variables]
    steps.append(f'Confirm these guesses, then run "fairness-exporter check": {", ".join(guessed_keys(model))}.')
    return _HEADER + "".join(f"{line}\n" for section in sections for line in section.lines()), steps


def _model_name(table: Table) -> str:
    """Returns a name for the model: that of the table or file, or of the folder for `exports/*.parquet`."""
    stems = table.parts or [part.partition(".")[0] for part in Path(table.name).parts]
    names = (re.sub(r"\W+", "_", stem).strip("_").lower()[:60] for stem in reversed(stems))
    return next(filter(None, names), "model")


def _open_table(database: Database, option: str, name: str) -> Table:
    """Returns the table. An error names the command-line `option`, since there is no config key to name yet."""
    try:
        return Table(database, option, Relation(table=name))
    except ExporterError as error:
        raise type(error)(str(error).replace(f"{option}.table:", f"{option}:")) from None


def _model_entries(table: Table, outcomes_table: Table | None, now: int) -> list[ConfigEntry]:
    """Returns the entries of the model's section, in the order in which they are written."""
    columns = contents_of(table)
    times = time_columns(columns)
    ids = id_columns(columns)
    people = person_columns(columns)
    prediction = guess_prediction(columns)
    unused = [column for column in columns if column not in (*times, *ids, *people, *prediction.columns)]
    label = join = None
    if outcomes_table:
        outcome_columns = contents_of(outcomes_table)
        join = find_join(ids, people, outcome_columns)
        outcomes = outcomes_in_own_table(outcomes_table, outcome_columns, join, prediction.polarity)
    else:
        label = find_label(unused, own_table=False)
        outcomes = outcomes_in_same_table(label, prediction.polarity)
    segment = find_segment_column(unused)
    version = find_version_column(unused)

    predictions = [ConfigEntry("table", table.name), *identity_entries(ids, people, join)]
    predictions += [*time_entries(times), *prediction.entries]
    if version:
        predictions.append(ConfigEntry("version", version.name))
    prediction_entries = [favorable_entry(prediction.polarity), ConfigEntry("predictions", tuple(predictions))]

    group_entries = attribute_entries([column for column in unused if column not in (label, segment, version)])
    if segment:
        comment = f"compares groups within each of its {segment.distinct} values seen; remove to pool them"
        group_entries.append(ConfigEntry("split_by", segment.name, comment, guess=True))

    if not outcomes.commented_out:
        outcomes = _with_observed_when(table.database, outcomes, [*prediction_entries, *group_entries])
    return [*prediction_entries, outcomes, *group_entries, *_window_entries(times, segment, now)]


def _with_observed_when(database: Database, outcomes: ConfigEntry, other_entries: list[ConfigEntry]) -> ConfigEntry:
    """Returns the `outcomes` section with `observed_when` added.

    It reads the draft as the daemon would, to see which predictions get an outcome.
    """
    assert isinstance(outcomes.value, tuple)
    entries = outcomes.value

    def completed(favorable: int, unfavorable: int) -> ConfigEntry:
        return replace(outcomes, value=(*entries, observed_when_entry(favorable, unfavorable)))

    provisional = completed(0, 0)
    try:
        model = ModelConfig.model_validate(as_document([*other_entries, provisional]))
        schema = SourceSchema(database, "draft", model)
    except ConfigError, ValidationError:  # a column is still a placeholder, or a limit is passed; `check` says which
        return provisional
    rows = predictions_with_outcomes(schema)
    return completed(rows.get(schema.favorable_code, 0), rows.get(1 - schema.favorable_code, 0))


def _window_entries(times: Sequence[ColumnContents], segment: ColumnContents | None, now: int) -> list[ConfigEntry]:
    """Returns the default windows, or longer ones if the table's last 30 days hold too few predictions for them."""
    default = [ConfigEntry("windows", ["1d", "7d", "30d"], "rules are judged on the longest")]
    if not times or not times[0].time:
        return default
    table, time = times[0].table, times[0].time
    summary = summarise_times(table, time, now, now)
    if summary.oldest is None or summary.newest is None or summary.newest - summary.oldest < 30 * DAY:
        return default
    newest = int(summary.newest)
    rows = count_rows(table, time.column.key, time.within(newest - 30 * DAY, newest))
    monthly_rows = rows / segment.distinct if segment else rows
    if monthly_rows >= _MIN_MONTHLY_ROWS:
        return default
    where = " in each segment" if segment else ""
    comment = f"about {monthly_rows:,.0f} predictions a month{where} need long windows"
    return [
        ConfigEntry("windows", ["90d", "365d"], comment),
        ConfigEntry("bucket", "1d"),
        ConfigEntry("interval", "1h"),
    ]
