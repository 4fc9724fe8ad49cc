"""Counts together with what is known about how current they are."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from exporter.counts.counts import Counts
from exporter.tallies import Bools, Floats, Ints

NEVER = 0.0


@dataclass(frozen=True)
class Ledger:
    """The arrays have one entry for each retained bucket, from `first` on."""

    counts: Counts
    first: int = 0
    checked: Floats = field(default_factory=lambda: np.empty(0))  # when it was last recounted
    moved: Floats = field(default_factory=lambda: np.empty(0))  # predictions moved since then
    ahead: Bools = field(default_factory=lambda: np.empty(0, dtype=bool))  # it counted an outcome dated in the future
    watermark: int | None = None  # the counts hold the outcomes inserted before it; None for all outcomes
    rewritten: bool = False  # `inserted_at` was seen to change, so it cannot find new outcomes
    newest: float | None = None  # the latest prediction
    refreshed: float = NEVER
    probed: float = NEVER  # when recent buckets' row counts were last compared
    whole_at: float = NEVER  # when everything was last recounted at once
    whole_seconds: float = 0.0  # and how long that took

    @property
    def stop(self) -> int:
        return self.first + len(self.checked)

    @property
    def buckets(self) -> Ints:
        return np.arange(self.first, self.stop)

    def covering(self, first: int, stop: int) -> Self:
        """Retaining exactly these buckets. Those that are new have never been checked."""
        if (first, stop) == (self.first, self.stop):
            return self
        index = np.arange(first, stop) - self.first
        kept = (index >= 0) & (index < len(self.checked))
        checked, moved, ahead = (
            np.full(len(index), NEVER),
            np.zeros(len(index)),
            np.zeros(len(index), dtype=bool),
        )
        checked[kept], moved[kept], ahead[kept] = (old[index[kept]] for old in (self.checked, self.moved, self.ahead))
        counts = self.counts.replacing(min(self.first, first), first, {}).replacing(stop, max(self.stop, stop), {})
        return replace(self, counts=counts, first=first, checked=checked, moved=moved, ahead=ahead)
