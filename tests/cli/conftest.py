import logging
import sys
from subprocess import CompletedProcess

import pytest

from exporter.cli import main


@pytest.fixture
def cli(monkeypatch, capfd, tmp_path):
    """Runs the program's entry point in this process and in `tmp_path`, which saves a second of imports a call."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fairness-exporter", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        result = CompletedProcess(arguments, ended.value.code, *capfd.readouterr())
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run
