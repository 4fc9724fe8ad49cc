import json
from pathlib import Path

import pytest

from tests.deploy.validators import DEPLOY, accepted
from tests.grafana.generated import read_yaml
from tests.servers import Exporter, free_port


@pytest.fixture(scope="module")
def services():
    resolved = accepted("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json")
    return json.loads(resolved)["services"]


def test_ports_are_published_on_loopback_only(services):
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", [])} == {"127.0.0.1"}


def test_every_mounted_folder_exists(services):
    sources = [Path(volume["source"]) for s in services.values() for volume in s.get("volumes", [])]
    assert [source.is_dir() for source in sources] == [True] * 3


def test_grafana_finds_its_dashboards_and_prometheus(services):
    (provider,) = read_yaml("grafana/provisioning/dashboards/fairness.yaml")["providers"]
    (source,) = read_yaml("grafana/provisioning/datasources/fairness.yaml")["datasources"]
    mounts = {volume["target"]: Path(volume["source"]) for volume in services["grafana"]["volumes"]}
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert str(home.parent) == provider["options"]["path"]
    assert (mounts[str(home.parent)] / home.name).is_file()
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"


def test_prometheus_accepts_its_config_and_scrapes_the_demo(services):
    assert "1 rule files found" in accepted("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    (job,) = read_yaml("deploy/prometheus/prometheus.yml")["scrape_configs"]
    port = services["demo"]["ports"][0]["target"]
    assert job["static_configs"] == [{"targets": [f"demo:{port}"]}]
    assert f"--listen=0.0.0.0:{port}" in services["demo"]["command"]


def test_the_demos_command_keeps_its_state_in_postgresql(services, postgres):
    command, listen, state = services["demo"]["command"]
    login = services["postgres"]["environment"]
    assert state == "--state=postgresql://{POSTGRES_USER}:{POSTGRES_PASSWORD}@postgres/{POSTGRES_USER}".format(**login)
    url, port = postgres.create_database(), free_port()
    arguments = [command, f"{listen.partition('=')[0]}=127.0.0.1:{port}", f"--state={url}"]
    with Exporter(*arguments, port=port) as demo:
        demo.scrape_until(lambda scrape: scrape.value("fairness_state_up") and scrape.value("fairness_up"))
    assert postgres.execute("SELECT 1 FROM pg_stat_user_tables", url.rpartition("/")[2])
