"""The words by which `init` guesses what a column holds, and whether a value is good or bad for the person."""

from collections.abc import Iterable
from enum import IntEnum

from exporter.core.values import normalise_answer
from exporter.source.schema.inspection import ColumnContents, words

MAX_CLASSES = 12  # a column with more distinct values is not taken for a prediction or a label
_MIN_ROWS_TO_SHOW = 30  # a rarer value could identify someone


class Polarity(IntEnum):
    """Whether a word, or a positive prediction, means something good or something bad for the person."""

    BAD = -1
    UNKNOWN = 0
    GOOD = 1


def vocabulary(text: str) -> frozenset[str]:
    """Returns the set of the space-separated words in `text`."""
    return frozenset(text.split())


GRANTS = vocabulary(
    "approve approved approval accept accepted grant granted advance advanced shortlist shortlisted select selected "
    "pass passed admit admitted eligible offer offered allow allowed hire hired interview recommended"
)
REFUSALS = vocabulary("decline declined deny denied reject rejected refuse refused refer referred fail failed")
FLAGS = vocabulary("flag flagged block blocked suspicious review")
GOOD_OUTCOMES = vocabulary(
    "repaid paid repayment legit legitimate genuine good ok qualified success successful retained"
)
BAD_OUTCOMES = vocabulary(
    "default defaults defaulted delinquent bad fraud fraudulent chargeback chargebacks charged dispute disputes "
    "disputed complaints reoffended recidivism"
)
BIRTH = vocabulary("birth dob born birthdate birthday")
_GOOD = GRANTS | GOOD_OUTCOMES
_BAD = REFUSALS | FLAGS | BAD_OUTCOMES | {"risk"}
_NEGATIONS = vocabulary("not no non never")


def polarity_of(text: str) -> Polarity:
    """Returns what the words of a name or value mean for the person. A negation, as in "not_repaid", reverses it."""
    found = words(text)
    good, bad = bool(found & _GOOD), bool(found & _BAD)
    if good == bad:
        return Polarity.UNKNOWN
    if found & _NEGATIONS:
        return Polarity.BAD if good else Polarity.GOOD
    return Polarity.GOOD if good else Polarity.BAD


def columns_named(
    columns: Iterable[ColumnContents], wanted: frozenset[str], unless: frozenset[str] = frozenset()
) -> list[ColumnContents]:
    """Returns the columns whose names hold one of the `wanted` words, and none of the words in `unless`."""
    return [column for column in columns if words(column.name) & wanted and not words(column.name) & unless]


def is_yes_no(column: ColumnContents) -> bool:
    """Returns whether nearly all of a column's rows mean 1 or 0. A few stray values are left for `check` to report."""
    yes_no_rows = sum(rows for value, rows in column.values.items() if normalise_answer(value) in ("0", "1"))
    return column.distinct <= MAX_CLASSES and yes_no_rows >= 0.9 * sum(column.values.values())


def has_good_and_bad_values(column: ColumnContents) -> bool:
    """Returns whether a column has few values, among them a good one and a bad one, such as "approve" and "deny"."""
    return len(column.values) <= MAX_CLASSES and {Polarity.GOOD, Polarity.BAD} <= set(map(polarity_of, column.values))


def showable_values(column: ColumnContents) -> list[str]:
    """Returns the values that are safe to print: those made of the words above, and short ones that many rows share."""
    known_words = _GOOD | _BAD | _NEGATIONS
    showable = []
    for value, rows in column.values.items():
        anonymous = rows >= _MIN_ROWS_TO_SHOW and len(value) <= 50 and "@" not in value
        if anonymous or words(value) <= known_words:
            showable.append(value)
    return showable
