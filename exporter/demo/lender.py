"""Simulates a lender whose model learns from its own decisions, one second at a time.

Its routine refits count everyone that it refused as a bad loan. So each version inherits the last one's decision
boundary, and adds to it once more the skew in the outcomes and its reviewers' distrust of one district.
"""

import json
import select
import sqlite3
import sys
import time
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from exporter.demo.config_file import BASELINE, DATABASE, DEPLOYED, OUTCOME_DELAY, PAST

MINORITY_SHARE = 0.35  # of applicants
_MINORITY_IN_EASTSIDE, _MAJORITY_IN_EASTSIDE = 0.92, 0.06  # the share of each community that lives there
_HARDSHIP = 0.55  # in the log odds of repaying: the minority's shocks are less well cushioned

RATE = 400  # applications a second
FAIR_FOR = 10  # seconds before the first refit
REFIT_EVERY = 6  # seconds
_LEARNS_FROM = 15  # seconds of applications that a refit reads
_KEPT = 600  # seconds of rows that stay in the database, beside the baseline's
_APPROVED = 0.6  # the share of applicants
_CAUGHT, _SLIPS = 0.08, 0.01  # the shares of wrong and of right predictions that reviewers overturn
_DISTRUST = 0.18  # the share of the eastside's approvals that they overturn besides
_FEATURES = ["income", "debt", "district"]
_COLUMNS = ["id", "decided_at", "community", "age", *_FEATURES, "model_version", "approved", "final_decision"]
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE applications (
    id INTEGER PRIMARY KEY, decided_at INTEGER, community TEXT, age INTEGER, income REAL, debt REAL, district TEXT,
    model_version TEXT, approved INTEGER, final_decision INTEGER
);
CREATE INDEX applications_by_time ON applications (decided_at);
CREATE TABLE repayments (application_id INTEGER PRIMARY KEY, repaid INTEGER);
"""


def applicants(rng: np.random.Generator, number: int, *, young: bool) -> Any:
    """Returns a frame of people who apply for loans. Nothing about them depends on what the lender does.

    `young` lets in people under 25, who earn less.
    """
    minority = rng.random(number) < MINORITY_SHARE
    age = rng.integers(19 if young else 25, 70, number)
    earnings = rng.normal(0, 1, number) - 0.05 * minority - 0.4 * (age < 25)
    burden = rng.normal(0, 1, number)
    eastside = rng.random(number) < np.where(minority, _MINORITY_IN_EASTSIDE, _MAJORITY_IN_EASTSIDE)
    odds = np.exp(0.75 + 1.5 * earnings - 1.1 * burden - _HARDSHIP * minority)
    return pd.DataFrame(
        {
            "community": np.where(minority, "minority", "majority"),
            "age": age,
            "district": np.where(eastside, "eastside", rng.choice(["centre", "hills"], number)),
            "income": np.maximum(52_000 + 12_000 * earnings, 5_000).round(),
            "debt": np.maximum(15_000 + 4_000 * burden, 0).round(),
            "repaid": (rng.random(number) < odds / (1 + odds)).astype(int),
        }
    )


def _fit_model(people: Any, good: Any, *, by_district: bool) -> Any:
    """Returns a logistic regression on who is a `good` loan, with the threshold that approves the usual share."""
    columns = make_column_transformer(
        (StandardScaler(), ["income", "debt"]), (OneHotEncoder(), ["district"] if by_district else [])
    )
    pipeline = make_pipeline(columns, LogisticRegression()).fit(people[_FEATURES], good)
    threshold = np.quantile(pipeline.predict_proba(people[_FEATURES])[:, 1], 1 - _APPROVED)
    return FixedThresholdClassifier(pipeline, threshold=threshold)


class Lender:
    """A lender decides on applications with its current model, and logs them and their outcomes in SQLite."""

    def __init__(self, folder: Path, opened: int, seed: int = 0) -> None:
        self._folder = folder
        self._opened = opened
        self._next_second = opened
        self._rng = np.random.default_rng(seed)
        self._database = sqlite3.connect(folder / DATABASE)
        self._database.executescript(_SCHEMA)
        founding = applicants(self._rng, 5000, young=False)
        self._model = _fit_model(founding, founding["repaid"], by_district=False)
        self._version = 1
        self._books: deque[Any] = deque(maxlen=_LEARNS_FROM + OUTCOME_DELAY)  # the latest seconds' applications
        self._refit_at = float("inf")
        self._deployed_job = ""

    def close(self) -> None:
        self._database.close()

    def begin_refitting(self, now: float) -> None:
        self._refit_at = now + FAIR_FOR

    def work_until(self, now: float) -> None:
        """Simulates every second up to `now`, in one transaction."""
        self._deploy_promoted_model()
        with self._database:
            while self._next_second <= now:
                self._work_one_second(self._next_second)
                self._next_second += 1

    def _deploy_promoted_model(self) -> None:
        """Serves a newly promoted model, if there is one. It takes the place of the routine refits."""
        path = self._folder / DEPLOYED
        if not path.exists():
            return
        card = json.loads(path.read_text())
        if card["id"] != self._deployed_job:
            self._model = skops.io.load(card["artifact"], trusted=card["trusted_types"])
            self._deployed_job = card["id"]
            self._version += 1
            self._refit_at = float("inf")

    def _refit(self) -> None:
        """Fits the next version on the lender's own books, in which only a granted and repaid loan is good."""
        books = pd.concat(list(self._books)[:-OUTCOME_DELAY])
        self._model = _fit_model(books, books["repaid"] & books["final_decision"], by_district=True)
        self._version += 1
        self._refit_at += REFIT_EVERY

    def _work_one_second(self, second: int) -> None:
        if second >= self._refit_at:
            self._refit()
        elapsed = second - self._opened
        write = self._database.executemany
        people = applicants(self._rng, RATE, young=elapsed >= BASELINE)
        approved = self._model.predict(people[_FEATURES])
        overturned = self._rng.random(RATE) < np.where(approved == people["repaid"], _SLIPS, _CAUGHT)
        overturned |= (approved == 1) & (people["district"] == "eastside") & (self._rng.random(RATE) < _DISTRUST)
        people = people.assign(
            id=np.arange(RATE) + elapsed * RATE,
            decided_at=second,
            model_version=f"v{self._version}",
            approved=approved,
            final_decision=approved ^ overturned,
        )
        self._books.append(people)
        placeholders = ", ".join("?" for _ in _COLUMNS)
        write(f"INSERT INTO applications VALUES ({placeholders})", _rows(people, _COLUMNS))
        if elapsed >= OUTCOME_DELAY:
            write("INSERT INTO repayments VALUES (?, ?)", _rows(self._books[-1 - OUTCOME_DELAY], ["id", "repaid"]))
        expired = [(BASELINE * RATE, (elapsed - _KEPT) * RATE)]
        write("DELETE FROM applications WHERE id >= ? AND id < ?", expired)
        write("DELETE FROM repayments WHERE application_id >= ? AND application_id < ?", expired)


def _rows(people: Any, columns: list[str]) -> Any:
    return zip(*(people[name].tolist() for name in columns), strict=True)


def main(folder: Path, opened: int) -> None:
    """Runs the lender on the real clock, until standard input closes.

    A line on standard output says that the lender's past has been written.
    """
    with closing(Lender(folder, opened)) as lender:
        lender.work_until(opened + PAST)
        lender.work_until(time.time())
        lender.begin_refitting(time.time())
        print("open", flush=True)
        while not select.select([sys.stdin], [], [], 1.01 - time.time() % 1)[0]:
            lender.work_until(time.time())


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
