"""Errors whose message is written for the user and holds no secret."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from urllib.parse import quote, quote_plus

# A URL that was written where something else belongs, and is being quoted back.
_LOGIN = re.compile(r"""(\w://?[^\s:/@"]*:)\S+@|([?&]password=)[^\s"]+""")


class ExporterError(Exception):
    """Shown as one message, without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(_LOGIN.sub(lambda found: f"{found[1]}***@" if found[1] else f"{found[2]}***", message))


class ConfigError(ExporterError):
    """The config is wrong, in itself or about the data."""


class SourceError(ExporterError):
    """A database refused a statement."""


class UnreachableError(SourceError):
    """A database could not be reached, or refused the login."""


class StatementTimeoutError(SourceError):
    """The server ended a statement that ran past the source's timeout."""


class StateError(ExporterError):
    """The state database cannot be used."""


def masked(text: str, secrets: Iterable[str]) -> str:
    """Without the secrets, also as a URL would spell them. The longest go first, since they may hold the others."""
    spellings = {form for s in secrets if s for form in (s, quote(s, safe=""), quote_plus(s))}
    for secret in sorted(spellings, key=len, reverse=True):
        # A very short password is hidden only as a word, or no message would be left.
        edge = r"\b" if len(secret) < 4 and secret.isalnum() else ""
        text = re.sub(edge + re.escape(secret) + edge, "***", text)
    return text


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The end of an error message: the likeliest intended name, or else the choices."""
    names = list(known)
    by_lower = {name.lower(): name for name in names}
    if close := get_close_matches(wrong.lower(), by_lower, n=1):
        return f'did you mean "{by_lower[close[0]]}"?'
    if not names:
        return "there are none"
    return "choose from " + ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
