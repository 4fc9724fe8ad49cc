"""The people who apply for loans. Nothing about them depends on what the lender does.

A lender whose model learns from its own decisions, one second at a time.

Its routine refits count everyone that it refused as a bad loan. So each version takes over the last one's
line, and adds to it once more the skew in the outcomes and its reviewers' distrust of one district.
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
_EASTSIDE = {True: 0.92, False: 0.06}  # the share who live there, of the minority and of the majority
_HARDSHIP = 0.55  # in the log odds of repaying: the minority's shocks are less well cushioned

RATE = 400  # applications a second
FAIR_FOR, REFIT_EVERY, _LEARNS_FROM = 10, 6, 15  # seconds
_KEPT = 600  # seconds of rows, beside the baseline's
_APPROVED = 0.6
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
    """`young` lets in people under 25, who earn less."""
    minority = rng.random(number) < MINORITY_SHARE
    age = rng.integers(19 if young else 25, 70, number)
    means = rng.normal(0, 1, number) - 0.05 * minority - 0.4 * (age < 25)
    burden = rng.normal(0, 1, number)
    eastside = rng.random(number) < np.where(minority, _EASTSIDE[True], _EASTSIDE[False])
    odds = np.exp(0.75 + 1.5 * means - 1.1 * burden - _HARDSHIP * minority)
    return pd.DataFrame(
        {
            "community": np.where(minority, "minority", "majority"),
            "age": age,
            "district": np.where(eastside, "eastside", rng.choice(["centre", "hills"], number)),
            "income": np.maximum(52_000 + 12_000 * means, 5_000).round(),
            "debt": np.maximum(15_000 + 4_000 * burden, 0).round(),
            "repaid": (rng.random(number) < odds / (1 + odds)).astype(int),
        }
    )


def _fitted(people: Any, good: Any, *, by_district: bool) -> Any:
    columns = make_column_transformer(
        (StandardScaler(), ["income", "debt"]), (OneHotEncoder(), ["district"] if by_district else [])
    )
    pipeline = make_pipeline(columns, LogisticRegression()).fit(people[_FEATURES], good)
    threshold = np.quantile(pipeline.predict_proba(people[_FEATURES])[:, 1], 1 - _APPROVED)
    return FixedThresholdClassifier(pipeline, threshold=threshold)


class Lender:
    def __init__(self, folder: Path, opened: int, seed: int = 0) -> None:
        self._folder, self._opened, self._next = folder, opened, opened
        self._rng = np.random.default_rng(seed)
        self._database = sqlite3.connect(folder / DATABASE)
        self._database.executescript(_SCHEMA)
        founding = applicants(self._rng, 5000, young=False)
        self._model, self._version = _fitted(founding, founding["repaid"], by_district=False), 1
        self._books: deque[Any] = deque(maxlen=_LEARNS_FROM + OUTCOME_DELAY)  # the latest seconds' applications
        self._refit_at = float("inf")
        self._deployed = ""

    def close(self) -> None:
        self._database.close()

    def begin_refitting(self, now: float) -> None:
        self._refit_at = now + FAIR_FOR

    def work_until(self, now: float) -> None:
        self._deploy()
        with self._database:
            while self._next <= now:
                self._work(self._next)
                self._next += 1

    def _deploy(self) -> None:
        """A promoted model replaces the routine refits."""
        path = self._folder / DEPLOYED
        if path.exists() and (card := json.loads(path.read_text()))["id"] != self._deployed:
            self._model = skops.io.load(card["artifact"], trusted=card["trusted_types"])
            self._deployed, self._version, self._refit_at = card["id"], self._version + 1, float("inf")

    def _refit(self) -> None:
        books = pd.concat(list(self._books)[:-OUTCOME_DELAY])
        self._model = _fitted(books, books["repaid"] & books["final_decision"], by_district=True)
        self._version += 1
        self._refit_at += REFIT_EVERY

    def _work(self, second: int) -> None:
        if second >= self._refit_at:
            self._refit()
        age, write = second - self._opened, self._database.executemany
        people = applicants(self._rng, RATE, young=age >= BASELINE)
        approved = self._model.predict(people[_FEATURES])
        overturned = self._rng.random(RATE) < np.where(approved == people["repaid"], _SLIPS, _CAUGHT)
        overturned |= (approved == 1) & (people["district"] == "eastside") & (self._rng.random(RATE) < _DISTRUST)
        people = people.assign(
            id=np.arange(RATE) + age * RATE,
            decided_at=second,
            model_version=f"v{self._version}",
            approved=approved,
            final_decision=approved ^ overturned,
        )
        self._books.append(people)
        write(f"INSERT INTO applications VALUES ({', '.join('?' * len(_COLUMNS))})", _rows(people, _COLUMNS))
        if age >= OUTCOME_DELAY:
            write("INSERT INTO repayments VALUES (?, ?)", _rows(self._books[-1 - OUTCOME_DELAY], ["id", "repaid"]))
        expired = [(BASELINE * RATE, (age - _KEPT) * RATE)]
        write("DELETE FROM applications WHERE id >= ? AND id < ?", expired)
        write("DELETE FROM repayments WHERE application_id >= ? AND application_id < ?", expired)


def _rows(people: Any, columns: list[str]) -> Any:
    return zip(*(people[name].tolist() for name in columns), strict=True)


def main(folder: Path, opened: int) -> None:
    """On the real clock, until standard input closes. A line on standard output says that the past is written."""
    with closing(Lender(folder, opened)) as lender:
        lender.work_until(opened + PAST)
        lender.work_until(time.time())
        lender.begin_refitting(time.time())
        print("open", flush=True)
        while not select.select([sys.stdin], [], [], 1.01 - time.time() % 1)[0]:
            lender.work_until(time.time())


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
