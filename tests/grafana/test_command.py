"""The `dashboards` command writes the Grafana and Prometheus files."""

import pytest

from tests.grafana.generated import RULES_FILE, read_yaml, rules_of
from tests.servers import run_command


def test_it_writes_the_committed_files_and_lists_them(tmp_path):
    result = run_command("dashboards", tmp_path / "new/folder")
    assert sorted(result.stdout.split()) == sorted(str(path) for path in tmp_path.rglob("*.*"))
    assert (tmp_path / "new/folder/prometheus/rules.yml").read_bytes() == RULES_FILE.read_bytes()


def test_the_urls_reach_the_data_source_and_the_alerts(tmp_path):
    run_command("dashboards", tmp_path, "--prometheus-url=http://metrics/$x", "--runbook-url=https://wiki/page")
    (source,) = read_yaml(tmp_path / "provisioning/datasources/fairness.yaml")["datasources"]
    assert source["url"] == "http://metrics/$$x"
    for name in ("prometheus/rules.yml", "provisioning/alerting/fairness.yaml"):
        first = rules_of(read_yaml(tmp_path / name))[0]
        assert first["annotations"]["runbook_url"] == "https://wiki/page#fairnessbreach"


def test_an_existing_data_source_is_used_and_not_provisioned(tmp_path):
    run_command("dashboards", tmp_path, "--datasource=mine")
    rules = rules_of(read_yaml(tmp_path / "provisioning/alerting/fairness.yaml"))
    assert {rule["data"][0]["datasourceUid"] for rule in rules} == {"mine"}
    assert not (tmp_path / "provisioning/datasources").exists()


def test_an_empty_uid_leaves_no_alert_without_its_data_source(tmp_path):
    run_command("dashboards", tmp_path, "--datasource=")
    assert (tmp_path / "provisioning/datasources/fairness.yaml").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["taken"], "cannot write taken"),
        (["out", "--prometheus-url=metrics:9090"], "--prometheus-url: write a URL"),
        (["out", "--prometheus-url=http://metrics", "--datasource=mine"], "leave out --prometheus-url"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(arguments, message, tmp_path):
    (tmp_path / "taken").touch()
    result = run_command("dashboards", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
