import logging

import pytest


@pytest.fixture(autouse=True)
def no_unexpected_failure(caplog):
    """Matching survives a bug in its background work, so only the log would show one."""
    yield
    records = caplog.get_records("call")
    assert not [r for r in records if r.levelno >= logging.WARNING and r.exc_info]
