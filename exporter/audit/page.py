"""An audit as one self-contained, printable HTML file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from exporter.audit import grids
from exporter.audit.period import Audit
from exporter.audit.records import Record, column_records, finding_records, group_records, model_record
from exporter.drift.snapshot import Snapshot
from exporter.fairness.spec import Need
from exporter.values import MISSING
from exporter.web.page.bias import Entry, Source, sources
from exporter.web.page.grid import Grid
from exporter.web.page.headline import describe
from exporter.web.page.rendering import render
from exporter.web.page.standing import Level, judgements, standings, together
from exporter.web.page.wording import (
    caveats,
    counted,
    instant,
    length,
    limits,
    place,
    rows_by_value,
    scope_of,
    title,
)


@dataclass(frozen=True)
class Part:
    name: str
    grids: list[tuple[str, Grid]]
    note: str = ""


@dataclass(frozen=True)
class Chapter:
    name: str
    level: Level
    sentence: str
    basis: dict[str, str]
    breaches: Grid
    findings: Grid
    parts: list[Part]
    sources: list[Source]


def html_report(audits: Sequence[Audit], errors: Sequence[str], now: float) -> bytes:
    """`errors` says what could not be audited, which the file must show to somebody who never saw the terminal."""
    chapters = [_chapter(audit) for audit in audits]
    tables = [table for chapter in chapters for part in chapter.parts for table in part.grids]
    return render(
        "report.html",
        chapters=chapters,
        errors=errors,
        now=now,
        has_local_law_144=any(heading == grids.LOCAL_LAW_144 for heading, _ in tables),
        explained={label: text for _, grid in tables for label, text in grid.reasons.items()},
        definitions=dict(sorted({column.name: column.help for _, grid in tables for column in grid.columns}.items())),
    )


def _chapter(audit: Audit) -> Chapter:
    snapshot = audit.snapshot
    groups, columns, findings = (list(of(audit)) for of in (group_records, column_records, finding_records))
    levels = {(scope_of(f), f["group"], f["metric"]): grids.level_of(f) for f in sorted(findings, key=grids.level_of)}
    parts = []
    for scope, members in groupby(groups, scope_of):
        records = list(members)
        unknown = records[0].get("unknown")
        note = "" if unknown is None else f"Unknown {scope.attribute}: {counted(unknown, 'prediction')}."
        parts.append(Part(f"By {place(scope)}", list(grids.group_grids(records, snapshot, levels)), note))
    if columns:
        parts.append(Part("Whole attributes and features", list(grids.column_grids(columns, levels))))

    def entries(metric: str) -> Iterator[Entry]:
        for record in (*groups, *columns):
            compared = record.get("group") != MISSING and not grids.is_reference(record, metric)
            if metric in record and compared and snapshot.spec.has_direction(record.get("class", "")):
                yield Entry(scope_of(record), record.get("group", ""), grids.number_of(record, metric))

    standing = together(standings(snapshot, judgements(snapshot)).values())
    in_breach = any(episode.ended is None for episode in audit.breaches)
    sentences = [*_breach_summary(audit), *_finding_summary(findings)]
    if not findings and not in_breach:
        sentences.insert(0, f"{describe(standing, snapshot.at)} {audit.advice}".rstrip())
    return Chapter(
        name=snapshot.spec.model,
        level=Level.BREACH if in_breach else standing.level,
        sentence=" ".join([*sentences, *caveats(snapshot)]),
        basis=dict(_basis(audit)),
        breaches=grids.breach_grid(audit.breaches, snapshot.spec),
        findings=grids.finding_grid(findings, groups + columns, snapshot.spec),
        parts=parts,
        sources=sources(snapshot.spec, entries, None),
    )


def _breach_summary(audit: Audit) -> Iterator[str]:
    still_open = [episode for episode in audit.breaches if episode.ended is None]
    if still_open:
        metric, _, scope, group = still_open[0].subject
        more = f" So {'is 1 more check' if len(still_open) == 2 else f'are {len(still_open) - 1:,} more checks'}."
        yield (
            f"{grids.about(metric, scope, group, audit.snapshot.spec)} is in breach at the end of the period, "
            f"on predictions since {instant(still_open[0].began)}.{more * (len(still_open) > 1)}"
        )
    if ended := len(audit.breaches) - len(still_open):
        yield f"{counted(ended, 'breach', 'breaches')} began and ended within the period."


def _finding_summary(findings: list[Record]) -> Iterator[str]:
    significant = sum(finding["significant"] for finding in findings)
    if findings:
        yield f"{counted(len(findings), 'value is', 'values are')} past a limit, {significant or 'none'} significantly."


def _direction(snapshot: Snapshot) -> str:
    spec = snapshot.spec
    if spec.multiclass:
        known = [
            f"{name} is {'good' if good else 'bad'} for the person." for name, good in spec.class_is_favorable.items()
        ]
        return " ".join(["Each class is compared with the rest.", *known])
    words = ("lower", "higher") if Need.REGRESSION in spec.provides else ("negative", "positive")
    return f"A {words[spec.positive_is_favorable]} prediction is good for the person."


def _basis(audit: Audit) -> Iterator[tuple[str, str]]:
    snapshot, spec, model = audit.snapshot, audit.snapshot.spec, model_record(audit)
    yield "Predictions", "From {} to {}.".format(*map(instant, audit.recent))
    if "outcomes_since" in model:
        wait = f" They take {length(spec.matures_after)} to mature." if spec.matures_after else ""
        yield "Outcomes", "Of predictions from {} to {}.".format(*map(instant, audit.matured)) + wait
    if segments := sorted({table.scope.segment for table in snapshot.tables} - {""}):
        yield "Segments", f"Each is compared within itself: {', '.join(segments)}."
    yield "Classes" if spec.multiclass else "Favorable", _direction(snapshot)
    rules = [
        f"{title(rule.metric, spec.has_direction(rule.class_))} {limits(rule)}, "
        f"by {', '.join(name or 'feature' for name in rule.attributes)}"
        + (f", for class {rule.class_}." if rule.class_ else ".")
        for rule in snapshot.rules
    ]
    yield "Rules", "\n".join(rules) or "None."
    named = [f"{attribute.name} = {attribute.reference}" for attribute in spec.attributes if attribute.reference]
    best_off = ["the best-off group on each metric"] if len(named) < len(spec.attributes) else []
    yield "References", "Against " + "; otherwise ".join(filter(None, [", ".join(named), *best_off])) + "."
    if Need.SAMPLE_RATE in spec.provides:
        yield "Sampling", "The log is a sample. Each row is weighted by 1 ÷ its sample rate."
    if spec.representative:
        yield "Missing outcomes", "Known outcomes stand in for the rest of their group and prediction."
    yield "Smallest group compared", f"{counted(spec.min_group_size, 'row')}."
    left_out = [f"{rows:,} for {reason}" for reason, rows in model["unusable_rows"].items() if rows]
    yield "Rows left out", f"{', '.join(left_out) or 'None'}."
    if taken := [f"In {place(scope)}: {rows_by_value(rows)}." for scope, rows in snapshot.non_answers.items()]:
        yield f"Taken as {MISSING}", "\n".join(taken)
    if unjudged := [f"{title(e.rule.metric)} by {e.attribute or 'feature'}. {e.advice}" for e in audit.unjudged]:
        yield "Could not be judged", "\n".join(unjudged)
