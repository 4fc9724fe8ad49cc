"""Writes the fixtures in 0.1.0/. It runs on the code of that release, not on today's: see README.md."""

import csv
import gzip
import io
import json
import math
import os
import random
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import skops.io

from exporter.audit.period import Period, audit
from exporter.audit.records import report
from exporter.config.load import load_config
from exporter.monitor import Monitor
from exporter.retrain.order import Order
from exporter.retrain.runner import Runner
from exporter.source.database import open_sources
from exporter.state.database import State
from exporter.state.jobs import Status, Trigger, create_job, interrupt_abandoned, save_job
from exporter.web.board import Board
from exporter.wiring import wire_all

NOW = datetime(2026, 6, 15, 12, 30, tzinfo=UTC).timestamp()
DAY, ROWS, DAYS = 86400, 8000, 20


def write(name, text):
    Path(name).write_bytes(gzip.compress(text.encode(), mtime=0))


def write_rows(name, rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write(name, text.getvalue())


def timestamp(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"


def write_log():
    """Women are approved less often throughout, and the young until ten days ago."""
    rng, predictions, outcomes = random.Random(1), [], []
    for number in range(ROWS):
        time = NOW - DAYS * DAY * (1 - number / ROWS)
        woman, age, income = rng.random() < 0.4, rng.randrange(18, 75), rng.gauss(0, 1)
        merit = income + 0.3 - 0.65 * woman
        score = 1 / (1 + math.exp(-2 * (merit - 1.3 * (age < 30 and time < NOW - 10 * DAY))))
        approved, good = score >= 0.5, merit + rng.gauss(0, 0.6) > 0
        queue, quote = rng.choice(["fast", "manual", "expert"]), round(50 + age / 2 + rng.gauss(0, 5))
        predictions.append(
            {
                "id": number,
                "created_at": timestamp(time),
                "sex": "" if rng.random() < 0.01 else "F" if woman else "M",
                "age": age,
                "income": round(income, 2),
                "area": "South" if rng.random() < (0.95 if woman else 0.05) else "North",
                "product": rng.choice(["car", "home"]),
                "customer": rng.choice(["acme", "globex"]),
                "version": "v1" if time < NOW - 10 * DAY else "v2",
                "score": round(score, 2),
                "approved": int(approved),
                "decision": int(approved != (rng.random() < 0.05)),
                "sample_rate": 0.5 if rng.random() < 0.1 else 1,
                "risk": round(rng.random(), 2),
                "quote": quote,
                "cost": quote + round(rng.gauss(age / 30, 4)),
                "queue": queue,
                "right_queue": queue if rng.random() < 0.8 else "manual",
                "offered": int(merit > 0),
                "creditworthy": int(good),
            }
        )
        if (known := time + 3600 * rng.randrange(1, 40)) < NOW and rng.random() < 0.95:
            status = "repaid" if good else "defaulted"
            outcomes.append({"prediction_id": number, "status": status, "inserted_at": timestamp(known)})
    write_rows("predictions.csv.gz", predictions)
    write_rows("outcomes.csv.gz", outcomes)


def exposition(config, times, state=None):
    """What /metrics holds after a start and a refresh at each of these times."""
    board, databases, clock = Board(), open_sources(config), [min([NOW, *times])]
    for name, wired in wire_all(config).items():
        monitor = Monitor(wired, databases[name], board, 60, state, lambda: clock[0])
        monitor.restore()
        for clock[0] in times:
            assert monitor.refresh(whole=True), monitor.health.error
        monitor.retire()
    return board.exposition().decode()


def write_jobs(config, state):
    """The accepted job really trains. The others are only recorded, with the release's own functions."""

    def queued(model, trigger, now):
        return create_job(state, model, trigger, now, lambda _: "")

    ends = [
        (Trigger.BREACH, Status.REJECTED, "the candidate misses the limit"),
        (Trigger.ALERT, Status.FAILED, "ValueError while training: no column “größe”"),
        (Trigger.REQUEST, Status.HANDED_OFF, "the webhook answered 202"),
        (Trigger.BREACH, Status.PROMOTED, "the candidate meets the limit"),
    ]
    for days, (trigger, status, reason) in enumerate(ends):
        job = queued("credit", trigger, now := NOW - (9 - days) * DAY)
        save_job(state, replace(job, status=status, reason=reason, started=now + 1, finished=now + 9.25), now + 9.25)
    queued("credit", Trigger.COMMAND, NOW - 2 * DAY)
    interrupt_abandoned(state, NOW - DAY)

    wired = wire_all(config)["credit"]
    retrain = wired.model.retrain.model_copy(update={"output": Path("models")})  # so that no absolute path is stored
    wired = replace(wired, model=wired.model.model_copy(update={"retrain": retrain}))
    job = Runner(state, lambda: NOW).run(Order(queued("credit", Trigger.COMMAND, NOW), config, wired))
    assert job.status is Status.ACCEPTED, job.reason
    save_job(state, replace(queued("credit", Trigger.REQUEST, NOW), status=Status.RUNNING, started=NOW), NOW)
    queued("loans", Trigger.BREACH, NOW)
    return job


def write_predictions(job):
    card = json.loads(Path(job.artifact).with_suffix(".json").read_text())
    model = skops.io.load(card["artifact"], trusted=card["trusted_types"])
    rows = [{"income": step / 10, "area": area} for area in ("North", "South", None) for step in range(-20, 21)]
    predicted = model.predict(pd.DataFrame(rows)).tolist()
    write("predicted.json.gz", json.dumps([row | {"prediction": p} for row, p in zip(rows, predicted, strict=True)]))


def main():
    os.chdir(sys.argv[1])
    write_log()
    config = load_config(Path("fairness.yaml"))
    state, databases = State("sqlite:///state.db", config.folder), open_sources(config)
    write("metrics.txt.gz", exposition(config, [NOW]))
    audits = [audit(wired, databases[name], Period(), NOW, None) for name, wired in wire_all(config).items()]
    write("audit.json.gz", json.dumps(report(audits), indent=2, allow_nan=False))
    exposition(config, [NOW - days * DAY for days in range(12, -1, -2)], state)
    write("metrics-after-restart.txt.gz", exposition(config, [], state))
    write_predictions(write_jobs(config, state))
    Path("state.db.gz").write_bytes(gzip.compress(Path("state.db").read_bytes(), mtime=0))
    Path("state.db").unlink()


if __name__ == "__main__":
    main()
