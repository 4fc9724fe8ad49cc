import pytest

from tests.cli.conftest import cli
from tests.cli.logs import save

__all__ = ["cli"]


@pytest.fixture
def check(cli):
    def run(store, changes=None, status=0):
        save(store, changes)
        result = cli("check")
        assert result.returncode == status, result
        return result.stdout + result.stderr

    return run
