import pytest

from tests.scenarios import rebuilding
from tests.streams.support import running


@pytest.fixture
async def stage():
    """Also rebuilds each run from its events after every commit, and finds the same state."""
    with rebuilding.after_every_commit() as rebuilds:
        async with running() as stage:
            yield stage
    assert list(rebuilds.faults) == []
