import pytest

from tests.streams.support import running


@pytest.fixture
async def stage():
    async with running() as stage:
        yield stage
