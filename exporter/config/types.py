"""Field types that accept a value in the ways people write it."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar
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

T = TypeVar("T")


class KeyedError(ValueError):
    """A fault in `key`, which is relative to the section being validated."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class ConfigSection(BaseModel):
    """A mapping in the config file. Unknown keys are errors, and a key without a value is as if absent."""

    model_config = ConfigDict(
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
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
    """An SQL expression, where a column's name would do."""

    sql: str = Field(min_length=1)


class NamedDuration(NamedTuple):
    """A window's length, and the text that labels it."""

    name: str
    seconds: int


def _column(value: object) -> str | Sql:
    if isinstance(value, dict) and set(value) == {"sql"} and value["sql"] is not None:
        return Sql(sql=str(value["sql"]))
    if isinstance(value, str | int) and str(value).strip():
        return str(value)
    raise ValueError("give a column's name, or {sql: EXPRESSION}")


def _scalar(value: object) -> str | int | float:
    if isinstance(value, dict | list) or not normalise(value):
        raise ValueError("give one value that is not blank")
    return value if isinstance(value, int | float) else str(value)


def _positive(seconds: int) -> int:
    if seconds < 1:
        raise ValueError("must be 1s at the least")
    return seconds


def _length(value: object) -> NamedDuration:
    seconds = _positive(parse_duration(value))
    # "30 days" and "30D" label a window as "30d" does, while "24h" stays "24h".
    text = "".join(str(value).lower().split())
    number = text.rstrip("abcdefghijklmnopqrstuvwxyz")
    return NamedDuration(text[: len(number) + 1], seconds)


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        zones = sorted(available_timezones())
        if same := [zone for zone in zones if zone.lower() == name.lower()]:
            return same[0]
        raise ValueError(f'no IANA time zone "{name}"; {suggest(name, zones)}') from None


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    try:
        return Path((info.context or {}).get("folder", ".")).absolute() / path.expanduser()
    except RuntimeError:
        raise ValueError("starts with ~, and that home folder is not known; write the whole path") from None


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Word = BeforeValidator(_word)
Many = Annotated[tuple[T, ...], BeforeValidator(_listed)]
ColumnOrSql = Annotated[str | Sql, PlainValidator(_column)]
Scalar = Annotated[str | int | float, PlainValidator(_scalar)]
Name = Annotated[str, PlainValidator(lambda value: normalise(_scalar(value)))]
Delay = Annotated[int, BeforeValidator(parse_duration)]
Duration = Annotated[Delay, AfterValidator(_positive)]
WindowLength = Annotated[NamedDuration, PlainValidator(_length)]
Instant = Annotated[int, BeforeValidator(parse_instant)]
Zone = Annotated[str, AfterValidator(_zone)]
LocalPath = Annotated[Path, AfterValidator(_beside_config)]
