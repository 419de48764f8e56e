import pytest

from tests.outbox.support import Application, View
from tt_persist.testing import Cluster


@pytest.fixture
def app(sql_url):
    return Application(sql_url)


@pytest.fixture
async def view(sql_url):
    """Of a server that applies requests in the background."""
    async with Cluster(sql_url, worker=1, shards=2) as cluster:
        yield await View.of(cluster)
