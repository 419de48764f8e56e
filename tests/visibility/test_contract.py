import pytest

from tt_persist.backends.opening import open_stores
from tt_persist.testing.contract.visibility import VisibilityStoreContract


class TestVisibilityStore(VisibilityStoreContract):
    @pytest.fixture
    async def stores(self, db_url):
        async with open_stores(db_url) as stores:
            yield stores
