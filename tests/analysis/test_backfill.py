"""`backfill` writes what the daemon would have served, in a form that Prometheus loads."""

import io
import json
import subprocess

import numpy as np
import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from exporter.analysis.backfill import BackfillRange, evaluations
from exporter.core.durations import format_instant
from exporter.prometheus.exposition import write_openmetrics
from tests.servers import Prometheus, find_program, run_command
from tests.stores import DAY, HOUR, NOW, at

START = int(NOW) // DAY * DAY - 8 * DAY
DRIFT, END = START + 5 * DAY, START + 7 * DAY
ODD = 'a "b"\\ # é\nc'
MODEL = {"windows": ["6h", "2d"], "min_group_size": 30, "outcomes": {"matures_after": "12h"}}


def fill(store, per_hour=60):
    """From DRIFT on, the first group is favored a fifth as often."""
    rng, rows = np.random.default_rng(0), []
    for hour in range(START, END, HOUR):
        for group, rate in ((ODD, 0.6 if hour < DRIFT else 0.12), ("b", 0.6)):
            draws = rng.random((per_hour, 4)).tolist()
            rows += [(at(hour + int(t * HOUR)), group, int(p < rate), int(y < 0.5), int(f * 3)) for t, p, y, f in draws]
    columns = {"id": "int", "ts": "time", "g": "text", "pred": "int", "label": "int", "f": "int"}
    store.create("predictions", columns, [(id_, *row) for id_, row in enumerate(rows)])


def replayed(store, replay, model=MODEL):
    """{(name, labels): {time: value}}, through a parser that refuses whatever is not valid OpenMetrics."""
    output = io.BytesIO()
    write_openmetrics(evaluations(*store.open(model), replay, lambda _: None), {}, output)
    series = {}
    for family in text_string_to_metric_families(output.getvalue().decode()):
        for sample in family.samples:
            series.setdefault((sample.name, frozenset(sample.labels.items())), {})[sample.timestamp.sec] = sample.value
    return series


def one(series, name, **labels):
    (points,) = [points for (n, has), points in series.items() if n == f"fairness_{name}" and has >= labels.items()]
    return points


@pytest.fixture
def config(sqlite, tmp_path):
    fill(sqlite)
    path = tmp_path / "fairness.yaml"
    path.write_text(json.dumps(sqlite.document(MODEL)))
    return path


def test_prometheus_loads_it_and_shows_when_the_drift_began(config, tmp_path):
    period = "--since", format_instant(START + DAY), "--until", format_instant(END)
    done = run_command("backfill", "-c", config, *period, "--instance", "exporter:19780")
    assert done.returncode == 0, done.stderr
    (tmp_path / "history.txt").write_text(done.stdout)
    load = "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=486h", "history.txt", "data"
    subprocess.run([find_program("promtool"), *load], cwd=tmp_path, check=True, capture_output=True)
    with Prometheus(data=tmp_path / "data") as prometheus:
        (breach,) = prometheus.query_range('fairness_breach{metric="disparate_impact"} == 1', START, END, HOUR)
        (fine,) = prometheus.query('fairness_breach{metric="disparate_impact",group!="b"}', at=DRIFT)
    labels = breach["metric"]
    assert (labels["job"], labels["instance"], labels["group"]) == ("fairness-exporter", "exporter:19780", ODD)
    began = breach["values"][0][0]
    assert DRIFT < began <= DRIFT + 3 * HOUR
    assert [time for time, _ in breach["values"]] == list(range(began, END + 1, HOUR))
    assert fine["value"][1] == "0"
    assert f"breach from {format_instant(began)}" in done.stderr


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
def test_each_step_has_what_the_daemon_served_then_and_nothing_from_later(store):
    fill(store, per_hour=10)
    baseline = {"since": format_instant(START), "until": format_instant(START + DAY)}
    model = MODEL | {"features": ["f"], "baseline": baseline}
    series = replayed(store, BackfillRange(START + DAY, END, 6 * HOUR), model)
    for now in (END - 6 * HOUR, START + 4 * DAY):
        store.execute(f"DELETE FROM predictions WHERE ts >= {store.literal(at(now))}")
        live = {(s.name, frozenset(s.labels.items())): s.value for s in store.watch(model, now).refresh().samples}
        then = {key: points[now] for key, points in series.items() if now in points}
        # A daemon that starts at that moment has neither the episodes nor the last bucket, which is still settling.
        remembered = ("fairness_breach", "fairness_widening", "fairness_feedback_signal")
        then = {key: value for key, value in then.items() if key[0] not in remembered}
        assert {"fairness_equal_opportunity_gap", "fairness_proxy_strength"} <= {name for name, _ in then}
        assert then == {key: live.get(key) for key in then}


def test_outcomes_count_only_once_they_had_matured(sqlite):
    fill(sqlite, per_hour=10)
    outcomes = one(replayed(sqlite, BackfillRange(START, START + DAY)), "outcomes", group="b", window="2d")
    assert [outcomes[START + hours * HOUR] for hours in (12, 13, 24)] == [0, 10, 120]


def test_steps_within_a_bucket_repeat_its_start(sqlite):
    fill(sqlite, per_hour=10)
    series = replayed(sqlite, BackfillRange(START + 4 * HOUR + 1, START + 5 * HOUR + 1200, 1200))
    assert list(one(series, "predictions", group="b", window="2d").values()) == [40, 40, 50, 50]


def test_a_time_before_any_prediction_has_no_rates(sqlite):
    fill(sqlite, per_hour=1)
    series = replayed(sqlite, BackfillRange(START - 9 * DAY, START - DAY, DAY))
    assert len(one(series, "withheld", reason="no_predictions", window="2d")) == 9
    assert "fairness_breach" not in {name for name, _ in series}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--since", "last week"], "--since: "),
        (["--since", "2999-01-01"], "--since: must be before"),
        (["--since", "2026-01-01", "--step", "0s"], "--step: must be"),
        (["--since", "2020-01-01", "--step", "1s"], "past the limit"),
        (["--since", "2026-01-01T01:00", "--until", "2026-01-01T02:00", "--step", "1d"], "no step of 1d"),
        (["--since", "2026-01-01", "--model", "n"], 'no model "n"'),
    ],
)
def test_a_bad_option_is_one_message_and_no_output(config, arguments, message):
    done = run_command("backfill", "-c", config, *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
