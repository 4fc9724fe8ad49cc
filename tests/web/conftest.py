import pytest

from exporter.state.database import State


@pytest.fixture
def state(tmp_path):
    state = State("sqlite:///state.db", tmp_path)
    state.migrate()
    yield state
    state.close()
