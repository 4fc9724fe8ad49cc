"""The committed dashboards are current, valid for Grafana, and honest about absent data."""

import itertools
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from exporter.core.durations import parse_duration
from exporter.grafana.files import committed_files
from exporter.metrics.catalogue import CATALOGUE
from exporter.prometheus.gauges import evaluation_samples
from tests.grafana.generated import DASHBOARDS, ROOT, panels_of
from tests.grafana.queries import plainly
from tests.report.logs import create_unfair
from tests.servers import find_program

each_dashboard = pytest.mark.parametrize("dashboard", DASHBOARDS.values(), ids=DASHBOARDS)


def test_the_committed_files_are_current():
    expected = committed_files()
    stale = [name for name, text in expected.items() if (ROOT / name).read_text(encoding="utf-8") != text]
    assert not stale, "run `make grafana`"
    found = [*ROOT.glob("grafana/dashboards/*"), *ROOT.glob("grafana/provisioning/*/*")]
    assert {path.relative_to(ROOT).as_posix() for path in found} <= set(expected)


def type_errors(folder, texts):
    compiler = find_program("tsc").resolve()
    if not (compiler.parents[2] / "@grafana/schema").is_dir():
        pytest.skip("@grafana/schema is not installed beside tsc; see package.json")
    (folder / "node_modules").symlink_to(compiler.parents[2])
    shutil.copy(Path(__file__).with_name("schema.ts"), folder)
    for name, text in texts.items():
        source = f'import type {{ Dashboard }} from "./schema";\nconst dashboard: Dashboard = {text};\n'
        (folder / f"{name}.ts").write_text(source, encoding="utf-8")
    options = ["--noEmit", "--strict", "--skipLibCheck", "--target", "es2022", "--module", "preserve"]
    files = [f"{name}.ts" for name in texts]
    return subprocess.run([compiler, *options, *files], cwd=folder, capture_output=True, text=True).stdout


def test_dashboards_meet_grafanas_schema_and_mistakes_do_not(tmp_path):
    texts = {name: json.dumps(dashboard, indent=1) for name, dashboard in DASHBOARDS.items()}
    mistakes = {
        "misspelt-key": ('"graphTooltip"', '"graphToolTip"'),
        "misspelt-option": ('"spanNulls"', '"spanNull"'),
        "misspelt-override": ('"custom.fillBelowTo"', '"custom.fillBelow"'),
        "bad-enum": ('"drawStyle": "line"', '"drawStyle": "lines"'),
    }
    broken = {name: texts["fairness-model"].replace(*change) for name, change in mistakes.items()}
    errors = type_errors(tmp_path, texts | broken)
    assert set(re.findall(r"^([\w-]+)\.ts\(", errors, re.MULTILINE)) == set(mistakes), errors[:5000]


def test_every_metric_of_the_catalogue_has_a_chart():
    named = set(re.findall(r"fairness_(\w+)\{", json.dumps(DASHBOARDS)))
    assert set(CATALOGUE) <= named


@each_dashboard
def test_each_panel_says_what_it_shows_and_has_a_unit(dashboard):
    for panel in panels_of(dashboard):
        assert panel["description"].count(". ") >= 1, f"{panel['title']}: what it shows, and what is bad"
        assert panel["fieldConfig"]["defaults"]["unit"] in {"none", "short", "percentunit", "s", "bytes"}


@each_dashboard
def test_absent_data_is_worded_and_never_green_or_zero(dashboard):
    for panel in panels_of(dashboard):
        defaults = panel["fieldConfig"]["defaults"]
        assert re.match(r"[A-Z][a-z]+", defaults["noValue"])
        assert "green" not in defaults["thresholds"]["steps"][0]["color"]
        assert not defaults.get("custom", {}).get("spanNulls")
        assert not any("vector(" in target["expr"] for target in panel["targets"])


@each_dashboard
def test_each_query_follows_the_datasource_job_and_instance_variables(dashboard):
    for panel in panels_of(dashboard):
        assert panel["datasource"]["uid"] == "${datasource}"
        for target in panel["targets"]:
            assert not re.search(r"fairness_\w+\b(?!\{)", target["expr"])
            for matchers in re.findall(r"\{(.*?)\}", plainly(target["expr"])):
                assert matchers.startswith('job="$job", instance=~"$instance"')


def test_the_variables_need_only_gauges_that_a_backfill_writes(sqlite):
    create_unfair(sqlite)
    watch = sqlite.watch()
    watch.refresh()
    queries = [variable["query"] for dashboard in DASHBOARDS.values() for variable in dashboard["templating"]["list"]]
    assert (
        set()
        < set(re.findall(r"fairness_(\w+)", " ".join(queries)))
        <= set(evaluation_samples(watch.monitor.evaluation))
    )


def test_a_rate_spans_two_scrapes_at_the_slowest_interval_allowed():
    spans = re.findall(r"rate\(.*?\[(.*?)\]", json.dumps(DASHBOARDS))
    assert min(map(parse_duration, spans)) > 2 * parse_duration("2m")


@each_dashboard
def test_panels_fit_the_grid_without_overlapping(dashboard):
    ids = [panel["id"] for panel in panels_of(dashboard)]
    assert len(set(ids)) == len(ids)
    for panels in [dashboard["panels"], *(row.get("panels", []) for row in dashboard["panels"])]:
        cells = [
            cell
            for at in (panel["gridPos"] for panel in panels)
            for cell in itertools.product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
        ]
        assert len(set(cells)) == len(cells)
        assert all(x < 24 for x, _ in cells)


@each_dashboard
def test_links_reach_the_other_dashboards(dashboard):
    (link,) = dashboard["links"]
    assert all(link["tags"] == other["tags"] for other in DASHBOARDS.values())
    assert set(re.findall(r"/d/([\w-]+)", json.dumps(dashboard))) <= {d["uid"] for d in DASHBOARDS.values()}
