"""Basic auth against bcrypt hashes."""

import base64
import hmac
import secrets
from collections.abc import Mapping

import bcrypt
from pydantic import SecretStr
from starlette.exceptions import HTTPException

from exporter.web.lane import Lane

MAX_REMEMBERED = 256
_BCRYPT_READS = 72  # bytes of a password; htpasswd ignores the rest
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="fairness-exporter", charset="UTF-8"'}


class Users:
    """Who may read the metrics and the page. Without users, everyone may."""

    def __init__(self) -> None:
        self._hashes: dict[bytes, bytes] = {}
        self._key = secrets.token_bytes(32)
        self._verified: dict[bytes, None] = {}  # keyed digests of good logins, the oldest first
        self._lane = Lane()

    def replace(self, users: Mapping[str, SecretStr]) -> None:
        self._hashes = {name.encode(): hashed.get_secret_value().encode() for name, hashed in users.items()}

    async def require(self, authorization: str) -> None:
        """Raises 401 unless the header names a user and their password."""
        hashes = self._hashes
        if hashes and not ((login := _login(authorization)) and await self._is_user(hashes, *login)):
            raise HTTPException(401, "Unauthorized\n", _CHALLENGE)

    async def _is_user(self, hashes: dict[bytes, bytes], name: bytes, password: bytes) -> bool:
        # An unknown name is checked against some user's hash, always the same, so that it takes as long.
        stand_in = list(hashes.values())[int.from_bytes(self._digest(name)) % len(hashes)]
        hashed = hashes.get(name, stand_in)
        # With the hash in it, a remembered login does not outlast a change of password.
        login = self._digest(b":".join((name, hashed, password)))
        if login not in self._verified:
            matches = await self._lane.run(lambda: login in self._verified or bcrypt.checkpw(password, hashed))
            if not matches or name not in hashes:
                return False
            self._verified[login] = None
            if len(self._verified) > MAX_REMEMBERED:
                del self._verified[next(iter(self._verified))]
        return name in hashes

    def _digest(self, text: bytes) -> bytes:
        return hmac.digest(self._key, text, "sha256")


def _login(authorization: str) -> tuple[bytes, bytes] | None:
    scheme, _, encoded = authorization.partition(" ")
    try:
        name, colon, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
    except ValueError:
        return None
    return (name, password[:_BCRYPT_READS]) if colon and scheme.lower() == "basic" else None
