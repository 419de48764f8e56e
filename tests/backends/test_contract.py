"""The contract suite on all three backends."""

import pytest

from tt_persist.backends.opening import open_stores
from tt_persist.testing import contract


class TestBackend(
    contract.ExecutionStoreContract,
    contract.ConcurrencyContract,
    contract.TaskStoreContract,
    contract.NamespaceStoreContract,
    contract.WorkflowRulesContract,
    contract.HostStoreContract,
):
    @pytest.fixture
    async def stores(self, db_url):
        async with open_stores(db_url) as stores:
            yield stores
