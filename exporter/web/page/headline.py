"""A model's state in a sentence."""

import math
from dataclasses import dataclass

from exporter.fairness.reading import EXPLANATIONS
from exporter.web.page.standing import Case, Level, Standing
from exporter.web.page.wording import counted, instant, length, number, round_number, title, whom
from exporter.web.report import Report


@dataclass(frozen=True)
class Headline:
    level: Level
    sentence: str
    notices: tuple[str, ...]  # what else is wrong


def headline(report: Report, standing: Standing, now: float) -> Headline:
    """The most urgent thing leads. Trouble with the data is a notice where it does not."""
    health = report.health
    said = {standing.level: describe(standing, now)}
    if health.up is False:
        since = f"The last good one was at {instant(health.last_refresh)}. " if health.last_refresh else ""
        said[Level.FAILING] = f"Refreshing fails. {since}The error: {health.error}"
    elif report.overdue:
        said[Level.STOPPED] = f"No prediction has arrived for {length(report.overdue)}."
    if not report.snapshot.windows and standing.level < Level.BREACH and health.up is not True:
        del said[standing.level]
    if health.up is None and not report.snapshot.windows:
        done = f", {health.progress:.0%} done" if health.progress else ""
        said[Level.STARTING] = f"Counting for the first time{done}. Nothing is judged yet."
    level = max(said)
    notices = [text for other, text in said.items() if other is not level and other > Level.PARTLY_JUDGED]
    if health.state_up is False:
        notices.append("The state database cannot be used, so nothing is being saved. Monitoring goes on.")
    return Headline(level, said[level], (*notices, *health.problems))


def describe(standing: Standing, now: float) -> str:
    case, checks = standing.worst, standing.checks
    if case is None:
        return "No rule is set, so nothing is judged."
    if case.level is Level.WITHIN_LIMITS:
        return "Every group is within the limits of every rule."
    if case.level is Level.NOT_JUDGED:
        within = checks[Level.WITHIN_LIMITS]
        opening = (
            f"Nothing judged is past a limit, but {checks[case.level]:,} of {checks.total():,} checks cannot be judged"
            if within
            else "No rule can be judged"
        )
        example = (
            f"{title(case.rule.metric, case.has_direction).lower()} for {whom(case.scope, case.group) or 'features'}"
        )
        return f"{opening}, such as {example}. {EXPLANATIONS.get(case.why, '')}".strip()
    others = checks[case.level] - 1
    noun = {Level.BREACH: "in breach", Level.SUSPECTED: "suspected", Level.WIDENING: "widening"}
    more = f" {counted(others, 'more check is', 'more checks are')} {noun.get(case.level, 'past a limit')}."
    return (
        f"{title(case.rule.metric, case.has_direction)} for {whom(case.scope, case.group)} {_trouble(case, now)}"
        + more * bool(others)
    )


def _trouble(case: Case, now: float) -> str:
    rule, episode = case.rule, case.episode
    side = episode.side if episode else rule.side_nearest(case.value)
    limit = round_number(rule.metric, rule.limits[side])
    past = f"{'below' if side == 'min' else 'above'} its limit of {limit}"
    value = "withheld now" if math.isnan(case.value) else f"{number(rule.metric, case.value)} over {rule.window}"
    if episode:
        then = "" if episode.value is None else f", at {number(rule.metric, episode.value)}"
        ago = length(now - episode.started)
        if -math.inf < case.excess <= 0:
            value = f"still {number(rule.metric, case.value)} over the whole {rule.window} window"
        return f"went {past}. Recent predictions confirmed that {ago} ago{then}. It is {value}."
    if case.level is Level.SUSPECTED:
        return f"is {value}, significantly {past}. No breach is confirmed."
    if case.level is Level.WIDENING:
        return f"is getting worse. It is {value}, and the limit is {limit}."
    return f"is {value}, {past}, which may be chance."
