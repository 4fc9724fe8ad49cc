"""The one definition of when two stored values are the same value."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

MISSING = "(missing)"
RARE = "(rare)"

YES_WORDS = ("true", "t", "yes", "y")
NO_WORDS = ("false", "f", "no", "n")

_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")


def normalise(value: object) -> str:
    """The name of a stored value: trimmed, NFC, lower case, `1` for 1.0 and true; empty for NULL."""
    if value is None:
        return ""
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, float | Decimal):
        if math.isnan(value):
            return ""
        return str(int(value)) if math.isfinite(value) and value == int(value) else f"{float(value):.15g}"
    if isinstance(value, bytes | bytearray | memoryview):
        value = bytes(value).decode(errors="backslashreplace")
    text = unicodedata.normalize("NFC", str(value).strip().lower())
    # Only a fraction of zeros is dropped: postcode 01234 and version 1.10 are names, not numbers.
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def normalise_answer(value: object) -> str:
    """The name of a prediction or label, where the yes/no words also mean 1 and 0."""
    name = normalise(value)
    return "1" if name in YES_WORDS else "0" if name in NO_WORDS else name


def intersect(groups: Sequence[str]) -> str:
    """The name of an intersection of groups. Quoting keeps "a & b" with "c" apart from "a" with "b & c"."""
    if len(groups) == 1:
        return groups[0]
    if MISSING in groups:
        return MISSING
    return " & ".join(f'"{group}"' if " & " in group else group for group in groups)


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that it cannot steer a terminal or forge a log line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
