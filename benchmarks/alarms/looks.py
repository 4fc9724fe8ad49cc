"""When `evaluate` would first confirm a breach, without paying for it at every look."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from benchmarks.alarms.world import watch
from exporter.counts.counts import Counts
from exporter.drift.evidence import Evidence, OwnEvidence, PairEvidence
from exporter.drift.history import lengths_up_to
from exporter.drift.scan import looks_of, threshold
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.metric import Comparison
from exporter.fairness.panel import View, panels
from exporter.tallies import Floats, Ints, Sheet
from exporter.wiring import Wired


def view_of_spans(counts: Counts, model: Wired, starts: Ints, stops: Ints) -> View:
    """Thousands of spans at once, from running totals."""

    def summer(sheet: Sheet, _matured: bool) -> Floats:
        running = np.cumsum(sheet.series(-1, counts.closed), axis=0)
        return running[stops.ravel()] - running[starts.ravel()]

    return View(next(panels(counts, model.spec)), summer)


def _by_length(part: Any, shape: tuple[int, ...]) -> Any:
    """An estimate, or pairs, with the span axis of every array split into [length, look]."""
    if isinstance(part, np.ndarray):
        return part.reshape(*part.shape[:-2], *shape, -1)
    if is_dataclass(part):
        return replace(part, **{field.name: _by_length(getattr(part, field.name), shape) for field in fields(part)})
    return part


@np.errstate(all="ignore")
def margins(counts: Counts, model: Wired, looks: Ints) -> Floats:
    """By look, the scan's highest score less its threshold, or more, for the first rule of a model.

    The correction for dispersion and the guards are left out. Both can only lower a score.
    """
    rule, longest = model.rules[0], model.model.longest.seconds // counts.width
    metric, ladder = CATALOGUE[rule.metric], lengths_up_to(longest)
    lengths = np.minimum(np.array(ladder)[:, None], looks)
    view = view_of_spans(counts, model, looks - lengths, np.broadcast_to(looks, lengths.shape))
    evidence: Evidence
    if isinstance(metric, Comparison):
        parts = [_by_length(part, lengths.shape) for part in metric.parts(view)]
        eligible = parts[0].rows >= model.spec.min_group_size
        groups = eligible[-1].sum(axis=-1)
        named = view.panel.attribute.reference
        references = [view.panel.groups.index(named)] if named else list(range(len(view.panel.groups)))
        evidence = PairEvidence(metric, parts, eligible, references, bool(named))
        tests = groups - 1 if named else groups * groups // 4
    else:
        estimate = _by_length(metric.of(view), lengths.shape)
        evidence = OwnEvidence(estimate, estimate.rows >= model.spec.min_group_size)
        tests = evidence.eligible[-1].sum(axis=-1)
    llr = np.max(
        [evidence.llr(limit, above=side == "max").max(axis=(2, 3)) for side, limit in rule.limits.items()],
        axis=0,
    )
    return (llr + np.log(lengths)).max(axis=0) - [
        threshold(looks_of(longest, counts.width), len(ladder), n) for n in tests.tolist()
    ]


def first_breach(counts: Counts, model: Wired, looks: Sequence[int]) -> int | None:
    """The first look at which `evaluate` opens an episode. It is asked wherever that is possible."""
    at = np.array(looks)
    possible = at[margins(counts, model, at) >= -1e-6].tolist()
    return next((look for look, snapshot, _ in watch(counts, model, possible) if snapshot.breaches), None)
