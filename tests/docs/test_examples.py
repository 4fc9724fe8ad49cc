"""Each example is followed as the page gives it, and its numbers are counted again from the rows."""

import csv
import json
import re
from collections import defaultdict

import pytest
from ruamel.yaml import YAML
from sqlalchemy import make_url

from tests.docs import jobs
from tests.docs.pages import blocks, command_lines, sections, split
from tests.servers import Exporter, Prometheus, wait_until


def leaves(node, place=()):
    if not isinstance(node, dict) or not node:
        return {place: node}
    return {path: leaf for key, item in node.items() for path, leaf in leaves(item, (*place, key)).items()}


def follow(cli, title, folder, url=None):
    """Returns what the audit printed or wrote, the same audit's groups, and the query's answer from Prometheus."""
    text = sections("examples.md", 2)[title]
    if url:
        (folder / "db-password").write_text(url.password)
        text = re.sub(r"://monitor@db/\w+", f"://{url.username}@{url.host}:{url.port}/{url.database}", text)
    [config], [query] = blocks(text, "yaml"), blocks(text, "promql")
    (init, saved), (check, _), (audit, _), (run, _) = map(split, command_lines(text))

    drafted = cli(*init).stdout
    (folder / saved).write_text(drafted)
    assert cli(*check).returncode == 0
    before, after = (leaves(YAML(typ="safe").load(version)) for version in (drafted, config))
    changed = {place[-1] for place in before | after if before.get(place) != after.get(place)}
    assert changed == set(re.findall(r"(\w+):.* # ", config))
    assert changed <= set(re.findall(r"(\w+):.* # CONFIRM", drafted))

    (folder / saved).write_text(config)
    checked = cli(*check)
    assert checked.returncode == 0
    assert all("has no index" in line for line in checked.stdout.splitlines() if "warning:" in line)
    audited = cli(*audit)
    assert audited.returncode == 1, audited.stderr  # each job's data has a gap
    groups = json.loads(cli(*audit, "--format", "json").stdout)["groups"]
    (folder / saved).write_text(config + "listen: ${LISTEN}\n")
    with Exporter(*run, cwd=folder) as daemon, Prometheus([daemon.address]) as prometheus:
        answer = wait_until(lambda: prometheus.query(query), 90, what="the query's answer")
    return audited.stdout, groups, answer


def rates(rows, key):
    by_group = defaultdict(list)
    for row in rows:
        by_group[row["group"]].append(row[key])
    return {group: sum(values) / len(values) for group, values in by_group.items()}


def ratios(by_group, reference):
    return {group: rate / reference(by_group.values()) for group, rate in by_group.items()}


def by_group(answer):
    return {sample["metric"]["group"]: float(sample["value"][1]) for sample in answer}


def column(groups, attribute, metric):
    return {group["group"]: group[metric] for group in groups if group["attribute"] == attribute}


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_the_lender(store, cli):
    rows = [row | {"approved": row["decision"] == "approve"} for row in jobs.lender(store)]
    report, groups, answer = follow(cli, "A lender on PostgreSQL", store.folder, make_url(store.url))
    impact = ratios(rates([row for row in rows if row["days"] < 30], "approved"), max)
    assert by_group(answer) == pytest.approx(impact)
    assert column(groups, "sex", "disparate_impact") == pytest.approx(impact)
    assert f"{impact['female']:.3f}" in report
    defaults = rates([row for row in rows if 90 < row["days"] < 120 and row["approved"]], "defaulted")
    assert column(groups, "sex", "precision") == pytest.approx({sex: 1 - rate for sex, rate in defaults.items()})
    assert column(groups, "sex", "accuracy") == {"female": None, "male": None}


@pytest.mark.parametrize("store", ["mariadb"], indirect=True)
def test_the_fraud_team(store, cli):
    rows = jobs.fraud(store)
    report, groups, answer = follow(cli, "A fraud team on MariaDB", store.folder, make_url(store.url))
    blocked = ratios(rates([row for row in rows if row["days"] < 30], "flagged"), min)
    assert by_group(answer) == pytest.approx(blocked)
    assert f"unfavorable_rate_ratio is {blocked['>=65']:.3f} for >=65" in report
    missed = rates([row for row in rows if 30 < row["days"] < 60 and not row["flagged"]], "charged_back")
    assert column(groups, "customer_age", "false_omission_rate") == pytest.approx(missed)


def test_the_hiring_vendor(tmp_path, cli):
    rows = [row for row in jobs.hiring(tmp_path) if row["segment"] == "customer-07" and row["days"] < 365]
    report, _, answer = follow(cli, "A hiring vendor with files", tmp_path)
    impact = ratios(rates(rows, "chosen"), max)
    assert [sample["metric"]["segment"] for sample in answer] == ["customer-07"]
    assert by_group(answer) == pytest.approx({"female": impact["female"]})
    written = column(csv.DictReader(report.splitlines()), "Gender", "disparate_impact")
    assert {group: float(value) for group, value in written.items()} == pytest.approx(impact)
