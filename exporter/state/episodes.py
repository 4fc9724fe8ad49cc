"""Stored alarms, and the history of breaches."""

from collections.abc import Iterable
from dataclasses import replace

from sqlalchemy import Connection, delete, insert, or_, select, update

from exporter.drift.alarms import Alarms, Episode
from exporter.state import alarm_format, rows, tables
from exporter.state.database import State


def _episode(row: rows.Row) -> Episode:
    return alarm_format.decode_episode(row["episode"])


def load_alarms(state: State, model: str) -> Alarms:
    """The stored alarms. Where they were damaged, the open breaches are taken from the history."""
    query = select(tables.alarms).where(tables.alarms.c.model == model)
    with state.transaction() as connection:
        found = rows.read(connection, query, lambda row: alarm_format.decode_alarms(row["alarms"]))
        return found[0] if found else Alarms(open=tuple(_open_episodes(connection, model)))


def _open_episodes(connection: Connection, model: str) -> list[Episode]:
    stored = tables.episodes.c
    query = select(tables.episodes).where(stored.model == model, stored.ended.is_(None)).order_by(stored.id)
    return rows.read(connection, query, _episode)


def ended(alarms: Alarms, now: float, reason: str) -> Alarms:
    return Alarms(ended=tuple(replace(episode, ended=now, end_reason=reason) for episode in alarms.open))


def save_alarms(state: State, model: str, alarms: Alarms, finished: Iterable[Episode]) -> None:
    """`finished` holds the episodes that ended since the last save."""
    with state.transaction(lock=f"alarms {model}") as connection:
        connection.execute(delete(tables.alarms).where(tables.alarms.c.model == model))
        # The fingerprint column is unused: each stored rule says what its own numbers depend on.
        values = {"model": model, "fingerprint": "", "alarms": alarm_format.encode_alarms(alarms)}
        connection.execute(insert(tables.alarms), rows.with_checksum(tables.alarms, values))
        for episode in (*finished, *alarms.open):
            _record(connection, model, episode)


def _record(connection: Connection, model: str, episode: Episode) -> None:
    """Replicas see one breach at slightly different times, so episodes that overlap are one episode."""
    stored, subject = tables.episodes.c, alarm_format.encode_subject(episode.subject)
    overlapping = or_(stored.ended.is_(None), stored.ended > episode.started, stored.started == episode.ended)
    found = select(tables.episodes).where(stored.model == model, stored.subject == subject, overlapping)
    same = rows.read(connection, found.order_by(stored.id.desc()), lambda row: (row["id"], _episode(row)))
    number, recorded = same[0] if same else (None, None)
    if recorded is not None:
        if recorded.ended is not None:
            return
        episode = replace(episode, started=min(recorded.started, episode.started))
    values = {
        "model": model,
        "subject": subject,
        "started": episode.started,
        "ended": episode.ended,
        "episode": alarm_format.encode_episode(episode),
    }
    change = insert(tables.episodes) if recorded is None else update(tables.episodes).where(stored.id == number)
    connection.execute(change, rows.with_checksum(tables.episodes, values))


def recent_episodes(state: State, model: str, limit: int = 50) -> list[Episode]:
    """Open and ended ones, the newest first."""
    stored = tables.episodes.c
    newest = select(tables.episodes).where(stored.model == model).order_by(stored.started.desc()).limit(limit)
    with state.transaction() as connection:
        return rows.read(connection, newest, _episode)
