"""Which buckets to recount now. Pure: a ledger and the time in, buckets out."""

from dataclasses import dataclass

import numpy as np

from exporter.counts.ledger import NEVER, Ledger
from exporter.durations import MINUTE
from exporter.tallies import Bools, Floats

_MAX_MOVED = 0.02
_CHEAP_GAP = 2000  # rows that cost less to recount than another statement does


def settling_time(width: int) -> int:
    """How long a row may take from being stamped to being committed."""
    return min(5 * MINUTE, max(1, width // 2))


def closed_before(now: float, width: int, complete_after: int) -> int:
    """The first bucket whose predictions are not all due yet."""
    return int((now - settling_time(width) - complete_after) // width)


@dataclass(frozen=True, kw_only=True)
class Timing:
    width: int
    interval: float
    retention: int
    recount_every: int
    matures_after: int = 0
    complete_after: int = 0

    @property
    def settling(self) -> int:
        return settling_time(self.width)

    def retained(self, now: float) -> tuple[int, int]:
        return int((now - self.retention) // self.width), int(now // self.width) + 1

    def closed(self, now: float) -> int:
        return closed_before(now, self.width, self.complete_after)


def _passed_since_check(ledger: Ledger, moment: Floats, now: float) -> Bools:
    return (ledger.checked < moment) & (moment <= now)


def required(ledger: Ledger, timing: Timing, now: float) -> Bools:
    """Buckets without whose recount the numbers should not be served."""
    end = (ledger.buckets + 1.0) * timing.width
    unsettled = ledger.checked < end + timing.settling
    # Alarms read a bucket from when it closes, and outcome metrics from when it matures.
    closing = _passed_since_check(ledger, end + timing.settling + timing.complete_after, now)
    maturing = _passed_since_check(ledger, end + timing.matures_after, now)
    lost = (ledger.checked == NEVER) | (ledger.checked > now) | (now - ledger.checked > 2 * timing.recount_every)
    wanted: Bools = unsettled | closing | maturing | lost
    return wanted


def overmoved(ledger: Ledger, timing: Timing, rows: Floats, now: float) -> Bools:
    """Moves rest on `inserted_at` being honest, so few may stand unchecked where metrics read them."""
    matured = (ledger.buckets + 1) * timing.width + timing.matures_after <= now
    return matured & (ledger.moved > _MAX_MOVED * rows)


def sweep_due(ledger: Ledger, timing: Timing, batch: int, now: float) -> Bools:
    """Each bucket has a fixed slot in a cycle shorter than `recount_every`, and neighbours have neighbouring slots.

    So the work is even and contiguous, and needs no cursor. `batch` buckets share a slot.
    """
    cycle = max(timing.recount_every - 1.5 * timing.interval, 1)
    size = timing.retention // timing.width + 1
    slot = (ledger.buckets // batch * batch % size) / size * cycle
    return (now - slot) // cycle > (ledger.checked - slot) // cycle


def runs(wanted: Bools, rows: Floats) -> list[tuple[int, int]]:
    """Index ranges that cover the wanted buckets, joined across gaps that hold few rows."""
    edges = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).tolist()
    before = np.concatenate([[0], np.cumsum(rows)])
    joined: list[tuple[int, int]] = []
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        if joined and before[start] - before[joined[-1][1]] < _CHEAP_GAP:
            start = joined.pop()[0]
        joined.append((start, stop))
    return joined
