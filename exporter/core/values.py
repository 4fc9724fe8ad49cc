"""Turns stored values into names. This is the one place that decides when two stored values are the same value."""

import math
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

MISSING = "(missing)"  # the group of NULL, blanks and non-answers
RARE = "(rare)"  # the pool of values that are too rare to be shown by name

_YES_WORDS = ("true", "t", "yes", "y")
_NO_WORDS = ("false", "f", "no", "n")

# "NA" may mean "not available", North America or Native American. So it is compared, but is not the default reference.
AMBIGUOUS_GROUP = "na"

_AFTER_NOT = "answered|applicable|asked|available|collected|declared|disclosed|given|known|provided|recorded|reported"
# This is matched against a value's words joined by single spaces, so "n/a" is "n a" and "don't" is "don t".
_NON_ANSWER = re.compile(
    "|".join(
        (
            r"n a|nan|nat|null|nil|blank|empty|undefined|unk|xna|missing( data| value)?|free form text only",
            r"(\w+ ){0,2}(unknown|unspecified|undisclosed|unreported|unanswered|unavailable|unstated|undeclared)",
            rf"(\w+ ){{0,2}}not ({_AFTER_NOT}|specified|stated)( by .*)?",
            r"(\w+ ){0,2}unable to (answer|collect|determine|obtain|provide|respond)",
            r"no (answer|data|information|response)( given| provided)?|(i )?(do not|don ?t) know",
            r"(\w+ ){0,2}(declined?|refused|withheld|opt(ed)? out)",
            r"(\w+ ){0,3}(not|don ?t (want|wish)|not (want|wish)|decline[ds]?|refuse[ds]?)( to)? "
            r"(answer|disclose|identify|provide|respond|say|self identify|specify|state)( .*)?",
        )
    )
)
# These are placeholders that programs and spreadsheets write. Only their punctuation tells them from a name.
_NO_VALUE = re.compile(r"[-?.–—]{1,3}|<na>|#na|\\n")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")


def normalise(value: object) -> str:
    """Returns the name of a stored value: trimmed, in lower case and NFC, `1` for 1.0 and true, and empty for NULL."""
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
    """Returns the name of a stored prediction or label, for which words such as "yes" and "no" also mean 1 and 0."""
    name = normalise(value)
    if name in _YES_WORDS:
        return "1"
    if name in _NO_WORDS:
        return "0"
    return name


def is_non_answer(name: str) -> bool:
    """Returns whether a normalised value says only that the group is not known, as "prefer not to say" and "n/a" do.

    "None" is an answer, since it is the usual one for a disability or a religion.
    """
    words = " ".join(re.findall(r"[^\W_]+", name))
    return bool(_NO_VALUE.fullmatch(name) or _NON_ANSWER.fullmatch(words))


def intersect(groups: Sequence[str]) -> str:
    """Returns the name of an intersection of groups, such as `female & black`, or (missing) if any part is missing.

    A part that contains " & " is quoted, which keeps "a & b" with "c" apart from "a" with "b & c".
    """
    if len(groups) == 1:
        return groups[0]
    if MISSING in groups:
        return MISSING
    return " & ".join(f'"{group}"' if " & " in group else group for group in groups)


def parts_of(attribute: str, group: str) -> frozenset[tuple[str, str]]:
    """Returns each attribute and group that a group is made of. It undoes `intersect`, and so may return only one."""
    attributes = attribute.split(" & ")
    groups = [quoted or plain for quoted, plain in re.findall(r'(?:"(.*? & .*?)"|(.+?))(?: & |$)', group, re.DOTALL)]
    if len(attributes) == 1 or len(attributes) != len(groups):
        return frozenset({(attribute, group)})
    return frozenset(zip(attributes, groups, strict=True))


def printable(text: str) -> str:
    """Returns the text with its control characters escaped, so that it cannot steer a terminal or forge a log line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
