"""A config with comments, and its YAML."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from exporter.config.load import escape_variables
from exporter.core.values import printable

_MARK = "# CONFIRM:"
_PLAIN = re.compile(r"(?!(?i:true|false|null)$)[A-Za-z_/][\w./-]*|\d+[a-z]|0|[1-9]\d{0,14}", re.ASCII)
_COMMENT_COLUMN = 38


class Verbatim(str):
    """Text whose ${VAR} is meant to be expanded."""

    __slots__ = ()


@dataclass(frozen=True)
class ConfigEntry:
    """A key with a value, or with a tuple of entries."""

    key: str
    value: object
    comment: str = ""
    guess: bool = False  # the user must confirm it
    off: bool = False  # written as a comment

    def lines(self, indent: str = "") -> Iterator[str]:
        indent += "# " * self.off
        line = f"{indent}{_quoted(self.key)}:" + ("" if isinstance(self.value, tuple) else f" {_flow(self.value)}")
        if self.comment:
            line = f"{line:<{_COMMENT_COLUMN - 2}}  {_MARK if self.guess else '#'} {printable(self.comment)}"
        yield line
        if isinstance(self.value, tuple):
            for entry in self.value:
                yield from entry.lines(indent + "  ")


def _quoted(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    escaped = ("\\" + c if c in '"\\' else c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)
    return f'"{"".join(escaped)}"'


def _flow(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_quoted(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return f"{value:g}"
    return _quoted(value if isinstance(value, Verbatim) else escape_variables(value))


def document(entries: Sequence[ConfigEntry]) -> dict[str, object]:
    """What loading the entries would give."""
    return {e.key: document(e.value) if isinstance(e.value, tuple) else e.value for e in entries if not e.off}


def guesses(entries: Sequence[ConfigEntry], prefix: str = "") -> Iterator[str]:
    for entry in entries:
        if entry.guess:
            yield prefix + entry.key
        if isinstance(entry.value, tuple) and not entry.off:
            yield from guesses(entry.value, f"{prefix}{entry.key}.")


def unconfirmed(config: bytes) -> list[int]:
    """The lines that still bear the mark of a guess."""
    return [number for number, line in enumerate(config.splitlines(), 1) if _MARK.encode() in line]
