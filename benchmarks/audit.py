"""`audit` against pandas.read_sql with Fairlearn's MetricFrame: python -m benchmarks.audit [ROWS]"""

import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.log import DAY, SERVER_SETTINGS, Log, model
from benchmarks.measuring import COMMAND, row, run
from tests.servers import Postgres

PEER = """
import json, sys
import pandas as pd
from fairlearn import metrics as fair
from sklearn import metrics as sk

rows = pd.read_sql(
    "SELECT sex, race, approved::int, repaid FROM predictions LEFT JOIN outcomes ON prediction_id = id",
    sys.argv[1].replace("postgresql", "postgresql+psycopg", 1),
)
known = rows.dropna().astype({"repaid": int})
by_prediction = {"predictions": fair.count, "selection_rate": fair.selection_rate}
by_outcome = {
    "accuracy": sk.accuracy_score,
    "precision": sk.precision_score,
    "true_positive_rate": fair.true_positive_rate,
    "false_positive_rate": fair.false_positive_rate,
}
found = {}
for columns in (["sex"], ["race"], ["race", "sex"]):
    for part, truth, metrics in ((rows, "approved", by_prediction), (known, "repaid", by_outcome)):
        given = {"y_true": part[truth], "y_pred": part.approved, "sensitive_features": part[columns]}
        frame = fair.MetricFrame(metrics=metrics, **given)
        for group, values in frame.by_group.iterrows():
            found.setdefault(" & ".join(group) if len(columns) > 1 else group, {}).update(values)
print(json.dumps(found))
"""


def main(rows: int = 1_000_000) -> None:
    with Postgres(SERVER_SETTINGS) as server, tempfile.TemporaryDirectory() as folder:
        # Old enough that every outcome has matured, so that both sides read the same rows.
        log = Log(server.create_database(), rows, time.time() - 3 * DAY).build()
        config = log.config(Path(folder), {"m": model()})
        ours = min(run(*COMMAND, "audit", "-c", config, "--window", "40d", "--format", "json") for _ in range(3))
        peer = min(run(sys.executable, "-c", PEER, log.url) for _ in range(2))
    groups = {group["group"]: group for group in json.loads(ours.output)["groups"]}
    expected = json.loads(peer.output)
    assert groups.keys() == expected.keys()
    assert all(abs(groups[g][name] - value) < 1e-9 for g, values in expected.items() for name, value in values.items())
    row(f"{rows:,} rows", "seconds", "MB")
    row("audit", ours.seconds, round(ours.megabytes))
    row("pandas and Fairlearn", peer.seconds, round(peer.megabytes))
    row("ratio", peer.seconds / ours.seconds, peer.megabytes / ours.megabytes)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
