"""Python callers get what the commands print."""

import json
import subprocess
import sys
import time

import pytest

from exporter import api
from exporter.core.errors import ExporterError
from tests.servers import run_command
from tests.servers.command import Scrape
from tests.stores import DAY


@pytest.fixture
def config(sqlite):
    """Group b is approved half as often as group a."""
    yesterday = int(time.time() - DAY)
    rows = [
        (i, yesterday, group, int(i < approved)) for group, approved in (("a", 400), ("b", 200)) for i in range(500)
    ]
    sqlite.create("predictions", {"id": "int", "ts": "int", "g": "text", "pred": "int"}, rows)
    path = sqlite.folder / "fairness.yaml"
    path.write_text(json.dumps(sqlite.document({"outcomes": None, "retrain": {"command": [sys.executable, "-c", ""]}})))
    return str(path)


def test_an_audit_holds_what_the_command_prints(config):
    found, printed = api.audit(config), json.loads(run_command("audit", "-c", config, "--format", "json").stdout)
    assert (found.failed, found.has_unjudged_rule, found.errors) == (True, False, ())
    for section in ("groups", "findings", "breaches"):
        assert api.audit_records(found)[section] == printed[section] != []


def test_one_refresh_returns_the_exposition(config):
    exposition, worked = api.run_once(config)
    assert (worked, Scrape(exposition.decode()).value("fairness_rule_value", group="b")) == (True, 0.5)


def test_a_job_is_returned_and_listed(config):
    job = api.retrain("m", config)
    assert (job.status, api.jobs(config)) == ("handed_off", [job])


def test_a_mistake_raises_our_own_error(config):
    with pytest.raises(ExporterError, match='no model "n"'):
        api.check(config, model="n")


def test_importing_it_loads_no_heavy_library():
    code = "import sys, exporter.api; print(*{'numpy', 'pydantic', 'sqlalchemy', 'typer'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""
