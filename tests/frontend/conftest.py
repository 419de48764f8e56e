import pytest

from tests.frontend.harness import running


@pytest.fixture
async def frontend():
    async with running() as started:
        yield started
