"""Guesses which columns hold the prediction and the true label, and what their values mean for the person."""

from collections.abc import Sequence
from typing import NamedTuple

from exporter.core.values import normalise_answer
from exporter.init.column_guesses import JoinGuess
from exporter.init.vocabulary import (
    BAD_OUTCOMES,
    FLAGS,
    GOOD_OUTCOMES,
    GRANTS,
    MAX_CLASSES,
    REFUSALS,
    Polarity,
    columns_named,
    has_good_and_bad_values,
    is_yes_no,
    polarity_of,
    showable_values,
    vocabulary,
)
from exporter.init.yaml_entries import ConfigEntry
from exporter.source.schema.inspection import ColumnContents, words
from exporter.source.schema.tables import Table

_PREDICTED = vocabulary("prediction predicted pred yhat hat recommendation")
_DECIDED = vocabulary("decision verdict")
_VAGUE = vocabulary("action result status output outcome")
_SCORE = vocabulary("score probability proba prob confidence risk") | _PREDICTED
_BY_PEOPLE = vocabulary("final human manual reviewer hired")
_NOT_A_PREDICTION = vocabulary("id by at on reason date time version name maker user")

_TRUTH = vocabulary("label actual truth true target y outcome")
_NOT_A_LABEL = _PREDICTED | vocabulary("id by at on reason date time score amount")
_INSERTED = vocabulary("inserted loaded ingested recorded created")
_FAVORABLE_COMMENT = "the labels of people who merited the favorable prediction"
_MATURES_AFTER = ConfigEntry(
    "matures_after", "30d", "how long until an outcome is normally known; 30d is a stand-in", guess=True
)


class PredictionGuess(NamedTuple):
    """The entries that say how a prediction is read, and the columns that they use."""

    entries: list[ConfigEntry]
    polarity: Polarity  # of a positive prediction
    columns: list[ColumnContents]


def guess_prediction(columns: Sequence[ColumnContents]) -> PredictionGuess:
    """Returns the likeliest column of predictions, or else a score with a threshold, or else a placeholder."""
    candidates = _prediction_columns(columns)
    named_like_scores = columns_named(columns, _SCORE, unless=_NOT_A_PREDICTION)
    scores = [column for column in named_like_scores if column.span and column not in candidates]
    scores.sort(key=lambda column: not _is_probability(column))
    if not candidates:
        if scores:
            return _guess_from_score(scores, columns_named(columns, vocabulary("threshold cutoff")))
        comment = "name the column of predictions, or give score and threshold"
        placeholder = ConfigEntry("prediction", "PREDICTION_COLUMN", comment, guess=True)
        return PredictionGuess([placeholder], Polarity.UNKNOWN, [])
    best, *rivals = candidates
    comment = f"the model's own answer; or is it {', '.join(rival.name for rival in rivals)}?" if rivals else ""
    entries = [ConfigEntry("prediction", best.name, comment, guess=bool(rivals))]
    if is_yes_no(best):
        polarity = polarity_of(best.name)
    else:
        lists, polarity = _positive_and_negative(best)
        entries += lists
    used = [best]
    if scores and _is_probability(scores[0]):
        # A risk beside an approval is the probability of the negative class, so it is left out.
        opposed = {polarity_of(scores[0].name), polarity} == {Polarity.GOOD, Polarity.BAD}
        if not opposed:
            entries.append(ConfigEntry("score", scores[0].name, "the probability of a positive outcome"))
            used.append(scores[0])
    return PredictionGuess(entries, polarity, used)


def _prediction_columns(columns: Sequence[ColumnContents]) -> list[ColumnContents]:
    """Returns the columns that may hold the predicted class, the likeliest first."""
    named = columns_named(columns, _PREDICTED, unless=_NOT_A_PREDICTION)
    named += columns_named(columns, _DECIDED, unless=_NOT_A_PREDICTION)
    found = [column for column in named if column.distinct <= MAX_CLASSES and not _has_fractions(column)]
    # The word "flag" marks any boolean, such as veteran_flag, so it counts only alone or with "fraud" or "risk".
    actions = columns_named(columns, GRANTS | REFUSALS | (FLAGS - {"flag"}), unless=_NOT_A_PREDICTION)
    flags = columns_named(columns, vocabulary("flag"))
    actions += [column for column in flags if words(column.name) <= {"flag", "fraud", "risk"}]
    found += filter(is_yes_no, actions)
    found += filter(has_good_and_bad_values, columns_named(columns, _VAGUE))

    def rank(column: ColumnContents) -> tuple[bool, bool]:
        is_constant = len(column.values) < 2
        return is_constant, bool(words(column.name) & _BY_PEOPLE)

    return sorted(dict.fromkeys(found), key=rank)


def _has_fractions(column: ColumnContents) -> bool:
    return column.span is not None and any("." in value for value in column.values)


def _is_probability(column: ColumnContents) -> bool:
    return column.span is not None and column.span[0] >= 0 and column.span[1] <= 1


def _positive_and_negative(column: ColumnContents) -> tuple[list[ConfigEntry], Polarity]:
    """Returns the `positive` and `negative` lists for a column of predictions, and the polarity of the positive one."""
    values = showable_values(column)
    # By convention the positive class of a fraud model is the fraud.
    alarming = (FLAGS - {"review"}) | BAD_OUTCOMES
    polarity = Polarity.BAD if any(words(value) & alarming for value in values) else Polarity.GOOD
    positive = [value for value in values if polarity_of(value) is polarity]
    negative = [value for value in values if value not in positive]
    if positive and negative:
        unsure = [value for value in negative if polarity_of(value) is Polarity.UNKNOWN]
        comment = f"{', '.join(unsure)} may belong under positive" if unsure else "the other values seen"
        entries = [ConfigEntry("positive", positive), ConfigEntry("negative", negative, comment, guess=bool(unsure))]
        return entries, polarity
    # The words do not divide the values, so the positive ones are those that mean 1, or else the commonest.
    answers = {value: normalise_answer(value) for value in values}
    likeliest = min(answers.values(), key=lambda answer: answer != "1", default="")
    positive = [value for value in values if answers[value] == likeliest] or ["POSITIVE_VALUE"]
    negative = [value for value in values if value not in positive] or ["NEGATIVE_VALUE"]
    comment = "sort the values into the two lists; for several classes, write task: multiclass"
    entries = [ConfigEntry("positive", positive, comment, guess=True), ConfigEntry("negative", negative)]
    return entries, polarity_of(positive[0])


def _guess_from_score(scores: Sequence[ColumnContents], thresholds: Sequence[ColumnContents]) -> PredictionGuess:
    """Returns the first score with the first column of thresholds, or else with the middle of its range."""
    score, *rivals = scores
    assert score.span is not None
    comment = f"the model's output; or is it {', '.join(rival.name for rival in rivals)}?" if rivals else ""
    entries = [ConfigEntry("score", score.name, comment, guess=bool(rivals))]
    if thresholds:
        entries.append(ConfigEntry("threshold", thresholds[0].name, "positive when the score is at least this"))
    else:
        middle = 0.5 if _is_probability(score) else float(f"{sum(score.span) / 2:.2g}")
        comment = "the score from which your system acts; this is only the middle of the range"
        entries.append(ConfigEntry("threshold", middle, comment, guess=True))
    return PredictionGuess(entries, polarity_of(score.name), [score, *thresholds[:1]])


def favorable_entry(prediction_polarity: Polarity) -> ConfigEntry:
    """Returns the model's `favorable` entry, which the user must always confirm."""
    basis = "nothing in the table says" if prediction_polarity is Polarity.UNKNOWN else "guessed from the names"
    comment = f"is a positive prediction good for the person? If bad, negative ({basis})"
    side = "negative" if prediction_polarity is Polarity.BAD else "positive"
    return ConfigEntry("favorable", side, comment, guess=True)


def find_label(columns: Sequence[ColumnContents], *, own_table: bool) -> ColumnContents | None:
    """Returns the likeliest column of true labels.

    More names count when the outcomes have their `own_table`: beside the predictions, "approved" or "status" is more
    likely to be a decision.
    """
    outcome_words = GOOD_OUTCOMES | BAD_OUTCOMES | (GRANTS if own_table else {"hired"})
    found = list(filter(is_yes_no, columns_named(columns, outcome_words, unless=_NOT_A_LABEL)))
    found += [
        column for column in columns_named(columns, _TRUTH, unless=_NOT_A_LABEL) if column.distinct <= MAX_CLASSES
    ]
    if own_table:
        found += filter(has_good_and_bad_values, columns_named(columns, vocabulary("status result")))
    return found[0] if found else None


def outcomes_in_same_table(label: ColumnContents | None, prediction_polarity: Polarity) -> ConfigEntry:
    """Returns the `outcomes` section for a label beside the predictions, or a commented-out example without one."""
    if label:
        return _outcomes_section(_label_entries(label, prediction_polarity), problem="")
    example = (*_placeholder_label(), ConfigEntry("matures_after", "30d"))
    comment = "no label was found; for a table of them, use --outcomes-table"
    return ConfigEntry("outcomes", example, comment, commented_out=True)


def outcomes_in_own_table(
    table: Table, columns: Sequence[ColumnContents], join: JoinGuess | None, prediction_polarity: Polarity
) -> ConfigEntry:
    """Returns the `outcomes` section for a separate table, which holds either labels or only bad events."""
    problem = "" if join else "no column matches the predictions' ids"
    id_name = join.outcome_id.name if join else "ID_COLUMN"
    entries = [
        ConfigEntry("table", table.name),
        ConfigEntry("id", id_name, "holds the prediction's id", guess=not (join and join.confident)),
    ]
    label = find_label(columns, own_table=True)
    named_for_bad_events = bool(words(table.name) & BAD_OUTCOMES)
    if named_for_bad_events and not (label and _is_about_the_person(label)):
        comment = "the table seems to hold only bad events, so that no row means a good outcome"
        entries.append(ConfigEntry("absent_means", "favorable", comment, guess=True))
    elif label:
        entries += _label_entries(label, prediction_polarity)
    else:
        entries += _placeholder_label()
        problem = problem or "no column looks like a label (a table of events needs absent_means instead)"
    insert_times = [column.name for column in columns_named(columns, _INSERTED) if column.time]
    if insert_times:
        entries.append(ConfigEntry("inserted_at", insert_times[0], "orders corrections, and finds late outcomes"))
    return _outcomes_section(entries, problem)


def _is_about_the_person(label: ColumnContents) -> bool:
    """Returns whether a column in a table of bad events is a true label.

    A status such as "accepted" in a table of chargebacks is about the case, and not about the person.
    """
    all_words = words(" ".join([label.name, *label.values]))
    return len(label.values) > 1 and bool(all_words & (GOOD_OUTCOMES | BAD_OUTCOMES | (_TRUTH - {"outcome"})))


def _label_entries(label: ColumnContents, prediction_polarity: Polarity) -> list[ConfigEntry]:
    """Returns the entries that name the label and say which of its values are favorable."""
    column = ConfigEntry("label", label.name)
    if is_yes_no(label):
        polarity, basis = polarity_of(label.name), "guessed from the name"
        if polarity is Polarity.UNKNOWN:
            # By convention, a label that its name does not explain is the truth about the positive class.
            polarity, basis = prediction_polarity, "guessed: 1 is the positive class"
        favorable = 0 if polarity is Polarity.BAD else 1
        return [column, ConfigEntry("favorable", [favorable], f"{_FAVORABLE_COMMENT} ({basis})", guess=True)]
    values: dict[Polarity, list[str]] = {polarity: [] for polarity in Polarity}
    for value in showable_values(label):
        values[polarity_of(value)].append(value)
    unsure = values[Polarity.UNKNOWN]
    comment = f"in neither list, so left out: {', '.join(unsure)}" if unsure else ""
    return [
        column,
        ConfigEntry("favorable", values[Polarity.GOOD], _FAVORABLE_COMMENT, guess=True),
        ConfigEntry("unfavorable", values[Polarity.BAD], comment, guess=bool(unsure)),
    ]


def _placeholder_label() -> list[ConfigEntry]:
    return [ConfigEntry("label", "LABEL_COLUMN"), ConfigEntry("favorable", [1], _FAVORABLE_COMMENT)]


def _outcomes_section(entries: list[ConfigEntry], problem: str) -> ConfigEntry:
    """Returns the `outcomes` section. If a part is unknown it is commented out: a wrong number is worse than none."""
    if not problem and any(entry.value == [] for entry in entries):
        problem = "the labels do not say what they mean"
    section = (*entries, _MATURES_AFTER)
    if problem:
        comment = f"{problem}; complete this section to use it"
        return ConfigEntry("outcomes", section, comment, guess=True, commented_out=True)
    return ConfigEntry("outcomes", section)


def observed_when_entry(favorable: int, unfavorable: int) -> ConfigEntry:
    """Returns the `observed_when` entry, from how many predictions of each kind were seen to have an outcome."""
    seen = f"they have {unfavorable:,} of {favorable + unfavorable:,} seen"
    comment = f"always if the refused get outcomes too ({seen}), else favorable"
    when = "favorable" if unfavorable < favorable / 1000 else "always"
    return ConfigEntry("observed_when", when, comment, guess=True)
