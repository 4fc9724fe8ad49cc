"""Builds the log of a biased lender, and requests for retraining jobs on it."""

import json
import sys
import time

import numpy as np
import pandas as pd

from exporter.config.load import parse_config
from exporter.config.resolve import resolve_models
from exporter.core.durations import format_instant
from exporter.retrain.handoff import hand_off
from exporter.retrain.log_counts import count_log
from exporter.retrain.request import JobRequest
from exporter.retrain.trainer.data_split import fetch_split
from exporter.state.jobs import Job, Trigger
from tests.stores import DAY, NOW, merged

COLUMNS = {"id": "int", "ts": "int", "g": "text", "x": "float", "area": "text", "pred": "int", "label": "int"}
RULE = {"metric": "disparate_impact", "min": 0.8}
TRAINED = {"min_group_size": 30, "rules": [RULE], "retrain": {"features": ["x", "area"], "max_accuracy_loss": 0.1}}
SAVE_JOB = "import sys; open('job.json', 'w').write(sys.stdin.read())"


def people(number=5000, *, seed=1, now=NOW, proxy=0.95):
    """Returns rows as dicts, the oldest first.

    The live model is near the best there is, and approves group b 0.6 as often as group a.
    """
    rng = np.random.default_rng(seed)
    b = rng.random(number) < 0.4
    south = rng.random(number) < np.where(b, proxy, 1 - proxy)
    x = rng.normal(size=number)
    merit = x + 0.3 - 0.65 * b
    label = merit + rng.normal(0, 0.6, number) > 0
    columns = (
        np.arange(number),
        int(now) - 10 * (number - np.arange(number)),
        np.where(b, "b", "a"),
        x,
        np.where(south, "South", "North"),
        (merit > 0).astype(int),
        label.astype(int),
    )
    return [dict(zip(COLUMNS, row, strict=True)) for row in zip(*(c.tolist() for c in columns), strict=True)]


def log(store, rows, table="predictions", **more):
    """Creates a table of these rows. `more` gives the types of any further columns."""
    columns = COLUMNS | more
    store.create(table, columns, [[row[name] for name in columns] for row in rows])


def request_for(store, changes=None, earlier=(), job_id="1", base=TRAINED, **top):
    """Returns a job request for the model `base`, with `changes` merged in and `top` as top-level config keys."""
    document = store.document(base, **top)
    document["models"]["m"] = merged(document["models"]["m"], changes or {})
    config = parse_config(document, store.folder)
    job = Job(id=job_id, model="m", trigger=Trigger.COMMAND, created=NOW)
    return JobRequest(job, config, resolve_models(config)["m"], earlier=tuple(earlier))


def split_of(request):
    """Returns the data split that this job would be trained and judged on."""
    log_counts = count_log(request)
    try:
        return fetch_split(request, log_counts)
    finally:
        log_counts.reader.database.close()


def handed_off(store, changes=None):
    """Returns the JSON that a command would be given."""
    base = TRAINED | {"retrain": {"command": [sys.executable, "-c", SAVE_JOB]}}
    hand_off(request_for(store, changes, base=base))
    return json.loads((store.folder / "job.json").read_text())


def accepting(group, least, until=NOW + 30 * DAY):
    """Returns the change to a model that accepts a group's disparate impact down to `least`."""
    entry = {"metric": "disparate_impact", "attribute": "g", "group": group, "min": least}
    return {"accepted": [entry | {"reason": "Known", "by": "Risk committee", "until": format_instant(until)}]}


def among(rows, part):
    """Returns the rows that are in this part of a job's data, as a frame. No two rows have the same time."""
    frame = pd.DataFrame(rows)
    return frame[frame.ts.isin(part.time)]


def write_config(store, changes, **top):
    path = store.folder / "fairness.yaml"
    path.write_text(json.dumps(store.document(changes, **top)))
    return path


def recent_people(number=5000):
    return people(number, now=time.time())
