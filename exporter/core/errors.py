"""The errors that are shown to the user, and the functions that keep their messages helpful and free of secrets."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from urllib.parse import quote, quote_plus

# A message may quote a URL that was written where something else belongs. This finds the password in it, either as
# `://user:password@` or as `?password=`.
_URL_PASSWORD = re.compile(r"""(\w://?[^\s:/@"]*:)\S+@|([?&]password=)[^\s"]+""")


def _hide_password(match: re.Match[str]) -> str:
    user, parameter = match.groups()
    return f"{user}***@" if user else f"{parameter}***"


class ExporterError(Exception):
    """An exporter error is shown to the user as one message, without a traceback or the password of any URL."""

    def __init__(self, message: str) -> None:
        super().__init__(_URL_PASSWORD.sub(_hide_password, message))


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
    """Returns the text with `***` in place of each secret, whether it is written plainly or URL-encoded."""
    spellings = {form for secret in secrets if secret for form in (secret, quote(secret, safe=""), quote_plus(secret))}
    # The longest go first, since they may contain the others.
    for secret in sorted(spellings, key=len, reverse=True):
        # A very short password is hidden only as a word, or no message would be left.
        edge = r"\b" if len(secret) < 4 and secret.isalnum() else ""
        text = re.sub(edge + re.escape(secret) + edge, "***", text)
    return text


def suggest(wrong: str, known: Iterable[str]) -> str:
    """Returns the end of a message about a wrong name: the name that was likeliest meant, or else the choices."""
    names = list(known)
    by_lower = {name.lower(): name for name in names}
    if close := get_close_matches(wrong.lower(), by_lower, n=1):
        return f'did you mean "{by_lower[close[0]]}"?'
    if not names:
        return "there are none"
    return "choose from " + ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
