"""Guesses of the prediction or score, and of which side is good for the person.

Guesses of the label, of what it means, and of how outcomes are stored.
"""

from collections.abc import Sequence
from typing import NamedTuple

from exporter.core.values import normalise_answer
from exporter.init.column_guesses import JoinGuess
from exporter.init.vocabulary import (
    BAD_ENDS,
    FLAGS,
    GOOD_ENDS,
    GRANTS,
    MAX_ANSWERS,
    REFUSALS,
    has_both_senses,
    is_yes_no,
    sense,
    showable,
    vocabulary,
    with_words,
    words,
)
from exporter.init.yaml_entries import ConfigEntry
from exporter.source.schema.inspection import ColumnContents
from exporter.source.schema.tables import Table

PREDICTED = vocabulary("prediction predicted pred yhat hat recommendation")
_DECIDED = vocabulary("decision verdict")
_VAGUE = vocabulary("action result status output outcome")
_SCORE = vocabulary("score probability proba prob confidence risk") | PREDICTED
_BY_PEOPLE = vocabulary("final human manual reviewer hired")
_NOT_AN_ANSWER = vocabulary("id by at on reason date time version name maker user")

_TRUTH = vocabulary("label actual truth true target y outcome")
_NOT_A_LABEL = PREDICTED | vocabulary("id by at on reason date time score amount")
_INSERTED = vocabulary("inserted loaded ingested recorded created")
_MERIT = "the labels of people who merited the favorable prediction"
_MATURITY = ConfigEntry(
    "matures_after", "30d", "how long until an outcome is normally known; 30d is a stand-in", guess=True
)


class PredictionGuess(NamedTuple):
    entries: list[ConfigEntry]
    lean: int  # the sense of a positive prediction
    columns: list[ColumnContents]


def _candidates(columns: Sequence[ColumnContents]) -> list[ColumnContents]:
    named = with_words(columns, PREDICTED, _NOT_AN_ANSWER) + with_words(columns, _DECIDED, _NOT_AN_ANSWER)
    found = [c for c in named if c.distinct <= MAX_ANSWERS and not (c.span and "." in "".join(c.values))]
    # "flag" by itself marks any boolean, such as veteran_flag.
    verbs = with_words(columns, GRANTS | REFUSALS | FLAGS - {"flag"}, _NOT_AN_ANSWER)
    verbs += [c for c in with_words(columns, vocabulary("flag")) if words(c.name) <= {"flag", "fraud", "risk"}]
    found += filter(is_yes_no, verbs)
    found += [column for column in with_words(columns, _VAGUE) if has_both_senses(column)]
    return sorted(dict.fromkeys(found), key=lambda c: (len(c.values) < 2, bool(words(c.name) & _BY_PEOPLE)))


def _is_share(column: ColumnContents) -> bool:
    return column.span is not None and column.span[0] >= 0 and column.span[1] <= 1


def guess_prediction(columns: Sequence[ColumnContents]) -> PredictionGuess:
    answers = _candidates(columns)
    scores = [c for c in with_words(columns, _SCORE, _NOT_AN_ANSWER) if c.span and c not in answers]
    scores.sort(key=lambda column: not _is_share(column))
    if not answers:
        if scores:
            return _thresholded(scores, with_words(columns, vocabulary("threshold cutoff")))
        comment = "name the column of predictions, or give score and threshold"
        return PredictionGuess([ConfigEntry("prediction", "PREDICTION_COLUMN", comment, guess=True)], 0, [])
    column, *rivals = answers
    comment = f"the model's own answer; or is it {', '.join(c.name for c in rivals)}?" if rivals else ""
    lists, lean = ([], sense(column.name)) if is_yes_no(column) else _lists(column)
    entries, used = [ConfigEntry("prediction", column.name, comment, guess=bool(rivals)), *lists], [column]
    # A risk beside an approval is the probability of the negative class.
    if scores and _is_share(scores[0]) and sense(scores[0].name) * lean >= 0:
        entries.append(ConfigEntry("score", scores[0].name, "the probability of a positive outcome"))
        used.append(scores[0])
    return PredictionGuess(entries, lean, used)


def _lists(column: ColumnContents) -> tuple[list[ConfigEntry], int]:
    values = showable(column)
    # By convention the positive class of a fraud model is the fraud.
    lean = -1 if any(words(value) & (FLAGS - {"review"} | BAD_ENDS) for value in values) else 1
    positive = [value for value in values if sense(value) == lean]
    negative = [value for value in values if value not in positive]
    if positive and negative:
        unsure = [value for value in negative if not sense(value)]
        comment = f"{', '.join(unsure)} may belong under positive" if unsure else "the other values seen"
        return [ConfigEntry("positive", positive), ConfigEntry("negative", negative, comment, guess=bool(unsure))], lean
    comment = "sort the values into the two lists; for several classes, write task: multiclass"
    answers = {value: normalise_answer(value) for value in values}
    likeliest = min(answers.values(), key=lambda answer: answer != "1", default="")
    first = [value for value in values if answers[value] == likeliest] or ["POSITIVE_VALUE"]
    rest = [value for value in values if value not in first] or ["NEGATIVE_VALUE"]
    return [ConfigEntry("positive", first, comment, guess=True), ConfigEntry("negative", rest)], sense(first[0])


def _thresholded(scores: Sequence[ColumnContents], thresholds: Sequence[ColumnContents]) -> PredictionGuess:
    score, *rivals = scores
    assert score.span is not None
    comment = f"the model's output; or is it {', '.join(c.name for c in rivals)}?" if rivals else ""
    entries = [ConfigEntry("score", score.name, comment, guess=bool(rivals))]
    if thresholds:
        entries.append(ConfigEntry("threshold", thresholds[0].name, "positive when the score is at least this"))
    else:
        middle = 0.5 if _is_share(score) else float(f"{sum(score.span) / 2:.2g}")
        comment = "the score from which your system acts; this is only the middle of the range"
        entries.append(ConfigEntry("threshold", middle, comment, guess=True))
    return PredictionGuess(entries, sense(score.name), [score, *thresholds[:1]])


def favorable_entry(lean: int) -> ConfigEntry:
    basis = "guessed from the names" if lean else "nothing in the table says"
    comment = f"is a positive prediction good for the person? If bad, negative ({basis})"
    return ConfigEntry("favorable", "negative" if lean < 0 else "positive", comment, guess=True)


def find_label(columns: Sequence[ColumnContents], *, own_table: bool) -> ColumnContents | None:
    telling = GOOD_ENDS | BAD_ENDS | (GRANTS if own_table else {"hired"})
    found = [column for column in with_words(columns, telling, _NOT_A_LABEL) if is_yes_no(column)]
    found += [column for column in with_words(columns, _TRUTH, _NOT_A_LABEL) if column.distinct <= MAX_ANSWERS]
    if own_table:
        found += [column for column in with_words(columns, vocabulary("status result")) if has_both_senses(column)]
    return found[0] if found else None


def _is_verdict(label: ColumnContents) -> bool:
    """A status such as "accepted" in a table of chargebacks is about the case, and not about the person."""
    said = words(" ".join([label.name, *label.values]))
    return len(label.values) > 1 and bool(said & (GOOD_ENDS | BAD_ENDS | _TRUTH - {"outcome"}))


def _meaning(label: ColumnContents, lean: int) -> list[ConfigEntry]:
    """A label that its name does not explain is the truth about the positive class, by convention."""
    if is_yes_no(label):
        basis = "guessed from the name" if sense(label.name) else "guessed: 1 is the positive class"
        return [
            ConfigEntry("favorable", [int((sense(label.name) or lean or 1) > 0)], f"{_MERIT} ({basis})", guess=True)
        ]
    good, bad, unsure = ([value for value in showable(label) if sense(value) == side] for side in (1, -1, 0))
    comment = f"in neither list, so left out: {', '.join(unsure)}" if unsure else ""
    return [
        ConfigEntry("favorable", good, _MERIT, guess=True),
        ConfigEntry("unfavorable", bad, comment, guess=bool(unsure)),
    ]


def _section(entries: list[ConfigEntry], lacking: str) -> ConfigEntry:
    """Where a part is unknown, the section is left as a comment: a wrong number is worse than none."""
    if not lacking and any(entry.value == [] for entry in entries):
        lacking = "the labels do not say what they mean"
    comment = f"{lacking}; complete this section to use it" if lacking else ""
    return ConfigEntry("outcomes", (*entries, _MATURITY), comment, guess=bool(lacking), off=bool(lacking))


def outcomes_beside(label: ColumnContents | None, lean: int) -> ConfigEntry:
    if label:
        return _section([ConfigEntry("label", label.name), *_meaning(label, lean)], "")
    example = (
        ConfigEntry("label", "LABEL_COLUMN"),
        ConfigEntry("favorable", [1], _MERIT),
        ConfigEntry("matures_after", "30d"),
    )
    return ConfigEntry("outcomes", example, "no label was found; for a table of them, use --outcomes-table", off=True)


def outcomes_apart(table: Table, columns: Sequence[ColumnContents], join: JoinGuess | None, lean: int) -> ConfigEntry:
    sure, lacking = bool(join and join.by_name), "" if join else "no column matches the predictions' ids"
    reference = join.reference.name if join else "ID_COLUMN"
    entries = [
        ConfigEntry("table", table.name),
        ConfigEntry("id", reference, "holds the prediction's id", guess=not sure),
    ]
    label, events = find_label(columns, own_table=True), words(table.name) & BAD_ENDS
    if events and not (label and _is_verdict(label)):
        comment = "the table seems to hold only bad events, so that no row means a good outcome"
        entries.append(ConfigEntry("absent_means", "favorable", comment, guess=True))
    elif label:
        entries += [ConfigEntry("label", label.name), *_meaning(label, lean)]
    else:
        entries += [ConfigEntry("label", "LABEL_COLUMN"), ConfigEntry("favorable", [1], _MERIT)]
        lacking = lacking or "no column looks like a label (a table of events needs absent_means instead)"
    inserted = [column.name for column in with_words(columns, _INSERTED) if column.time]
    entries += [
        ConfigEntry("inserted_at", name, "set once, on insert; makes refreshes cheaper") for name in inserted[:1]
    ]
    return _section(entries, lacking)


def observed_entry(favorable: int, unfavorable: int) -> ConfigEntry:
    """From how many predictions of each kind were seen to have an outcome."""
    seen = f"they have {unfavorable:,} of {favorable + unfavorable:,} seen"
    when = "favorable" if unfavorable < favorable / 1000 else "always"
    return ConfigEntry(
        "observed_when", when, f"always if the refused get outcomes too ({seen}), else favorable", guess=True
    )
