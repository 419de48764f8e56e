"""What every class of the contract suite shares."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager

import pytest
import pytest_asyncio

from tt_persist.stores import Stores


class StoreContract:
    """The base of the suite. A subclass named `Test...` supplies `open_stores` or `stores`."""

    pytestmark = pytest.mark.asyncio

    def open_stores(self) -> AbstractAsyncContextManager[Stores]:
        """Open stores on an empty database, with at least two shards."""
        raise NotImplementedError("override open_stores(), or the fixture `stores`")

    @pytest_asyncio.fixture
    async def stores(self) -> AsyncIterator[Stores]:
        async with self.open_stores() as stores:
            yield stores
