"""The top level of the config file: the daemon's own settings, the sources and the models."""

import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, PlainValidator, SecretStr, model_validator

from exporter.config.model import ModelConfig
from exporter.config.retrain import Token, read_token
from exporter.config.types import ConfigSection, Duration, KeyedError, LocalPath
from exporter.core.durations import MINUTE
from exporter.core.errors import suggest

# The cost is from 4 to 16. The salt's last character holds only two bits, so it is one of four.
_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|1[0-6])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")

MAX_MODELS = 500


class TlsServerConfig(ConfigSection):
    """The TLS settings of the HTTP server, under the key names of Prometheus's exporter-toolkit."""

    cert_file: LocalPath
    key_file: LocalPath
    client_ca_file: LocalPath | None = None
    client_auth_type: Literal["NoClientCert", "VerifyClientCertIfGiven", "RequireAndVerifyClientCert"] = "NoClientCert"
    min_version: Literal["TLS12", "TLS13"] = "TLS12"

    @model_validator(mode="after")
    def _check_client_verification(self) -> Self:
        if self.client_ca_file and self.client_auth_type == "NoClientCert":
            raise KeyedError("client_auth_type", "with client_ca_file, write RequireAndVerifyClientCert")
        if not self.client_ca_file and self.client_auth_type != "NoClientCert":
            raise KeyedError("client_ca_file", f"required with {self.client_auth_type}")
        return self


def _check_password_hashes(users: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for name, hashed in users.items():
        if not name or ":" in name:
            raise ValueError("a user's name must not be empty or hold a colon")
        if not _BCRYPT.fullmatch(hashed.get_secret_value()):
            raise KeyedError(name, 'not a bcrypt hash with a cost from 4 to 16; make one with htpasswd -nBC 10 ""')
    return users


# The bcrypt hash of each user's password, as in Prometheus's exporter-toolkit.
BasicAuthUsers = Annotated[dict[str, SecretStr], AfterValidator(_check_password_hashes)]


class Address(NamedTuple):
    """The host and port on which the daemon listens."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(value: object) -> Address:
    """Returns the address written as HOST:PORT.

    A bare port is on loopback, and :PORT is on every interface, as in Prometheus.
    """
    host, colon, port = str(value).strip().rpartition(":")
    if not port.isdecimal() or int(port) > 65535 or "/" in host:
        raise ValueError("write HOST:PORT, such as 127.0.0.1:19780")
    default_host = "0.0.0.0" if colon else "127.0.0.1"
    return Address(host.strip("[]") or default_host, int(port))


class SourceConfig(ConfigSection):
    """An entry of `sources`: a database that holds predictions or outcomes."""

    url: SecretStr
    password_file: LocalPath | None = None
    timeout: Duration = 5 * MINUTE


class Config(ConfigSection):
    """The whole config file."""

    listen: Annotated[Address, PlainValidator(parse_address)] = Address("127.0.0.1", 19780)
    tls_server_config: TlsServerConfig | None = None
    basic_auth_users: BasicAuthUsers = {}
    retrain_token: Token | None = None
    retrain_token_file: LocalPath | None = None
    state: SecretStr = SecretStr("sqlite:///fairness-state.db")
    interval: Duration = MINUTE
    sources: dict[str, SourceConfig] = Field(min_length=1, max_length=MAX_MODELS)
    models: dict[str, ModelConfig] = Field(min_length=1, max_length=MAX_MODELS)

    _folder: Path

    def model_post_init(self, context: dict[str, Path] | None, /) -> None:
        self._folder = (context or {}).get("folder", Path()).absolute()

    @property
    def folder(self) -> Path:
        """The config file's folder, at which relative paths start."""
        return self._folder

    def source_of(self, model: str) -> str:
        """Returns the name of the model's source, which by default is the only one."""
        return self.models[model].source or next(iter(self.sources))

    def interval_of(self, model: str) -> int:
        """Returns the seconds between the model's refreshes."""
        return self.models[model].interval or self.interval

    def read_retrain_token(self) -> str | None:
        """Returns the token that authorises requests to retrain, reading its file if it has one."""
        token = read_token(self.retrain_token_file) if self.retrain_token_file else self.retrain_token
        return token.get_secret_value() if token else None

    @model_validator(mode="after")
    def _check_one_token(self) -> Self:
        if self.retrain_token and self.retrain_token_file:
            raise KeyedError("retrain_token_file", "give retrain_token or retrain_token_file, not both")
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        """Checks the names of the sources and models, and that each model names a source that exists."""
        if any("://" in name for name in self.sources):
            raise KeyedError("sources", "a source has a name, and its URL under the key url")
        for name, model in self.models.items():
            if not 0 < len(name) <= 200 or not name.isprintable():
                raise KeyedError("models", "a model's name is 1 to 200 printable characters")
            key = f"models.{name}.source"
            if model.source is None and len(self.sources) > 1:
                raise KeyedError(key, f"required with several sources; {suggest('', self.sources)}")
            if model.source is not None and model.source not in self.sources:
                raise KeyedError(key, f"must be the name of one of the sources; {suggest(model.source, self.sources)}")
        return self
