"""Where bias comes from: for each of its six sources, the clearest sign in the numbers."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from exporter.drift.alarms import Signal
from exporter.drift.snapshot import Snapshot
from exporter.fairness.bias import FEEDBACK, MEASURED, BiasSource
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.reading import EXPLANATIONS, Reason
from exporter.fairness.spec import Need, Scope, Spec
from exporter.web.page.grid import Figure, Number, figure
from exporter.web.page.wording import scope_of, title, whom


class Entry(NamedTuple):
    scope: Scope
    group: str
    number: Number


@dataclass(frozen=True)
class Sign:
    name: str
    whom: str
    figure: Figure
    hint: str = ""


@dataclass(frozen=True)
class Source:
    name: str
    meaning: str
    signs: list[Sign]
    note: str = ""


def sources(spec: Spec, entries: Callable[[str], Iterable[Entry]], signals: Sequence[Signal] | None) -> list[Source]:
    """`entries` gives a metric's numbers. Without `signals`, trends were not tested."""
    provides = spec.provides | {Need.BINARY} if spec.multiclass else spec.provides
    found = []
    for source in MEASURED:
        lacking = {name: [need for need in CATALOGUE[name].needs if need not in provides] for name in source.hints}
        signs = [_clearest(name, hint, list(entries(name))) for name, hint in source.hints.items() if not lacking[name]]
        note = "" if signs else f"Not measured: needs {' and '.join(next(iter(lacking.values())))}."
        found.append(Source(*_heading(source), signs, note))
    return [*found, _feedback(signals)]


def _heading(source: BiasSource) -> tuple[str, str]:
    return source.name, f"{source.meaning.capitalize()}."


def _clearest(metric: str, hint: str, entries: list[Entry]) -> Sign:
    """By the end of the interval nearest to fair, or a small group's noise would always come first."""
    known = [entry for entry in entries if not math.isnan(entry.number.value) and not entry.number.why]
    if not known:
        why = max((entry.number.why for entry in entries), default=Reason.NONE)
        return Sign(title(metric), EXPLANATIONS.get(why, "No data."), Figure("withheld"))

    def severity(entry: Entry) -> float:
        value, lower, upper, _ = entry.number
        if CATALOGUE[metric].worse == "higher":
            return value if math.isnan(lower) else lower
        return -(value if math.isnan(upper) else upper)

    scope, group, number = max(known, key=severity)
    return Sign(title(metric), whom(scope, group), figure(metric, number), hint)


def loop_tests(snapshot: Snapshot, segment: str) -> list[Signal]:
    """A widening gap counts too: it is what most loops look like from outside."""
    tests = [Signal("gap_widening", s.scope, s.group, holds) for s, holds in snapshot.widening.items()]
    tests += [
        Signal(labels["signal"], scope_of(labels), labels.get("group", ""), bool(holds))
        for name, labels, holds in snapshot.signals
        if name == "feedback_signal"
    ]
    return [test for test in tests if test.scope.segment == segment]


def _feedback(tested: Sequence[Signal] | None) -> Source:
    if tested is None:
        return Source(
            *_heading(FEEDBACK), [], "Not measured: a loop shows as a trend, which the running exporter tests."
        )
    holding: dict[str, set[str]] = {}
    for name, scope, group, holds in tested:
        if holds:
            holding.setdefault(name, set()).add(whom(scope._replace(segment=""), group) if group else "everyone")
    signs = [
        Sign(title(name), min(who) + f" and {len(who) - 1} more" * (len(who) > 1), Figure("seen"))
        for name, who in holding.items()
    ]
    if signs:
        return Source(*_heading(FEEDBACK), signs, "Consistent with a feedback loop. Counts cannot prove one.")
    return Source(*_heading(FEEDBACK), [], "No trend suggests a loop now." if tested else "Too little data to test.")
