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

# It may be "not available", North America or Native American. So it is compared, but is not the default reference.
AMBIGUOUS_GROUP = "na"

_WITHHELD = "answered|applicable|asked|available|collected|declared|disclosed|given|known|provided|recorded|reported"
_NON_ANSWER = re.compile(
    "|".join(
        (
            r"n a|nan|nat|null|nil|blank|empty|undefined|unk|xna|missing( data| value)?|free form text only",
            r"(\w+ ){0,2}(unknown|unspecified|undisclosed|unreported|unanswered|unavailable|unstated|undeclared)",
            rf"(\w+ ){{0,2}}not ({_WITHHELD}|specified|stated)( by .*)?",
            r"(\w+ ){0,2}unable to (answer|collect|determine|obtain|provide|respond)",
            r"no (answer|data|information|response)( given| provided)?|(i )?(do not|don ?t) know",
            r"(\w+ ){0,2}(declined?|refused|withheld|opt(ed)? out)",
            r"(\w+ ){0,3}(not|don ?t (want|wish)|not (want|wish)|decline[ds]?|refuse[ds]?)( to)? "
            r"(answer|disclose|identify|provide|respond|say|self identify|specify|state)( .*)?",
        )
    )
)
# What programs and spreadsheets write for nothing, where the punctuation is what tells it from a name.
_NO_VALUE = re.compile(r"[-?.–—]{1,3}|<na>|#na|\\n")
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


def is_non_answer(name: str) -> bool:
    """Whether a normalised value says only that the group is not known, as "prefer not to say" and "n/a" do.

    "None" is an answer, since it is the usual one for a disability or a religion.
    """
    return bool(_NO_VALUE.fullmatch(name) or _NON_ANSWER.fullmatch(" ".join(re.findall(r"[^\W_]+", name))))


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
