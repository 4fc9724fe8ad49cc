"""Stored alarms, and the history of breaches."""

import json
from collections.abc import Iterable
from dataclasses import replace

from pydantic import TypeAdapter
from sqlalchemy import Connection, delete, insert, or_, select, update

from exporter.drift.alarms import Alarms, Episode
from exporter.state import tables
from exporter.state.database import State

_ALARMS = TypeAdapter(Alarms)
_EPISODE = TypeAdapter(Episode)


def load_alarms(state: State, model: str, fingerprint: str, now: float) -> Alarms:
    """The stored alarms. Those raised while the model's columns or groups meant something else are ended."""
    with state.transaction() as connection:
        row = connection.execute(select(tables.alarms).where(tables.alarms.c.model == model)).first()
    if row is None:
        return Alarms()
    alarms = _ALARMS.validate_json(row.alarms)
    return alarms if row.fingerprint == fingerprint else ended(alarms, now, "the model's columns or groups changed")


def ended(alarms: Alarms, now: float, reason: str) -> Alarms:
    return Alarms(ended=tuple(replace(episode, ended=now, end_reason=reason) for episode in alarms.open))


def save_alarms(state: State, model: str, fingerprint: str, alarms: Alarms, finished: Iterable[Episode]) -> None:
    """`finished` holds the episodes that ended since the last save."""
    with state.transaction(lock=f"alarms {model}") as connection:
        connection.execute(delete(tables.alarms).where(tables.alarms.c.model == model))
        text = _ALARMS.dump_json(replace(alarms, ended=())).decode()
        connection.execute(insert(tables.alarms), {"model": model, "fingerprint": fingerprint, "alarms": text})
        for episode in (*finished, *alarms.open):
            _record(connection, model, episode)


def _record(connection: Connection, model: str, episode: Episode) -> None:
    """Replicas see one breach at slightly different times, so episodes that overlap are one episode."""
    stored, subject = tables.episodes.c, json.dumps(episode.subject)
    overlapping = or_(stored.ended.is_(None), stored.ended > episode.started, stored.started == episode.ended)
    found = select(tables.episodes).where(stored.model == model, stored.subject == subject, overlapping)
    row = connection.execute(found.order_by(stored.id.desc())).first()
    if row is not None:
        if row.ended is not None:
            return
        episode = replace(episode, started=min(row.started, episode.started))
    values = {
        "started": episode.started,
        "ended": episode.ended,
        "episode": _EPISODE.dump_json(episode).decode(),
    }
    if row is None:
        connection.execute(insert(tables.episodes), {"model": model, "subject": subject, **values})
    else:
        connection.execute(update(tables.episodes).where(stored.id == row.id), values)


def recent_episodes(state: State, model: str, limit: int = 50) -> list[Episode]:
    """Open and ended ones, the newest first."""
    stored = tables.episodes.c
    newest = select(stored.episode).where(stored.model == model).order_by(stored.started.desc()).limit(limit)
    with state.transaction() as connection:
        return [_EPISODE.validate_json(text) for text in connection.scalars(newest)]
