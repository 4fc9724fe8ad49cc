"""The entries of a drafted config, with their comments and CONFIRM marks, and how they are written as YAML."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from exporter.config.load import escape_variables
from exporter.core.values import printable

_MARK = "# CONFIRM:"
_NEEDS_NO_QUOTES = re.compile(r"(?!(?i:true|false|null)$)[A-Za-z_/][\w./-]*|\d+[a-z]|0|[1-9]\d{0,14}", re.ASCII)
_COMMENT_COLUMN = 38


class Verbatim(str):
    """Text that is written without escaping, so that a ${VAR} in it is expanded when the config is loaded."""

    __slots__ = ()


@dataclass(frozen=True)
class ConfigEntry:
    """A key of the config with its value and comment. The value of a section is a tuple of entries."""

    key: str
    value: object
    comment: str = ""
    guess: bool = False  # marked for the user to confirm
    commented_out: bool = False

    def lines(self, indent: str = "") -> Iterator[str]:
        """Yields the lines of YAML for this entry and for those under it."""
        if self.commented_out:
            indent += "# "
        line = f"{indent}{_yaml_string(self.key)}:"
        if not isinstance(self.value, tuple):
            line += f" {_flow_style(self.value)}"
        if self.comment:
            mark = _MARK if self.guess else "#"
            line = f"{line:<{_COMMENT_COLUMN - 2}}  {mark} {printable(self.comment)}"
        yield line
        if isinstance(self.value, tuple):
            for entry in self.value:
                yield from entry.lines(indent + "  ")


def _yaml_string(text: str) -> str:
    """Returns the text as a YAML scalar, in quotes unless it is safe without them."""
    if _NEEDS_NO_QUOTES.fullmatch(text):
        return text
    return '"' + "".join(map(_escape, text)) + '"'


def _escape(character: str) -> str:
    if character in '"\\':
        return "\\" + character
    return character if character.isprintable() else f"\\U{ord(character):08x}"


def _flow_style(value: object) -> str:
    """Returns a list, mapping, number or text as YAML on one line."""
    if isinstance(value, list):
        return f"[{', '.join(map(_flow_style, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml_string(key)}: {_flow_style(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return f"{value:g}"
    return _yaml_string(value if isinstance(value, Verbatim) else escape_variables(value))


def as_document(entries: Sequence[ConfigEntry]) -> dict[str, object]:
    """Returns the data that parsing the entries' YAML would give."""
    return {
        entry.key: as_document(entry.value) if isinstance(entry.value, tuple) else entry.value
        for entry in entries
        if not entry.commented_out
    }


def guessed_keys(entries: Sequence[ConfigEntry], prefix: str = "") -> Iterator[str]:
    """Yields the dotted key of each entry that the user must confirm."""
    for entry in entries:
        if entry.guess:
            yield prefix + entry.key
        if isinstance(entry.value, tuple) and not entry.commented_out:
            yield from guessed_keys(entry.value, f"{prefix}{entry.key}.")


def unconfirmed_lines(config: bytes) -> list[int]:
    """Returns the numbers of the lines of a config file that still bear the CONFIRM mark."""
    return [number for number, line in enumerate(config.splitlines(), 1) if _MARK.encode() in line]
