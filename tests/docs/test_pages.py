"""Every config and command line in the manual is run, and so is the code on the page about Python."""

import inspect
import json
import re
import sys
import time

import pytest

from exporter import api
from exporter.config.load import load_config
from exporter.config.resolve import resolve_models
from tests.docs.pages import PAGES, ROOT, blocks, command_lines, name_of, split
from tests.servers import run_command
from tests.stores import DAY, MODEL, at, merged

CONFIGS = [
    pytest.param(code, id=f"{name_of(page)}-{number}")
    for page in PAGES
    for number, code in enumerate(blocks(page.read_text(), "yaml", "yml"), 1)
    if re.search("^models:", code, re.MULTILINE)
]
COMMANDS = sorted({line for page in PAGES for line in command_lines(page.read_text())})
EXAMPLES = command_lines((ROOT / "docs" / "examples.md").read_text())
PYTHON_PAGE = (ROOT / "docs" / "python.md").read_text()


def test_the_pages_hold_configs_and_commands():
    assert len(CONFIGS) >= 3
    assert len(COMMANDS) >= 10


@pytest.mark.parametrize("code", CONFIGS)
def test_a_config_loads_and_resolves(code, tmp_path, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)\}", code):
        monkeypatch.setenv(variable, "a-value-from-the-environment")
    sources = "" if re.search("^sources:", code, re.MULTILINE) else "sources: {db: {url: 'sqlite:///log.db'}}\n"
    # "# ..." stands for a model's other keys.
    (tmp_path / "fairness.yaml").write_text(sources + code.replace("# ...\n", f"<<: {json.dumps(MODEL)}\n"))
    assert resolve_models(load_config(tmp_path / "fairness.yaml"))


@pytest.fixture
def folder(sqlite):
    """A log, and a config with the names that the pages use. Long buckets keep a backfill short."""
    rows = [(i, at(time.time() - DAY), "ab"[i % 2], i // 2 % 2, i // 4 % 2, "customer-07") for i in range(400)]
    columns = {"id": "int", "ts": "time", "g": "text", "pred": "int", "label": "int", "customer": "text"}
    sqlite.create("predictions", columns, rows)
    retrain = {"trigger": "manual", "command": [sys.executable, "-c", ""]}
    model = merged(MODEL, {"split_by": "customer", "bucket": "30d", "windows": ["90d"], "retrain": retrain})
    document = sqlite.document() | {"models": {"loans": model, "MODEL": model}}
    (sqlite.folder / "fairness.yaml").write_text(json.dumps(document))
    return sqlite.folder


@pytest.mark.parametrize("line", [line for line in COMMANDS if line not in EXAMPLES or " init " not in line])
def test_a_command_line_runs(line, folder, sqlite):
    """The examples' `init` lines are run on their own engines, as is the daemon."""
    arguments = [sqlite.url if word.startswith("postgresql://") else word for word in split(line)[0]]
    done = run_command(*arguments, *["--once"] * (arguments == ["run"]), cwd=folder)
    # The log has no rows in a period that a page spells out.
    assert done.returncode == (3 if "audit" in arguments and "--until" in arguments else 0), done.stderr


@pytest.mark.parametrize("code", blocks(PYTHON_PAGE, "python"), ids=["audit", "check"])
def test_a_python_example_runs(code, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    exec(code, {})
    assert re.search("disparate_impact|^loans fact", capsys.readouterr().out, re.MULTILINE)


def test_every_function_of_the_api_is_listed_with_its_parameters():
    rows = re.findall(r"^\| `(\w+)\((.*?)\)`", PYTHON_PAGE, re.MULTILINE)
    assert {name: re.findall(r"\w+", parameters) for name, parameters in rows} == {
        name: [parameter for parameter in inspect.signature(function).parameters if parameter != "progress"]
        for name, function in inspect.getmembers(api, inspect.isfunction)
        if function.__module__ == api.__name__ and not name.startswith("_")
    }
