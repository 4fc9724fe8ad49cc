"""A segment's report is what its rows alone would give, and no output names a segment that few rows share."""

import io
import json

import numpy as np
import pytest
from rich.console import Console

from exporter.analysis.audit import Period, audit
from exporter.core.durations import format_instant
from exporter.daemon.http.status_page import StatusPage
from exporter.report.audit_html import html_report
from exporter.report.audit_records import json_records, write_csv
from exporter.report.audit_terminal import print_tables
from exporter.state.database import StateDatabase
from tests.servers import run_command
from tests.stores import DAY, NOW, merged

COLUMNS = {"id": "int", "ts": "int", "tenant": "text", "g": "text", "x": "float", "pred": "int", "label": "int"}
MODEL = {
    "min_group_size": 30,
    "split_by": "tenant",
    "predictions": {"score": "x"},
    "features": ["x"],
    "baseline": {"since": format_instant(NOW - 20 * DAY), "until": format_instant(NOW - 10 * DAY)},
}
# Each tenant's spellings, the scale of its feature, and the age of its first row in days.
TENANTS = {"acme": (["Acme", "acme "], 1, 20), "globex": (["globex"], 1e6, 20), "(missing)": ([None, ""], 1e3, 5)}


def rows_of(tenant):
    """The feature all but gives the group away, and group b is approved half as often."""
    spellings, scale, age = TENANTS[tenant]
    rng = np.random.default_rng(len(tenant))
    return [
        (i, int(NOW - rng.uniform(0.1, age) * DAY), spellings[i % len(spellings)], "ab"[b], x, pred, i // 2 % 2)
        for i in range(900)
        for b in [int(rng.random() < 0.5)]
        for x, pred in [(round(scale * (1 + b + rng.random()), 3), int(rng.random() < 0.6 / (1 + b)))]
    ]


def every_format(store, table, segment):
    done = [audit(*store.open(merged(MODEL, {"predictions": {"table": table}})), Period(), NOW, segment)]
    csv_file, console = io.StringIO(), Console(file=io.StringIO())
    write_csv(done, csv_file)
    print_tables(done, console)
    # The order in which an engine adds numbers shows in their last digits.
    rounded = json.loads(json.dumps(json_records(done)), parse_float=lambda text: float(f"{float(text):.8g}"))
    return (
        rounded,
        console.file.getvalue(),
        html_report(done, [], NOW),
        csv_file.getvalue() if store.engine == "sqlite" else "",
    )


def test_a_segments_report_equals_that_of_a_table_with_its_rows_alone(store):
    too_many_groups = [(0, int(NOW - DAY), "initech", f"group {i}", 0.0, 1, 1) for i in range(150)]
    store.create("predictions", COLUMNS, [row for tenant in TENANTS for row in rows_of(tenant)] + too_many_groups)
    for number, tenant in enumerate(TENANTS):
        store.create(f"alone{number}", COLUMNS, rows_of(tenant))
        assert every_format(store, "predictions", tenant) == every_format(store, f"alone{number}", None)


def test_features_are_cut_within_each_segment_in_the_whole_report_and_the_gauges_too(store):
    store.create("predictions", COLUMNS, [row for tenant in TENANTS for row in rows_of(tenant)])
    whole, scrape = store.audit(MODEL)["columns"], store.watch(MODEL).refresh()
    for tenant in TENANTS:
        own = store.audit(MODEL, segment=tenant)["columns"]
        assert [record for record in whole if record["segment"] == tenant] == own
        [strength] = [record["proxy_strength"] for record in own if "proxy_strength" in record]
        assert scrape.value("fairness_proxy_strength", segment=tenant, window="30d") == pytest.approx(strength)
        assert strength > 0.9


def test_a_model_that_the_segment_does_not_use_leaves_no_trace(sqlite):
    sqlite.create("predictions", COLUMNS, rows_of("acme") + rows_of("globex"))
    document = sqlite.document(MODEL)
    document["models"]["other"] = merged(document["models"]["m"], {"predictions": {"where": "tenant = 'globex'"}})
    (sqlite.folder / "fairness.yaml").write_text(json.dumps(document))
    options = "audit", "--since", "2026-01-01", "--format", "html", "--segment"
    known, unknown = (run_command(*options, segment, cwd=sqlite.folder) for segment in ("ACME", "globe"))
    assert (known.returncode, unknown.returncode) == (1, 2)
    assert "acme" in known.stdout
    assert "incomplete" not in known.stdout
    assert "globex" not in known.stdout + known.stderr + unknown.stdout + unknown.stderr


@pytest.mark.parametrize(
    "changes",
    [MODEL, {"predictions": {"version": "tenant"}}, {"predictions": {"prediction": "tenant"}}],
    ids=["segment", "version", "class"],
)
def test_a_value_that_few_rows_share_is_never_served_by_name(sqlite, changes):
    strays = [(0, int(NOW - 15 * DAY), f"person{i}@example.com", "a", 1.0, 1, 1) for i in range(40)]
    sqlite.create("predictions", COLUMNS, rows_of("acme") + strays)
    if "prediction" in changes["predictions"]:
        changes = changes | {"task": "multiclass", "outcomes": None}
    watch = sqlite.watch(changes | {"min_group_size": 30})
    scrape = watch.refresh()
    _, page = StatusPage(watch.publisher, StateDatabase("sqlite:///state.db", sqlite.folder), lambda: NOW).page({})
    assert "acme" in scrape.text
    assert "example.com" not in scrape.text + page.decode()
    if changes.get("split_by"):
        assert scrape.value("fairness_predictions", segment="(rare)", window="30d", group="a") == 40
        assert not scrape.select("fairness_breach", segment="(rare)")
