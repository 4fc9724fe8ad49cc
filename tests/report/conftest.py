import pytest

from exporter.state.database import StateDatabase


@pytest.fixture
def state(tmp_path):
    state = StateDatabase("sqlite:///state.db", tmp_path)
    state.migrate()
    yield state
    state.close()
