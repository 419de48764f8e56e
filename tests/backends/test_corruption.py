"""Damage to stored rows is reported, not returned."""

import pytest

from tests.backends.raw import run_raw
from tt_persist.backends.opening import open_stores
from tt_persist.errors import CorruptData
from tt_persist.testing.contract.samples import RUN_A, key_in, start, step, with_everything

DAMAGE = {
    "UPDATE tt_runs SET state = run_id WHERE shard_id = {}": "state of run .* checksum",
    "UPDATE tt_entries SET data = run_id WHERE shard_id = {}": "entry of run .* checksum",
    "UPDATE tt_events SET data = run_id WHERE shard_id = {}": "history of run .* checksum",
    "DELETE FROM tt_events WHERE shard_id = {} AND first_event_id = 1": "gap at event 1",
    "DELETE FROM tt_events WHERE shard_id = {} AND first_event_id = 3": "gap at event 3",
    "DELETE FROM tt_events WHERE shard_id = {} AND first_event_id = 5": "gap at event 5",
    "DELETE FROM tt_events WHERE shard_id = {}": "gap at event 1",
}


async def test_each_kind_of_damage_is_noticed(sql_url):
    async with open_stores(sql_url, shard_count=len(DAMAGE)) as stores:
        store = stores.executions
        for shard_id, (sql, message) in enumerate(DAMAGE.items(), 1):
            lease = await store.take_shard(shard_id, "a")
            key = key_in(shard_id, "order")
            await store.commit(with_everything(start(lease, key=key), 1))
            for version in (2, 3):
                await store.commit(step(lease, version)._replace(key=key))
            run_raw(sql_url, sql.format(shard_id))
            with pytest.raises(CorruptData, match=message):
                await store.load_run(shard_id, key, RUN_A)
                await store.read_history(shard_id, RUN_A, 1, 7)
