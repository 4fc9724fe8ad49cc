"""`audit` as users run it."""

import csv
import io
import json
import os
import re
import subprocess
import sys
import time

import pytest
from rich.cells import cell_len
from rich.console import Console

from exporter.analysis import audit as auditing
from exporter.analysis.audit import Period
from exporter.core.errors import ConfigError
from exporter.report.audit_terminal import print_tables
from tests.servers import run_command
from tests.stores import DAY, NOW, at

COLUMNS = {"id": "int", "ts": "time", "g": "text", "pred": "int", "label": "int"}
HOSTILE = ("=cmd|' /c calc'!a1", "[bold]x\x1b[2j", "@sum(1)")


def rows(group, number, favored, when):
    return [(i, at(when), group, int(i < favored), None) for i in range(number)]


def audit(store, *arguments):
    path = store.folder / "fairness.yaml"
    path.write_text(json.dumps(store.document({"outcomes": None})))
    return run_command("audit", "-c", path, *arguments)


@pytest.mark.parametrize(("size", "status"), [(10, 0), (1000, 1)])
def test_only_a_significant_finding_is_exit_status_one(sqlite, size, status):
    yesterday = time.time() - DAY
    sqlite.create(
        "predictions", COLUMNS, rows("a", size, size * 0.8, yesterday) + rows("b", size, size * 0.5, yesterday)
    )
    done = audit(sqlite, "--format", "json")
    finding = {"model": "m", "metric": "disparate_impact", "attribute": "g", "group": "b", "value": 0.625, "limit": 0.8}
    assert (done.returncode, json.loads(done.stdout)["findings"]) == (status, [finding | {"significant": bool(status)}])


def test_group_names_stay_text_in_a_terminal_and_a_spreadsheet(sqlite):
    sqlite.create("predictions", COLUMNS, [row for name in HOSTILE for row in rows(name, 4, 2, time.time() - DAY)])
    table = audit(sqlite).stdout
    assert "\x1b" not in table
    assert "[bold]x\\x1b[2j" in table
    found = {
        row["group"]: row["selection_rate"]
        for row in csv.DictReader(audit(sqlite, "--format", "csv").stdout.splitlines())
    }
    assert found == {f"'{HOSTILE[0]}": "0.5", HOSTILE[1]: "0.5", f"'{HOSTILE[2]}": "0.5"}


def test_no_cell_is_a_formula_where_a_spreadsheet_splits_on_semicolons(sqlite):
    names = ("a;=1+1;", "b\n@sum(1)", "\uff1d1+1")
    sqlite.create("predictions", COLUMNS, [row for name in names for row in rows(name, 4, 2, time.time() - DAY)])
    lines = audit(sqlite, "--format", "csv").stdout.splitlines(keepends=True)
    assert [row["group"] for row in csv.DictReader(lines)] == ["a;'=1+1;", "b\n'@sum(1)", "'\uff1d1+1"]
    assert not [cell for row in csv.reader(lines, delimiter=";") for cell in row if cell.startswith(("=", "@"))]


def test_each_finding_is_beside_its_group_and_the_significant_ones_end_the_table(sqlite):
    sizes = {"a well-off group with a long name": (1000, 800), "b": (1000, 400), "c, with a long name as well": (10, 6)}
    sqlite.create("predictions", COLUMNS, [r for g, size in sizes.items() for r in rows(g, *size, time.time() - DAY)])
    found = [row["findings"] for row in csv.DictReader(audit(sqlite, "--format", "csv").stdout.splitlines())]
    assert found == ["", "disparate_impact: significant", "disparate_impact: not significant"]
    table = audit(sqlite).stdout
    *_, finding, breach = table.strip().splitlines()
    assert finding.endswith("for b (g), past the limit 0.8: significant")
    assert breach.startswith("Breach: disparate_impact for b (g) was 0.500")
    assert "unfavorable_rate_ratio" in table


@pytest.mark.parametrize("output", ["table", "json"])
def test_a_closed_pipe_is_no_finding(sqlite, output):
    sqlite.create("predictions", COLUMNS, [row for g in range(20) for row in rows(str(g), 4, 2, time.time() - DAY)])
    assert audit(sqlite).returncode == 0
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        command = [sys.executable, "-m", "exporter", "audit", "--format", output]
        assert subprocess.run(command, cwd=sqlite.folder, stdout=pipe).returncode == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--since", "01/02/2026"], '--since: "01/02/2026" is not an ISO 8601 time'),
        (["--since", "2026-03-01+02:00"], "is not an ISO 8601 time"),
        (["--since", "1701011200000"], "is not an ISO 8601 time"),
        (["--since", "2026-02-01", "--until", "2026-01-01"], "--since: must be before 2026-01-01"),
        (["--window", "7d", "--since", "2026-01-01"], "not both"),
        (["--window", "7"], '--window: "7" is not a duration'),
        (["--model", "mm"], 'no model "mm" in the config; did you mean "m"?'),
        (["--segment", "x"], "applies only to a model with split_by"),
    ],
)
def test_a_wrong_option_gets_one_message(sqlite, arguments, message):
    sqlite.create("predictions", COLUMNS)
    done = audit(sqlite, *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_a_range_uses_its_matured_part_for_outcomes(sqlite):
    sqlite.create("predictions", COLUMNS, [(age, at(NOW - age * DAY), "a", 1, int(age > 5)) for age in range(1, 12)])
    [group] = sqlite.audit({"outcomes": {"matures_after": "5d"}}, Period(since=int(NOW - 10 * DAY)), NOW - 1)["groups"]
    assert (group["predictions"], group["outcomes"], group["accuracy"]) == (10, 5, 1)


def test_local_law_144_ratios_are_against_the_highest_known_category(sqlite):
    people = rows("a", 100, 60, NOW - DAY) + rows("b", 80, 24, NOW - DAY) + rows("c", 2, 1, NOW - DAY)
    sqlite.create("predictions", COLUMNS, people + rows(None, 18, 18, NOW - DAY))
    groups = sqlite.groups({"predictions": {"score": "id"}, "min_group_size": 30})
    assert {name: group["impact_ratio"] for name, group in groups.items()} == pytest.approx(
        {"a": 1, "b": 0.5, "c": 0.5 / 0.6, "(missing)": None}
    )
    assert [name for name, group in groups.items() if group["under_2_percent"]] == ["c"]
    assert groups["a"]["unknown"] == 18
    # The median of all 200 scores is 39.5.
    assert (groups["a"]["scoring_rate"], groups["b"]["scoring_rate"]) == (0.6, 0.5)
    assert groups["b"]["scoring_impact_ratio"] == pytest.approx(0.5 / 0.6)


def test_one_segment_can_be_chosen_and_an_unknown_one_is_refused(sqlite):
    sqlite.create("predictions", COLUMNS, rows("a", 3, 2, NOW - DAY))
    [group] = sqlite.audit({"split_by": "id"}, segment="2.0")["groups"]
    assert (group["segment"], group["selection_rate"]) == ("2", 0)
    with pytest.raises(ConfigError, match='no rows of "7"'):
        sqlite.audit({"split_by": "id"}, segment="7")


def test_csv_says_how_many_rows_were_left_out(sqlite):
    yesterday = time.time() - DAY
    sqlite.create("predictions", COLUMNS, [*rows("a", 20, 9, yesterday), (20, at(yesterday), "a", 7, None)])
    [row] = csv.DictReader(audit(sqlite, "--format", "csv").stdout.splitlines())
    assert (row["predictions"], row["unusable_rows_of_model"]) == ("20", "unlisted_prediction: 1")


@pytest.mark.parametrize("store", ["sqlite", "duckdb"], indirect=True)
def test_a_missing_database_file_is_named_and_not_created(store):
    done = audit(store)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "sources.db: no database file" in done.stderr
    assert [path.name for path in store.folder.iterdir()] == ["fairness.yaml"]


def test_sqlites_own_uri_form_names_the_same_file(sqlite):
    sqlite.create("predictions", COLUMNS, rows("a", 3, 2, NOW - DAY))
    sqlite.url = "sqlite:///file:log.sqlite?mode=ro&uri=true"
    assert sqlite.groups()["a"]["predictions"] == 3


def test_the_terminal_tables_keep_each_figure_under_its_group(sqlite):
    names = ["a", "日本語の名前", "[bold]a name that is longer than the terminal is wide, and then some", "b", "c" * 20]
    rows = [(i, at(NOW - DAY), name, 1, 1) for size, name in enumerate(names, 1) for i in range(size)]
    sqlite.create("predictions", {"id": "int", "ts": "time", "g": "text", "pred": "int", "label": "int"}, rows)
    console = Console(file=io.StringIO(), width=60)
    print_tables([auditing.audit(*sqlite.open(), Period(), NOW)], console)
    lines, sizes = console.file.getvalue().splitlines(), {}
    for head, rule, counts in zip(lines, lines[1:], lines[2:], strict=False):
        if rule.startswith("─"):
            groups = re.split(" {3,}", head.strip())
            assert cell_len(head) == len(counts)
            assert len(groups) == 1 or len(counts) <= 60
            sizes |= zip(groups, map(int, counts.split()[1:]), strict=True)
    assert sizes == {name: size for size, name in enumerate(names, 1)}
