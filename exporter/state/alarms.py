"""Stores each model's alarms and its history of breaches, as JSON.

Every stored key, and the order of every list, is spelled out here, so that no renaming in the source changes them.

To add an optional field, write it in the `_stored_...` function, and read it with a default in the `_read_...`
function: `_number(stored.get("key", 0))`. That needs no migration, since keys that are not known are ignored.
"""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Insert, Update, delete, insert, or_, select, update

from exporter.alarms.episodes import Alarms, AlarmSubject, Episode, FeedbackSignal
from exporter.alarms.rules import Acceptance, Rule, Side
from exporter.metrics.spec import Scope
from exporter.state import tables
from exporter.state.database import StateDatabase

Json = dict[str, Any]

_SIDES: dict[str, Side] = {"min": "min", "max": "max"}


def load_alarms(state: StateDatabase, model: str) -> Alarms:
    """Returns the stored alarms. If they are missing or damaged, the open breaches are taken from the history."""
    query = select(tables.alarms).where(tables.alarms.c.model == model)
    with state.transaction() as connection:
        found = tables.read_rows(connection, query, lambda row: decode_alarms(row["alarms"]))
        return found[0] if found else Alarms(open=tuple(_open_episodes(connection, model)))


def _open_episodes(connection: Connection, model: str) -> list[Episode]:
    columns = tables.episodes.c
    query = select(tables.episodes).where(columns.model == model, columns.ended.is_(None)).order_by(columns.id)
    return tables.read_rows(connection, query, _episode_of_row)


def end_breaches(alarms: Alarms, now: float, reason: str) -> Alarms:
    """Returns alarms that hold nothing but the open episodes, each ended now for the given reason."""
    return Alarms(ended=tuple(replace(episode, ended=now, end_reason=reason) for episode in alarms.open))


def save_alarms(state: StateDatabase, model: str, alarms: Alarms, finished: Iterable[Episode]) -> None:
    """Replaces the stored alarms and updates the history. `finished` are the episodes ended since the last save."""
    with state.transaction(lock=f"alarms {model}") as connection:
        connection.execute(delete(tables.alarms).where(tables.alarms.c.model == model))
        # The fingerprint column is unused: each stored rule says what its own numbers depend on.
        values = {"model": model, "fingerprint": "", "alarms": encode_alarms(alarms)}
        connection.execute(insert(tables.alarms), tables.with_checksum(tables.alarms, values))
        for episode in (*finished, *alarms.open):
            _record_episode(connection, model, episode)


def _record_episode(connection: Connection, model: str, episode: Episode) -> None:
    """Adds an episode to the history, or updates the recorded one that it overlaps, unless that one has ended.

    Replicas see one breach at slightly different times, so episodes that overlap are one episode.
    """
    columns = tables.episodes.c
    subject = encode_subject(episode.subject)
    overlaps = or_(columns.ended.is_(None), columns.ended > episode.started, columns.started == episode.ended)
    query = (
        select(tables.episodes)
        .where(columns.model == model, columns.subject == subject, overlaps)
        .order_by(columns.id.desc())
    )
    overlapping = tables.read_rows(connection, query, lambda row: (row["id"], _episode_of_row(row)))
    statement: Insert | Update = insert(tables.episodes)
    if overlapping:
        row_id, recorded = overlapping[0]
        if recorded.ended is not None:
            return
        episode = replace(episode, started=min(recorded.started, episode.started))
        statement = update(tables.episodes).where(columns.id == row_id)
    values = {
        "model": model,
        "subject": subject,
        "started": episode.started,
        "ended": episode.ended,
        "episode": encode_episode(episode),
    }
    connection.execute(statement, tables.with_checksum(tables.episodes, values))


def recent_episodes(state: StateDatabase, model: str, limit: int = 50) -> list[Episode]:
    """Returns the model's open and ended episodes, the newest first."""
    columns = tables.episodes.c
    query = select(tables.episodes).where(columns.model == model).order_by(columns.started.desc()).limit(limit)
    with state.transaction() as connection:
        return tables.read_rows(connection, query, _episode_of_row)


def _episode_of_row(row: tables.Row) -> Episode:
    return decode_episode(row["episode"])


def encode_alarms(alarms: Alarms) -> str:
    """Returns the `alarms` column. Episodes that have ended are kept in the history, and not here."""
    return json.dumps(_stored_alarms(alarms), separators=(",", ":"))


def decode_alarms(text: str) -> Alarms:
    return _read_alarms(json.loads(text))


def encode_episode(episode: Episode) -> str:
    """Returns the `episode` column."""
    return json.dumps(_stored_episode(episode), separators=(",", ":"))


def decode_episode(text: str) -> Episode:
    return _read_episode(json.loads(text))


def encode_subject(subject: AlarmSubject) -> str:
    """Returns the `subject` column. Episodes are looked up by this text, so not even its spacing may change."""
    return json.dumps(_stored_subject(subject))


def _stored_alarms(alarms: Alarms) -> Json:
    return {
        "open": [_stored_episode(episode) for episode in alarms.open],
        "scanned": alarms.scanned,
        "rules": [_stored_rule(rule) for rule in alarms.rules],
        "cleared": [[_stored_subject(subject), time] for subject, time in alarms.cleared],
        "widening": [[_stored_subject(subject), bool(holds)] for subject, holds in alarms.widening],
        "signals": [_stored_signal(signal) for signal in alarms.signals],
    }


def _read_alarms(stored: Json) -> Alarms:
    return Alarms(
        open=tuple(map(_read_episode, stored["open"])),
        scanned=_number(stored["scanned"]),
        rules=tuple(map(_read_rule, stored["rules"])),
        cleared=tuple((_read_subject(subject), _number(time)) for subject, time in stored["cleared"]),
        widening=tuple((_read_subject(subject), _flag(holds)) for subject, holds in stored["widening"]),
        signals=tuple(map(_read_signal, stored["signals"])),
    )


def _stored_signal(signal: FeedbackSignal) -> list[Any]:
    return [signal.name, _stored_scope(signal.scope), signal.group, bool(signal.holds)]


def _read_signal(stored: list[Any]) -> FeedbackSignal:
    name, scope, group, holds = stored
    return FeedbackSignal(name=_text(name), scope=_read_scope(scope), group=_text(group), holds=_flag(holds))


def _stored_episode(episode: Episode) -> Json:
    return {
        "subject": _stored_subject(episode.subject),
        "rule": _stored_rule(episode.rule),
        "began": episode.began,
        "started": episode.started,
        "confirmed": episode.confirmed,
        "evidence_from": episode.evidence_from,
        "evidence_until": episode.evidence_until,
        "reference": episode.reference,
        "value": episode.value,
        "rows": episode.rows,
        "score": episode.score,
        "side": episode.side,
        "ended": episode.ended,
        "end_reason": episode.end_reason,
    }


def _read_episode(stored: Json) -> Episode:
    return Episode(
        subject=_read_subject(stored["subject"]),
        rule=_read_rule(stored["rule"]),
        began=_number(stored.get("began", min(stored["evidence_from"], stored["evidence_until"]))),
        started=_number(stored["started"]),
        confirmed=_number(stored["confirmed"]),
        evidence_from=_number(stored["evidence_from"]),
        evidence_until=_number(stored["evidence_until"]),
        reference=_text(stored["reference"]),
        value=_optional_number(stored["value"]),
        rows=_number(stored["rows"]),
        score=_optional_number(stored["score"]),
        side=_SIDES[stored["side"]],
        ended=_optional_number(stored["ended"]),
        end_reason=_text(stored["end_reason"]),
    )


def _stored_rule(rule: Rule) -> Json:
    return {
        "metric": rule.metric,
        "window": rule.window,
        "attributes": list(rule.attributes),
        "min": rule.min,
        "max": rule.max,
        "class_": rule.class_,
        "confirm": rule.confirm,
        "definitions": list(rule.definitions),
        "accepted": [_stored_acceptance(acceptance) for acceptance in rule.accepted],
    }


def _read_rule(stored: Json) -> Rule:
    return Rule(
        metric=_text(stored["metric"]),
        window=_text(stored["window"]),
        attributes=tuple(map(_text, stored["attributes"])),
        min=_optional_number(stored["min"]),
        max=_optional_number(stored["max"]),
        class_=_text(stored["class_"]),
        confirm=_flag(stored["confirm"]),
        definitions=tuple(map(_text, stored.get("definitions", ()))),
        accepted=tuple(map(_read_acceptance, stored.get("accepted", ()))),
    )


def _stored_acceptance(acceptance: Acceptance) -> Json:
    return {
        "attribute": acceptance.attribute,
        "group": acceptance.group,
        "segment": acceptance.segment,
        "min": acceptance.min,
        "max": acceptance.max,
        "reason": acceptance.reason,
        "by": acceptance.by,
        "until": acceptance.until,
    }


def _read_acceptance(stored: Json) -> Acceptance:
    return Acceptance(
        attribute=_text(stored["attribute"]),
        group=_text(stored["group"]),
        segment=None if stored["segment"] is None else _text(stored["segment"]),
        min=_optional_number(stored["min"]),
        max=_optional_number(stored["max"]),
        reason=_text(stored["reason"]),
        by=_text(stored["by"]),
        until=int(_number(stored["until"])),
    )


def _stored_subject(subject: AlarmSubject) -> list[Any]:
    return [subject.metric, subject.window, _stored_scope(subject.scope), subject.group]


def _read_subject(stored: list[Any]) -> AlarmSubject:
    metric, window, scope, group = stored
    return AlarmSubject(metric=_text(metric), window=_text(window), scope=_read_scope(scope), group=_text(group))


def _stored_scope(scope: Scope) -> list[str]:
    return [scope.attribute, scope.segment, scope.class_, scope.feature]


def _read_scope(stored: list[Any]) -> Scope:
    attribute, segment, class_, feature = map(_text, stored)
    return Scope(attribute=attribute, segment=segment, class_=class_, feature=feature)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError("not text")
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError("not true or false")
    return value


def _number(value: object) -> float:
    if not isinstance(value, int | float):
        raise TypeError("not a number")
    return float(value)


def _optional_number(value: object) -> float | None:
    return None if value is None else _number(value)
