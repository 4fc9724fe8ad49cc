import pytest

from tests.stores import never_small


@pytest.fixture
def large(monkeypatch):
    """Makes a small log be refreshed as a large one is, with a sample of as many rows, and no free recounts."""
    never_small(monkeypatch)
    monkeypatch.setattr("exporter.refresh.probes._MAX_SAMPLED_SHARE", 0.1)
    monkeypatch.setattr("exporter.refresh.cache._CHEAP_GAP", 0)
