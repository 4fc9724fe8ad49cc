"""Models with the options and the faults that the demo lacks, so that every gauge and label is exported."""

import json
import random
import sqlite3
import sys
import time
from contextlib import closing

from exporter.core.durations import format_instant
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.spec import Requirement

DAY = 86400
TOKEN = "a-token-for-the-retraining-route"


def _person(rng, now):
    age, sex, merit = rng.uniform(600, 20 * DAY), rng.choice("fm"), rng.random()
    approved = int(merit + rng.gauss(0, 0.2) > 0.5)
    return {
        "ts": int(now - age),
        "long_ago": int(now - age - 3 * DAY),
        "sex": sex,
        "lost_sex": None if age < DAY and rng.random() < 0.6 else sex,
        "respelled": sex if age > 5 * DAY else {"f": "female", "m": "male"}[sex],
        "tenant": rng.choice(["côte d'ivoire", 'the "isles"']),
        "dept": rng.choice("xy"),
        "score": merit,
        "amount": merit + rng.gauss(0, 0.1),
        "approved": approved,
        "decided": int(merit > 0.5),
        "unfair": int(approved and (sex == "m" or merit > 0.75)),
        "garbled": "maybe" if sex == "f" and rng.random() < 0.3 else str(approved),
        "repaid": int(rng.random() < merit),
        "repaid_if_approved": int(rng.random() < merit) if approved else None,
        "never_known": None,
        "tier": rng.choice(["gold", "silver", "tin"]),
        "true_tier": rng.choice(["gold", "silver", "tin"]),
        "rate": 0.5,
    }


def _model(predictions=None, label=None, **keys):
    columns = {"table": "log", "time": "ts", "prediction": "approved", **(predictions or {})}
    model = {"favorable": "positive", "predictions": columns, "attributes": {"sex": {}}, **keys}
    if label:
        lists = {} if "task" in keys else {"favorable": [1]}
        model["outcomes"] = {"label": label, "matures_after": "0s", **lists}
    return model


def _in_days(days):
    return format_instant(time.time() + days * DAY)


ON_REQUEST = [name for name, metric in CATALOGUE.items() if metric.on_request]
FOR_REGRESSION = [name for name in ON_REQUEST if Requirement.REGRESSION in CATALOGUE[name].needs]
BASELINE = {"since": _in_days(-20), "until": _in_days(-10)}
ACCEPTANCE = {"metric": "disparate_impact", "attribute": "sex", "group": "f", "reason": "Examined", "by": "Committee"}

MODELS = {
    "everything": _model(
        {"score": "score", "sample_rate": "rate", "person": "applicant", "decision": "decided"},
        "repaid",
        split_by="tenant",
        control="dept",
        features=["dept"],
        attributes={"sex": {"population": {"f": 0.5, "m": 0.5}}},
        baseline=BASELINE,
        export=[name for name in ON_REQUEST if name not in FOR_REGRESSION],
        rules=[
            {"metric": "disparate_impact", "min": 0.8},
            {"metric": "accuracy_gap", "max": 0.2},
            {"metric": "proxy_strength", "max": 0.5},
        ],
    ),
    "prices": _model({"prediction": "score"}, "amount", task="regression", baseline=BASELINE, export=FOR_REGRESSION),
    "tiers": _model(
        {"prediction": "tier"},
        "true_tier",
        task="multiclass",
        rules=[{"metric": "disparate_impact", "class": "gold", "min": 0.5}],
    ),
    "accepted": _model(
        {"prediction": "unfair", "person": "applicant"},
        split_by="tenant",
        accepted=[ACCEPTANCE | {"min": 0.3, "until": _in_days(10)}],
    ),
    "renamed": _model(attributes={"respelled": {}}),
    "panel": _model({"table": "panel"}),
    "garbled": _model({"prediction": "garbled"}),
    "anonymous": _model(attributes={"lost_sex": {}}),
    "selective": _model(label="repaid_if_approved"),
    "unlabelled": _model(label="never_known"),
    "silent": _model({"time": "long_ago"}),
    "broken": _model({"table": "dropped"}),
    "drifting": _model(
        {"table": "live"},
        bucket="1s",
        windows=["10m"],
        interval="1s",
        retrain={"trigger": "manual", "command": [sys.executable, "-c", "pass"]},
    ),
}


def create(folder):
    """Writes the database and returns the path of its config."""
    rng, now = random.Random(6), time.time()
    people = [_person(rng, now) | {"applicant": index} for index in range(6000)]
    with closing(sqlite3.connect(folder / "log.db")) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute(f"CREATE TABLE log ({', '.join(people[0])})")
        database.executemany(f"INSERT INTO log VALUES (:{', :'.join(people[0])})", people)
        database.execute("CREATE TABLE panel (ts INTEGER, sex TEXT, approved INTEGER)")
        daily = [(int(now - 600 - day * DAY), p["sex"], p["approved"]) for day in range(20) for p in people[:1000]]
        database.executemany("INSERT INTO panel VALUES (?, ?, ?)", daily)
        database.execute("CREATE TABLE live (ts INTEGER, sex TEXT, approved INTEGER)")
    decide(folder, range(int(now) - 60, int(now)), women_approved=50)
    config = {
        "listen": "${LISTEN}",
        "interval": "20s",
        "retrain_token": TOKEN,
        "sources": {"log": {"url": "sqlite:///log.db"}},
        "models": MODELS,
    }
    (folder / "fairness.yaml").write_text(json.dumps(config))
    return folder / "fairness.yaml"


def decide(folder, seconds, *, women_approved):
    """Logs 100 men, of whom 50 are approved, and 100 women in each second, for the drifting model."""
    approved = {"m": 50, "f": women_approved}
    rows = [(at, sex, int(i < approved[sex])) for at in seconds for sex in approved for i in range(100)]
    with closing(sqlite3.connect(folder / "log.db")) as database, database:
        database.executemany("INSERT INTO live VALUES (?, ?, ?)", rows)
