import logging

from exporter.cli import output
from tests.servers import wait_until


def test_long_work_is_shown_with_or_without_a_share_and_not_after_its_end(monkeypatch, caplog):
    monkeypatch.setattr(output, "_PROGRESS_SECONDS", 0.01)
    caplog.set_level(logging.INFO, "exporter")
    with output.ProgressLogger() as progress_logger:
        report = progress_logger.begin("m: counting")
        wait_until(lambda: "m: counting (" in caplog.text, what="a line without a share")
        report(0.25)
        wait_until(lambda: "m: counting, 25% done (" in caplog.text, what="a line with the share")
    assert not progress_logger._thread.is_alive()
