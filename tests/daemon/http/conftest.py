from tests.report.conftest import state

__all__ = ["state"]
