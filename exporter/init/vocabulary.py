"""What the words in names and values suggest."""

import re
from collections.abc import Iterable

from exporter.core.values import normalise_answer
from exporter.source.schema.inspection import ColumnContents

MAX_ANSWERS = 12  # distinct values of a prediction or label
_SEEN_OFTEN = 30  # a rarer value could identify someone


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


GRANTS = vocabulary(
    "approve approved approval accept accepted grant granted advance advanced shortlist shortlisted select selected "
    "pass passed admit admitted eligible offer offered allow allowed hire hired interview recommended"
)
REFUSALS = vocabulary("decline declined deny denied reject rejected refuse refused refer referred fail failed")
FLAGS = vocabulary("flag flagged block blocked suspicious review")
GOOD_ENDS = vocabulary("repaid paid repayment legit legitimate genuine good ok qualified success successful retained")
BAD_ENDS = vocabulary(
    "default defaults defaulted delinquent bad fraud fraudulent chargeback chargebacks charged dispute disputes "
    "disputed complaints reoffended recidivism"
)
BIRTH = vocabulary("birth dob born birthdate birthday")
_GOOD, _BAD = GRANTS | GOOD_ENDS, REFUSALS | FLAGS | BAD_ENDS | {"risk"}
_NEGATIONS = vocabulary("not no non never")


def words(name: str) -> frozenset[str]:
    """Of snake_case, camelCase or plain text."""
    return frozenset(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def sense(text: str) -> int:
    """1 for something good for the person, -1 for something bad, and 0 where the words do not say."""
    found = words(text)
    lean = bool(found & _GOOD) - bool(found & _BAD)
    return -lean if found & _NEGATIONS else lean


def with_words(
    columns: Iterable[ColumnContents], wanted: frozenset[str], but: frozenset[str] = frozenset()
) -> list[ColumnContents]:
    return [column for column in columns if words(column.name) & wanted and not words(column.name) & but]


def is_yes_no(column: ColumnContents) -> bool:
    """Nearly all of it: a few stray values are for `check` to report."""
    plain = sum(rows for value, rows in column.values.items() if normalise_answer(value) in ("0", "1"))
    return column.distinct <= MAX_ANSWERS and plain >= 0.9 * sum(column.values.values())


def has_both_senses(column: ColumnContents) -> bool:
    return len(column.values) <= MAX_ANSWERS and {1, -1} <= set(map(sense, column.values))


def showable(column: ColumnContents) -> list[str]:
    """The values that are safe to print: our own words, and short ones that many rows share."""
    return [
        value
        for value, rows in column.values.items()
        if words(value) <= _GOOD | _BAD | _NEGATIONS or (rows >= _SEEN_OFTEN and len(value) <= 50 and "@" not in value)
    ]
