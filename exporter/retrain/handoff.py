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
from exporter.source.training import Groups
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
    good = found.reader.mapping.favorable_code
    names: dict[str | int | None, str] = {good: "favorable", 1 - good: "unfavorable"}
    cells = [
        (cell.group, names.get(label, str(label)), rows, weight)
        for cell, rows, weight in found.cells(attribute)
        if (label := known(cell.outcome)) is not None
    ]
    if not cells:
        return
    groups, labels = Groups.of(cell[0] for cell in cells), Groups.of(cell[1] for cell in cells)
    sums = np.zeros((len(groups.names), len(labels.names), 2))
    np.add.at(sums, (groups.index, labels.index), [cell[2:] for cell in cells])
    counts, factors = sums[..., 0], balancing(sums[..., 1]).tolist()
    for g, y in np.argwhere(counts > 0).tolist():
        if counts[g].sum() >= found.reader.model.min_group_size:
            yield {"attribute": attribute, "group": groups.names[g], "label": labels.names[y], "weight": factors[g][y]}
