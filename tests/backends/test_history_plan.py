"""On Postgres, reading an event visits no more rows in a long history than in a short one."""

import re

import asyncpg
import pytest

from tt_persist import open_stores
from tt_persist.backends.codec import uuid_bytes
from tt_persist.backends.postgres.connections import BY_KEY
from tt_persist.backends.sql import executions
from tt_persist.execution import Commit, EventBatch, RunWrite
from tt_persist.testing.contract.samples import KEY, RUN_A


@pytest.mark.parametrize("query", ["_READ_HISTORY", "_READ_HISTORY_FROM_THE_END"])
async def test_reading_one_event_visits_a_few_rows(postgres_url, query):
    url, _, schema = postgres_url.rpartition("schema=")
    batches = [EventBatch(number, number + 1, b"event") for number in range(1, 1001)]
    async with open_stores(postgres_url, shard_count=1) as stores:
        connection = await asyncpg.connect(
            url[:-1], server_settings={**BY_KEY, "search_path": schema}
        )
        try:
            read = f"EXECUTE read(1, '\\x{uuid_bytes(RUN_A).hex()}', 500, 501, 1000)"
            # A connection keeps the plan that it made while the table was empty.
            await connection.execute(f"PREPARE read AS {getattr(executions, query)}; {read}")
            lease = await stores.executions.take_shard(1, "a")
            run = RunWrite(RUN_A, 1, False, 1001, b"", batches)
            await stores.executions.commit(Commit(lease, KEY, [run]))
            plan = await connection.fetchval(f"EXPLAIN (ANALYZE, FORMAT JSON) {read}")
        finally:
            await connection.close()
    visited = re.findall(r'"(?:Actual Rows|Rows Removed by Filter)": (\d+)', plan)
    assert max(map(int, visited)) <= 2
