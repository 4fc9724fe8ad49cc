"""Every config and command line in the manual is one that the program accepts."""

import json
import re

import pytest
import typer.main

from exporter.cli import app
from exporter.config.load import load_config
from exporter.wiring import wire_all
from tests.docs.pages import PAGES, blocks, command_lines, split
from tests.stores import MODEL

CONFIGS = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    for number, code in enumerate(blocks(page.read_text(), "yaml", "yml"), 1)
    if re.search("^models:", code, re.MULTILINE)
]
COMMANDS = sorted({line for page in PAGES for line in command_lines(page.read_text())})


def parse(line):
    """Runs nothing."""
    program = typer.main.get_command(app)
    name, *arguments = split(line)[0]
    try:
        if name.startswith("-"):
            program.make_context("fairness-exporter", [name, *arguments])
        else:
            program.commands[name].make_context(name, arguments)
    except typer.Exit:  # --help and --version
        pass


def test_the_pages_hold_configs_and_commands():
    assert len(CONFIGS) >= 3
    assert len(COMMANDS) >= 10


@pytest.mark.parametrize("code", CONFIGS)
def test_a_config_loads_and_wires(code, tmp_path, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)\}", code):
        monkeypatch.setenv(variable, "a-value-from-the-environment")
    sources = "" if re.search("^sources:", code, re.MULTILINE) else "sources: {db: {url: 'sqlite:///log.db'}}\n"
    # "# ..." stands for a model's other keys.
    (tmp_path / "fairness.yaml").write_text(sources + code.replace("# ...\n", f"<<: {json.dumps(MODEL)}\n"))
    assert wire_all(load_config(tmp_path / "fairness.yaml"))


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_line_parses(line):
    parse(line)


@pytest.mark.parametrize("arguments", ["audit --format pdf", "check --nonsense", "init duckdb://"])
def test_a_wrong_command_line_would_be_noticed(arguments):
    with pytest.raises(Exception, match=r"pdf|nonsense|table"):
        parse(f"fairness-exporter {arguments}")
