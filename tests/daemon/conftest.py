from contextlib import ExitStack

import pytest

from tests.daemon.lender import write_config
from tests.servers import Exporter


@pytest.fixture
def start():
    """Starts `run` on a store, and stops it after the test."""
    with ExitStack() as running:
        yield lambda store, *changes, **top: running.enter_context(
            Exporter("run", "-c", write_config(store, *changes, **top))
        )
