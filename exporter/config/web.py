"""TLS and basic auth, under the key names of Prometheus's exporter-toolkit."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, SecretStr, model_validator

from exporter.config.types import KeyedError, LocalPath, Section

# The cost is from 4 to 16. The salt's last character holds only two bits, so it is one of four.
_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|1[0-6])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")


class TlsServerConfig(Section):
    cert_file: LocalPath
    key_file: LocalPath
    client_ca_file: LocalPath | None = None
    client_auth_type: Literal["NoClientCert", "VerifyClientCertIfGiven", "RequireAndVerifyClientCert"] = "NoClientCert"
    min_version: Literal["TLS12", "TLS13"] = "TLS12"

    @model_validator(mode="after")
    def _clients_can_be_verified(self) -> Self:
        if self.client_ca_file and self.client_auth_type == "NoClientCert":
            raise KeyedError("client_auth_type", "with client_ca_file, write RequireAndVerifyClientCert")
        if not self.client_ca_file and self.client_auth_type != "NoClientCert":
            raise KeyedError("client_ca_file", f"required with {self.client_auth_type}")
        return self


def _hashed(users: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for name, hashed in users.items():
        if not name or ":" in name:
            raise ValueError("a user's name must not be empty or hold a colon")
        if not _BCRYPT.fullmatch(hashed.get_secret_value()):
            raise KeyedError(name, 'not a bcrypt hash with a cost from 4 to 16; make one with htpasswd -nBC 10 ""')
    return users


BasicAuthUsers = Annotated[dict[str, SecretStr], AfterValidator(_hashed)]
