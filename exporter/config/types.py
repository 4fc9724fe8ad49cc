"""The base class of every config section, and field types that accept a value in the ways people write it."""

from pathlib import Path
from string import ascii_lowercase
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from exporter.core.durations import parse_duration, parse_instant
from exporter.core.errors import suggest
from exporter.core.values import normalise


class KeyedError(ValueError):
    """A validation error that names the key at fault, relative to the section being validated."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class ConfigSection(BaseModel):
    """A mapping in the config file. An unknown key is an error, and a key without a value counts as absent."""

    model_config = ConfigDict(
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        """Returns the keys that have a value. Refuses unknown keys, and booleans where a number is expected."""
        if data is None:
            return {}
        if not isinstance(data, dict):
            return data
        known = {field.alias or name: field for name, field in cls.model_fields.items()}
        for key, value in data.items():
            if key not in known:
                raise KeyedError(str(key), f"unknown key; {suggest(str(key), known)}")
            if isinstance(value, bool) and known[key].annotation in (int, float, float | None):
                raise KeyedError(key, "must be a number, not true or false")
        return {key: value for key, value in data.items() if value is not None}


class Sql(ConfigSection):
    """An SQL expression, written as `{sql: ...}` in place of a column's name."""

    sql: str = Field(min_length=1)


class NamedDuration(NamedTuple):
    """A window's length, and the text that labels it."""

    name: str
    seconds: int


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _parse_column(value: object) -> str | Sql:
    if isinstance(value, dict) and set(value) == {"sql"} and value["sql"] is not None:
        return Sql(sql=str(value["sql"]))
    if isinstance(value, str | int) and str(value).strip():
        return str(value)
    raise ValueError("give a column's name, or {sql: EXPRESSION}")


def _parse_scalar(value: object) -> str | int | float:
    if isinstance(value, dict | list) or not normalise(value):
        raise ValueError("give one value that is not blank")
    return value if isinstance(value, int | float) else str(value)


def _require_positive(seconds: int) -> int:
    if seconds < 1:
        raise ValueError("must be 1s at the least")
    return seconds


def _parse_window_length(value: object) -> NamedDuration:
    """Returns the length with its label: "30 days" and "30D" are both labelled "30d", while "24h" stays "24h"."""
    seconds = _require_positive(parse_duration(value))
    text = "".join(str(value).lower().split())
    without_last_unit = text.rstrip(ascii_lowercase)
    return NamedDuration(text[: len(without_last_unit) + 1], seconds)


def _parse_zone(name: str) -> str:
    """Returns the IANA name of a time zone, which may be written in any case."""
    try:
        return ZoneInfo(name).key
    except KeyError, ValueError, OSError:
        zones = sorted(available_timezones())
        for zone in zones:
            if zone.lower() == name.lower():
                return zone
        raise ValueError(f'no IANA time zone "{name}"; {suggest(name, zones)}') from None


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    """Returns the absolute path. A relative one starts at the config file's folder."""
    try:
        return Path((info.context or {}).get("folder", ".")).absolute() / path.expanduser()
    except RuntimeError:
        raise ValueError("starts with ~, and that home folder is not known; write the whole path") from None


type OneOrMany[T] = Annotated[tuple[T, ...], BeforeValidator(_as_list)]  # one value may stand for a list of one
IgnoreCase = BeforeValidator(_lower_case)  # marks a keyword, which is trimmed and lower-cased
ColumnOrSql = Annotated[str | Sql, PlainValidator(_parse_column)]
Scalar = Annotated[str | int | float, PlainValidator(_parse_scalar)]
# The name of a group or class. It is normalised as stored values are, so that the two can be compared.
Name = Annotated[str, PlainValidator(lambda value: normalise(_parse_scalar(value)))]
Delay = Annotated[int, BeforeValidator(parse_duration)]  # seconds, 0 or more
Duration = Annotated[Delay, AfterValidator(_require_positive)]  # seconds, 1 or more
WindowLength = Annotated[NamedDuration, PlainValidator(_parse_window_length)]
Instant = Annotated[int, BeforeValidator(parse_instant)]  # seconds since the epoch
Zone = Annotated[str, AfterValidator(_parse_zone)]
LocalPath = Annotated[Path, AfterValidator(_resolve_path)]
