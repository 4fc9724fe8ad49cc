"""Runs seeded retraining jobs through the built-in trainer, and scores what the gate accepts on fresh rows.

    python -m benchmarks.gate [--jobs 200] [--seed 0]

The truth is computed with numpy and scikit-learn alone. The exit status is 1 if a goal is missed.
"""

import argparse
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import skops.io
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from exporter.config.load import parse_config
from exporter.config.resolve import resolve_models
from exporter.retrain.request import JobRequest
from exporter.retrain.trainer.train import train
from exporter.state.jobs import Job, Trigger

NOW, DAY = 1_780_000_000, 86_400
DAYS, DELAY, DRIFT_DAYS = 40, 10, 8
SIZES = (1_000, 2_000, 5_000, 10_000, 20_000, 30_000, 50_000)
RATIOS = {"fair": (0.86, 0.98), "borderline": (0.75, 0.85), "unfair": (0.5, 0.75)}
LIMIT, TOLERANCE, MAX_ACCURACY_LOSS, LARGE = 0.8, 0.02, 0.03, 20_000
FRESH = 200_000
FEATURES = ["income", "debt", "area"]


@dataclass(frozen=True)
class Population:
    """A population is a lender's applicants.

    Group 0 is the best off and the last group the worst, by `gap` in the live score.
    """

    shares: tuple[float, ...]
    proxy: float  # the share of people whose area gives their group away; the others live anywhere
    cutoff: float
    noise: float  # in the outcomes
    in_income: float  # the share of the gap that is lower income; the rest is a penalty in the live model
    earned: float  # the share of that penalty which the outcomes bear out
    gap: float = 0

    def draw(self, rng, number):
        groups = len(self.shares)
        group = rng.choice(groups, number, p=self.shares)
        behind = self.gap * group / (groups - 1)
        income, debt = rng.normal(-self.in_income * behind), rng.normal(size=number)
        area = np.where(rng.random(number) < self.proxy, group, rng.integers(groups, size=number))
        merit, penalty = income - 0.5 * debt - self.cutoff, (1 - self.in_income) * behind
        approved = merit - penalty + rng.normal(0, 0.2, number) > 0
        repaid = merit - self.earned * penalty + rng.normal(0, self.noise, number) > 0
        columns = {"grp": group, "income": income, "debt": debt, "area": area}
        return pd.DataFrame(columns | {"approved": approved.astype(int), "repaid": repaid.astype(int)})

    def with_ratio(self, ratio):
        """Returns this population with the gap that gives the live model the wanted disparate impact."""
        scores = np.random.default_rng(0).normal(-self.cutoff, np.sqrt(1.29), 100_000)
        return replace(self, gap=float(np.quantile(scores, 1 - ratio * (scores > 0).mean())))


def impact(rows, predictions):
    """Returns the disparate impact: the lowest group's approval rate ÷ the highest group's."""
    rates = np.bincount(rows["grp"], predictions) / np.bincount(rows["grp"])
    return rates.min() / rates.max()


def accuracies(rows, predictions):
    """Returns the plain and the balanced accuracy."""
    recalls = np.bincount(rows["repaid"], predictions == rows["repaid"]) / np.bincount(rows["repaid"])
    return np.array([np.mean(predictions == rows["repaid"]), recalls.mean()])


def best_reweighting(past, fresh, rng):
    """Returns the best disparate impact that a grid of weights reaches on fresh rows, within the accuracy allowed."""
    training, labelled = past.draw(rng, 20_000), past.draw(rng, 50_000)
    groups, best = len(past.shares), 0
    inputs = [np.column_stack([r["income"], r["debt"], np.eye(groups)[r["area"]]]) for r in (training, labelled, fresh)]
    behind = training["grp"].to_numpy() / (groups - 1)
    direction = (behind - behind.mean()) * (2 * training["repaid"].to_numpy() - 1)
    for tilt in np.arange(0, 3.01, 0.15):
        model = LogisticRegression().fit(inputs[0], training["repaid"], sample_weight=np.exp(tilt * direction))
        old, new = (model.decision_function(columns) for columns in inputs[1:])
        threshold = np.quantile(new, 1 - fresh["approved"].mean())
        losses = accuracies(labelled, labelled["approved"]) - accuracies(labelled, old > threshold)
        if losses.max() <= MAX_ACCURACY_LOSS:
            best = max(best, impact(fresh, new > threshold))
        if best >= LIMIT + TOLERANCE:
            break
    return best


def run_job(log, delay_days, folder):
    """Returns the job's reason, and the accepted model or None."""
    with closing(sqlite3.connect(folder / "log.db")) as database:
        log.to_sql("predictions", database, index=False)
    model = {
        "favorable": "positive",
        "predictions": {"table": "predictions", "time": "at", "prediction": "approved"},
        "outcomes": {"label": "repaid", "favorable": [1], "matures_after": f"{delay_days}d"},
        "attributes": ["grp"],
        "rules": [{"metric": "disparate_impact", "min": LIMIT}],
        "retrain": {"features": ["income", "debt", {"area": {"categorical": True}}], "history": f"{DAYS}d"},
    }
    config = parse_config({"sources": {"log": {"url": "sqlite:///log.db"}}, "models": {"m": model}}, folder)
    job = Job(id="1", model="m", trigger=Trigger.COMMAND, created=NOW)
    result = train(JobRequest(job, config, resolve_models(config)["m"]))
    if result.artifact is None:
        return result.reason, None
    card = json.loads(Path(result.artifact).with_suffix(".json").read_text())
    return result.reason, skops.io.load(result.artifact, trusted=card["trusted_types"])


def trial(seed, number):
    """Returns one job's scenario, the gate's answer and the truth."""
    rng = np.random.default_rng([seed, number])
    size, kind = SIZES[number % len(SIZES)], ("fair", "borderline", "unfair", "unfair")[number % 4]
    minority = rng.uniform(0.2, 0.5)
    delay_days = DELAY if rng.random() < 0.5 else 0
    drifted = rng.random() < 0.25
    present = Population(
        shares=(1 - minority, minority) if rng.random() < 0.75 else (0.5, 0.3, 0.2),
        proxy=rng.choice([0, 0.5, 0.8, 0.95]),
        cutoff=rng.uniform(-0.6, 0.2),
        noise=rng.uniform(0.6, 1.4),
        in_income=rng.random(),
        earned=rng.random(),
    ).with_ratio(rng.uniform(*RATIOS[kind]))
    past = present.with_ratio(0.84) if drifted else present
    newest = size * DRIFT_DAYS // DAYS
    log = pd.concat([past.draw(rng, size - newest), present.draw(rng, newest)], ignore_index=True)
    log["at"] = np.linspace(NOW - DAYS * DAY + 60, NOW - 60, size).astype(int)
    log["repaid"] = log["repaid"].astype("Int64").mask(log["at"] > NOW - delay_days * DAY)
    with tempfile.TemporaryDirectory() as folder:
        reason, model = run_job(log, delay_days, Path(folder))
    fresh = present.draw(rng, FRESH)
    live = impact(fresh, fresh["approved"])
    return {
        "rows": size,
        "kind": kind,
        "drifted": drifted,
        "accepted": model is not None,
        "live": live,
        "candidate": np.nan if model is None else impact(fresh, model.predict(fresh[FEATURES])),
        "reachable": best_reweighting(past, fresh, rng) if size >= LARGE and live < LIMIT else np.nan,
        "reason": reason,
    }


def report(jobs):
    """Prints the figures, and returns whether every goal is met."""
    accepted = jobs[jobs["accepted"]]
    worse = (accepted["candidate"] < accepted["live"] - TOLERANCE).sum()
    missed = (accepted["candidate"] < LIMIT - TOLERANCE).sum()
    mendable = jobs[(jobs["live"] < LIMIT - TOLERANCE) & (jobs["reachable"] >= LIMIT + TOLERANCE)]
    print(jobs.groupby(["kind", "rows"])["accepted"].agg(lambda a: f"{a.sum()}/{len(a)}").unstack())
    print(f"accepted: {len(accepted)} of {len(jobs)}")
    print(f"truly worse by more than {TOLERANCE}: {worse} (goal: none)")
    print(f"smallest true gain: {(accepted['candidate'] - accepted['live']).min():.3f}")
    print(f"truly past the limit by more than {TOLERANCE}: {missed} (goal: at most 5% of those accepted)")
    for name, some in {
        f"mendable on {LARGE:,} rows or more (goal: 80% accepted)": mendable,
        "  of those, with a steady gap": mendable[~mendable["drifted"]],
        "  of those, with a recent drift": mendable[mendable["drifted"]],
        "mendable with no tolerance on either side": jobs[jobs["reachable"] >= LIMIT],
    }.items():
        print(f"{name}: {some['accepted'].sum()} of {len(some)} accepted")
    for job in mendable[~mendable["accepted"]].itertuples():
        print(f"  job {job.Index}, live at {job.live:.3f} on {job.rows:,} rows, was rejected: {job.reason}")
    return not worse and missed <= 0.05 * len(accepted) and mendable["accepted"].sum() >= 0.8 * len(mendable)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        jobs = pd.DataFrame([trial(arguments.seed, number) for number in range(arguments.jobs)])
    sys.exit(0 if report(jobs) else 1)


if __name__ == "__main__":
    main()
