"""Tuned weights against Fairlearn's ExponentiatedGradient, and whole jobs, on UCI Adult (Becker and Kohavi, CC BY 4.0).

    python benchmarks/retraining.py adult.csv.gz

The file has a header, with the columns in FEATURES, sex, race and income.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from ruamel.yaml import YAML
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from exporter.config.load import parse_config
from exporter.config.resolve import resolve_models
from exporter.retrain import weights
from exporter.retrain.trainer.learner import Learner, default_preprocessing, feature_frame
from exporter.retrain.trainer.weight_search import Tuner
from exporter.source.training_rows import RowGroups, TrainingRows

NUMBERS = ["age", "education_years", "capital_gain", "capital_loss", "hours_per_week"]
FEATURES = [*NUMBERS, "workclass", "marital_status", "occupation", "relationship", "country"]
ESTIMATORS = {
    "logistic": lambda: LogisticRegression(max_iter=1000),
    "boosting": lambda: HistGradientBoostingClassifier(random_state=0),
}
SPLITS = 5
CONFIG = """
sources:
  log: {{url: "sqlite:///adult.db"}}
models:
  adult:
    favorable: positive
    predictions: {{table: predictions, time: at, prediction: predicted}}
    outcomes: {{label: income, favorable: [">50K"], unfavorable: ["<=50K"], matures_after: 0s}}
    attributes: [{attribute}]
    rules:
      - {{metric: disparate_impact, min: 0.8}}
    retrain:
      features: [{features}]
"""


def config(attribute):
    return CONFIG.format(attribute=attribute, features=", ".join(FEATURES))


def training_rows_of(adult):
    features = {name: adult[name].to_numpy(float if name in NUMBERS else object) for name in FEATURES}
    label, ones = (adult["income"] == ">50K").to_numpy(np.int64), np.ones(len(adult))
    return TrainingRows(features, {"sex": RowGroups.of(adult["sex"].str.lower())}, label, label, ones, ones)


def quality(predictions, rows):
    """Returns the disparate impact and the accuracy, computed without the product."""
    rates = pd.Series(predictions).groupby(rows.groups["sex"].index).mean()
    return rates.min() / rates.max(), (predictions == rows.label).mean()


def one_split(rows, make, seed, resolved):
    """Returns each method's quality on one random split, our seconds, Fairlearn's, and our number of fits.

    Both sides are timed from the raw columns to a fitted model, and use a threshold of 0.5.
    """
    shuffled = np.random.default_rng(seed).permutation(len(rows))
    training, validation, holdout = map(rows.take, np.split(shuffled, [len(rows) * 3 // 5, len(rows) * 4 // 5]))

    began = time.perf_counter()
    learner = Learner("estimator", make(), training, validation, threshold=0.5)
    tuner = Tuner(learner, resolved.spec, resolved.targets, {("sex", "female")}, None)
    fits = {"tuned": tuner.tune().fit}
    ours = time.perf_counter() - began

    began = time.perf_counter()
    prepare = default_preprocessing(training, ())
    peer = ExponentiatedGradient(make(), DemographicParity(ratio_bound=0.9, ratio_bound_slack=0))
    peer.fit(
        prepare.fit_transform(feature_frame(training)), training.label, sensitive_features=training.groups["sex"].index
    )
    theirs = time.perf_counter() - began

    fits["unweighted"] = learner.fit(np.ones(len(training)))
    fits["fixed x2"] = learner.fit(weights.fixed(training, {"sex": {"female": 2}}))
    fits["balanced"] = learner.fit(weights.balanced(training, ["sex"]))
    results = {name: quality(learner.model(fit).predict(feature_frame(holdout)), holdout) for name, fit in fits.items()}
    results["Fairlearn"] = quality(peer.predict(prepare.transform(feature_frame(holdout)), random_state=seed), holdout)
    return results, ours, theirs, tuner.fits


def compare(rows):
    resolved = resolve_models(parse_config(YAML(typ="safe").load(config("sex")), Path()))["adult"]
    for name, make in ESTIMATORS.items():
        splits = [one_split(rows, make, seed, resolved) for seed in range(SPLITS)]
        results, ours, theirs, fits = zip(*splits, strict=True)
        print(f"{name}: held-out disparate impact, mean (each split), and mean accuracy")
        for method in results[0]:
            impact, accuracy = np.array([result[method] for result in results]).T
            print(f"  {method:11} {impact.mean():.3f} ({' '.join(f'{v:.3f}' for v in impact)})  {accuracy.mean():.4f}")
        print(f"  fits in tuning: {fits}")
        print(f"  fit time, tuned / Fairlearn: {sum(ours) / sum(theirs):.2f} ({sum(ours):.1f} s / {sum(theirs):.1f} s)")


def whole_jobs(adult, rows):
    """Runs the `retrain` command by sex and by race, and prints the results.

    The live model is an unweighted logistic regression, fitted to a fifth of the rows. The rest are its log.
    """
    shuffled = np.random.default_rng(0).permutation(len(rows))
    past, logged = np.split(shuffled, [len(rows) // 5])
    live = make_pipeline(default_preprocessing(rows, ()), ESTIMATORS["logistic"]())
    live.fit(feature_frame(rows.take(past)), rows.label[past])
    times = int(time.time()) - 30 * np.arange(len(logged), 0, -1)
    log = adult.iloc[logged].assign(predicted=live.predict(feature_frame(rows.take(logged))), at=times)
    with tempfile.TemporaryDirectory() as folder:
        with closing(sqlite3.connect(Path(folder, "adult.db"))) as database:
            log.to_sql("predictions", database, index=False)
        for attribute in ("sex", "race"):
            Path(folder, "fairness.yaml").write_text(config(attribute))
            command = [sys.executable, "-m", "exporter", "retrain", "adult", "--format", "json"]
            environment = os.environ | {"OMP_NUM_THREADS": "1"}
            job = json.loads(subprocess.run(command, cwd=folder, env=environment, capture_output=True).stdout)
            print(f"whole job by {attribute}: {job['status']}: {job['reason']}")
            print(f"  live {job['live']}\n  candidate {job['candidate']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("adult", type=Path)
    parser.add_argument("--only-jobs", action="store_true", help="leave out the comparison with Fairlearn")
    arguments = parser.parse_args()
    adult = pd.read_csv(arguments.adult)
    rows = training_rows_of(adult)
    with threadpool_limits(1):
        if not arguments.only_jobs:
            compare(rows)
        whole_jobs(adult, rows)


if __name__ == "__main__":
    main()
