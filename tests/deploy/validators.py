"""Runs a deployment file's own validator."""

import subprocess
from pathlib import Path

from tests.servers import find_program

DEPLOY = Path(__file__).parents[2] / "deploy"


def attempt(program, *arguments, **options):
    return subprocess.run([find_program(program), *arguments], capture_output=True, text=True, **options)


def accepted(program, *arguments, **options):
    """The output of a program that must succeed."""
    result = attempt(program, *arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
