"""A model's `retrain` section, and the token that authorises requests to retrain."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, field_validator, model_validator

from exporter.config.columns import Relation, options_by_name
from exporter.config.types import (
    ColumnOrSql,
    ConfigSection,
    Duration,
    IgnoreCase,
    KeyedError,
    LocalPath,
    Name,
    OneOrMany,
)
from exporter.core.durations import DAY, MINUTE
from exporter.core.errors import ConfigError

MAX_ROWS = 5_000_000
MIN_ROWS = 500
_MIN_TOKEN_LENGTH = 16

_TRAINER_KEYS = ("data", "estimator", "margin", "max_accuracy_loss", "max_rows", "output", "promote")


def _refuse_shell_line(value: object) -> object:
    if isinstance(value, str) and len(value.split()) > 1:
        raise ValueError("no shell is used, so write the program and its arguments as a list: [python, train.py]")
    return value


_Argument = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Argv = Annotated[OneOrMany[_Argument], Field(min_length=1), BeforeValidator(_refuse_shell_line)]


def _is_header_value(text: str) -> bool:
    return text.isascii() and text.isprintable()


class Webhook(ConfigSection):
    """The HTTP request that hands a retraining job to another system."""

    url: SecretStr
    headers: dict[str, SecretStr] = {}
    body: dict[str, Any] | None = Field(None, repr=False)
    timeout: Duration = 30

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: SecretStr) -> SecretStr:
        text = url.get_secret_value().strip()
        try:
            parts = urlsplit(text)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:  # its message quotes the URL
            usable = False
        if not usable or not _is_header_value(text) or " " in text:
            raise ValueError("write an http:// or https:// URL, with spaces and accents percent-encoded")
        return SecretStr(text)

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        values = {name: value.get_secret_value().strip() for name, value in headers.items()}
        for name, value in values.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not _is_header_value(value):
                raise ValueError("write Name: value, each in ASCII and on one line")
        return {name: SecretStr(value) for name, value in values.items()}


class FeatureInput(ConfigSection):
    """The options of one input to the built-in trainer."""

    categorical: bool | None = None  # by default, text is categorical and numbers are not


class TrainingSet(Relation):
    """A table or query that the built-in trainer learns from, in place of the prediction log."""

    label: ColumnOrSql | None = None  # defaults to outcomes.label

    @model_validator(mode="after")
    def _require_table_or_query(self) -> Self:
        if not self.has_table_or_query:
            raise KeyedError("table", "required; give the table or view to train on, or a query")
        return self


class Weights(ConfigSection):
    """The way in which training rows are weighted. `fixed` holds a factor by attribute and group."""

    kind: Literal["tuned", "balanced", "fixed"]
    fixed: dict[str, dict[Name, Annotated[float, Field(ge=1e-3, le=1e3)]]] = {}


def _parse_weights(value: object) -> object:
    if isinstance(value, str) and value.strip().lower() in ("tuned", "balanced"):
        return {"kind": value.strip().lower()}
    if isinstance(value, dict) and set(value) == {"fixed"} and value["fixed"]:
        return {"kind": "fixed", **value}
    raise ValueError("write tuned, balanced, or {fixed: {ATTRIBUTE: {GROUP: FACTOR}}}")


class Retrain(ConfigSection):
    """The `retrain` section: when a model is retrained, and by which method.

    Exactly one of `features` (for the built-in trainer), `command` and `webhook` chooses the method.
    """

    trigger: Annotated[Literal["breach", "manual"], IgnoreCase] = "breach"
    target: Annotated[str, IgnoreCase] | None = None
    features: Annotated[dict[str, FeatureInput], BeforeValidator(options_by_name)] = Field({}, max_length=500)
    command: Argv | None = None
    webhook: Webhook | None = None
    data: TrainingSet | None = None
    estimator: str | None = None
    weights: Annotated[Weights, BeforeValidator(_parse_weights)] = Weights(kind="tuned")
    margin: float | None = Field(None, ge=0, lt=1)
    max_accuracy_loss: float = Field(0.03, ge=0, lt=1)
    history: Duration | None = None
    max_rows: int = Field(200_000, ge=MIN_ROWS, le=MAX_ROWS)
    cooldown: Duration = DAY
    timeout: Duration = 30 * MINUTE
    output: LocalPath = Field(Path("models"), validate_default=True)
    promote: Argv | None = None

    @field_validator("estimator")
    @classmethod
    def _check_estimator(cls, text: str) -> str:
        if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", text):
            raise ValueError("write MODULE:FUNCTION, such as myteam.models:build")
        return text

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        if sum(map(bool, (self.features, self.command, self.webhook))) != 1:
            raise ValueError("give one of features (for the built-in trainer), command and webhook")
        if not self.features:
            for key in _TRAINER_KEYS:
                if key in self.model_fields_set:
                    raise KeyedError(key, "applies only to the built-in trainer, not to a command or webhook")
            if "weights" in self.model_fields_set and self.weights.kind == "tuned":
                raise KeyedError("weights", "only the built-in trainer can tune them; write balanced or fixed")
        if self.margin is not None and self.weights.kind != "tuned":
            raise KeyedError("margin", "applies only to tuned weights")
        return self


def _check_token(secret: SecretStr) -> SecretStr:
    """Returns the trimmed token, if it is long enough and can be sent in an HTTP header."""
    text = secret.get_secret_value().strip()
    if len(text) < _MIN_TOKEN_LENGTH or not _is_header_value(text):
        raise ValueError(f'needs {_MIN_TOKEN_LENGTH} or more ASCII characters on one line; try "openssl rand -hex 32"')
    return SecretStr(text)


Token = Annotated[SecretStr, AfterValidator(_check_token)]


def read_token(path: Path) -> SecretStr:
    """Returns the token that the `retrain_token_file` at `path` holds."""
    try:
        return _check_token(SecretStr(path.read_text(encoding="utf-8-sig", errors="replace")))
    except OSError as error:
        raise ConfigError(f"retrain_token_file: cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"retrain_token_file: {error}") from None
