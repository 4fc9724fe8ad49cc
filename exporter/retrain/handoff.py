"""Hands a job to a command or a webhook. Its details travel as JSON, never in arguments."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence

import numpy as np

from exporter.retrain.order import JobError, Json, Order, Outcome
from exporter.retrain.survey import Survey, known, survey
from exporter.retrain.webhook import post
from exporter.retrain.weights import balancing, configured_factors
from exporter.state.jobs import Status

FILE_VARIABLE = "FAIRNESS_JOB_FILE"


def hand_off(order: Order) -> Outcome:
    retrain = order.retrain
    document = order.heading() | {"weights": _weights(order)}
    if retrain.webhook:
        status = post(f"{order.key}.webhook", retrain.webhook, document)
        return Outcome(Status.HANDED_OFF, f"the webhook answered {status}")
    assert retrain.command is not None
    run_command(order, "command", retrain.command, document)
    return Outcome(Status.HANDED_OFF, "the command succeeded")


def run_command(order: Order, key: str, argv: Sequence[str], document: Json) -> None:
    """In the config's folder. The document is a file that a variable names, and also the standard input."""
    with tempfile.NamedTemporaryFile("w+", suffix=".json") as file:
        json.dump(document, file, indent=2, allow_nan=False)
        file.seek(0)
        try:
            environment = os.environ | {FILE_VARIABLE: file.name}
            code = subprocess.run(argv, stdin=file, cwd=order.config.folder, env=environment).returncode
        except OSError as error:
            raise JobError(f"{order.key}.{key}: cannot run {argv[0]}: {error.strerror}") from None
    if code:
        ending = f"exit status {code}" if code > 0 else f"signal {-code}"
        raise JobError(f"{order.key}.{key}: ended with {ending}; its last lines are in the log")


def _weights(order: Order) -> Json:
    model = order.wired.model
    if order.retrain.weights.kind == "fixed":
        table = [
            {"attribute": name, "group": group, "label": None, "weight": factor}
            for name, factors in configured_factors(model).items()
            for group, factor in factors.items()
        ]
        return {"kind": "fixed", "table": table}
    if model.outcomes is None or model.task == "regression":
        return {"kind": "none", "table": []}  # there are no labels to balance
    found = survey(order)
    targeted = {name for rule in order.wired.targets for name in rule.attributes}
    table = [entry for name in found.attributes if name in targeted for entry in _balanced(found, name)]
    return {"kind": "balanced", **found.period, "table": table}


def _balanced(found: Survey, attribute: str) -> Iterator[Json]:
    """Without the groups that are too rare to be named."""
    cells = [(cell.group, known(cell.outcome), *sums) for cell, *sums in found.cells(attribute)]
    cells = [cell for cell in cells if cell[1] is not None]
    if not cells:
        return
    groups, labels = sorted({cell[0] for cell in cells}), sorted({cell[1] for cell in cells}, key=str)
    rows, totals = np.zeros((2, len(groups), len(labels)))
    for group, label, *sums in cells:
        place = groups.index(group), labels.index(label)
        rows[place] += sums[0]
        totals[place] += sums[1]
    good, factors = found.reader.mapping.favorable_code, balancing(totals)
    for g, y in np.argwhere(rows > 0).tolist():
        if rows[g].sum() >= found.reader.model.min_group_size:
            name = {good: "favorable", 1 - good: "unfavorable"}.get(labels[y], labels[y])  # type: ignore[arg-type]
            yield {"attribute": attribute, "group": groups[g], "label": name, "weight": float(factors[g, y])}
