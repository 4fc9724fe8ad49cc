"""Results as Markdown tables."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Section(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join([f"### {self.title}", "", *(f"| {' | '.join(line)} |" for line in lines), ""])


def share(outcomes: Iterable[object]) -> float:
    hits = [bool(outcome) for outcome in outcomes]
    return sum(hits) / len(hits)


def runs(full: int, scale: float) -> int:
    return max(1, round(full * scale))
