"""Opens a new, empty set of stores in memory."""

import contextlib
from collections.abc import AsyncIterator

from tt_persist.backends.memory.executions import MemoryExecutionStore
from tt_persist.backends.memory.hosts import MemoryHostStore
from tt_persist.backends.memory.namespaces import MemoryNamespaceStore
from tt_persist.backends.memory.tasks import MemoryTaskStore
from tt_persist.backends.memory.visibility import MemoryVisibilityStore
from tt_persist.stores import Stores

DEFAULT_SHARD_COUNT = 4


@contextlib.asynccontextmanager
async def open_memory(shard_count: int | None) -> AsyncIterator[Stores]:
    executions = MemoryExecutionStore(shard_count or DEFAULT_SHARD_COUNT)
    yield Stores(
        executions=executions,
        tasks=MemoryTaskStore(),
        namespaces=MemoryNamespaceStore(),
        visibility=MemoryVisibilityStore(),
        hosts=MemoryHostStore(executions.leases),
    )
