"""The contract suite's tests of streams."""

from tt_persist.errors import InvalidRequest, OwnershipLost, VersionConflict
from tt_persist.execution import RecordBatch, ShardLease, StreamWrite
from tt_persist.stores import Stores
from tt_persist.testing.contract.base import StoreContract, raises
from tt_persist.testing.contract.samples import EVERYTHING, start, step, together, uuid_of

STREAM, OTHER_STREAM = uuid_of(0x51), uuid_of(0x52)
BATCHES = [RecordBatch(0, 3, b"a\0c"), RecordBatch(3, 4, b"d"), RecordBatch(4, 9, b"efghi")]


async def _filled(stores: Stores) -> ShardLease:
    lease = await stores.executions.take_shard(1, "owner")
    writes = [StreamWrite(uid, batch) for uid in (STREAM, OTHER_STREAM) for batch in BATCHES]
    await stores.executions.commit(start(lease)._replace(streams=writes))
    return lease


async def _all_of(stores: Stores, stream_uid: str = STREAM) -> list[RecordBatch]:
    return await stores.executions.read_stream(1, stream_uid, 0, EVERYTHING, EVERYTHING)


class StreamRecordsContract(StoreContract):
    """The tests of how an execution store keeps streams' records."""

    async def test_a_read_gives_the_batches_that_overlap_its_range(self, stores: Stores) -> None:
        await _filled(stores)
        for first in range(-1, 11):
            for end in range(-1, 11):
                expected = [b for b in BATCHES if max(b.from_offset, first) < min(b.to_offset, end)]
                assert await stores.executions.read_stream(1, STREAM, first, end, 99) == expected
        assert await _all_of(stores, uuid_of(0x53)) == await _all_of(stores, "no UUID") == []

    async def test_a_read_stops_with_the_batch_that_reaches_its_size(self, stores: Stores) -> None:
        await _filled(stores)
        for max_bytes, count in ((0, 0), (1, 1), (3, 1), (4, 2), (5, 3)):
            found = await stores.executions.read_stream(1, STREAM, 0, 9, max_bytes)
            assert found == BATCHES[:count]

    async def test_a_cut_removes_whole_batches_of_one_stream(self, stores: Stores) -> None:
        lease = await _filled(stores)
        for version, (keep_from, removed) in enumerate(((2, 0), (3, 1), (8, 2), (9, 3)), 2):
            cut = StreamWrite(STREAM, keep_from=keep_from)
            await stores.executions.commit(step(lease, version)._replace(streams=[cut]))
            assert await _all_of(stores) == BATCHES[removed:]
        assert await _all_of(stores, OTHER_STREAM) == BATCHES

    async def test_a_refused_commit_changes_no_stream(self, stores: Stores) -> None:
        lease = await _filled(stores)
        store, later = stores.executions, RecordBatch(9, 10, b"j")
        change = [StreamWrite(STREAM, later, keep_from=4)]
        outcomes = await together(
            store.commit(step(lease, 3)._replace(streams=change)),
            store.commit(step(lease, 2)._replace(streams=[StreamWrite(STREAM, BATCHES[2], 3)])),
            store.commit(step(lease, 2)._replace(streams=[StreamWrite(OTHER_STREAM, later)])),
        )
        assert [isinstance(each, VersionConflict) for each in outcomes] == [True, True, False]
        await store.take_shard(1, "thief")
        await raises(OwnershipLost, store.commit(step(lease, 3)._replace(streams=change)))
        assert await _all_of(stores) == BATCHES
        assert await _all_of(stores, OTHER_STREAM) == [*BATCHES, later]

    async def test_malformed_stream_writes_are_refused(self, stores: Stores) -> None:
        lease = await stores.executions.take_shard(1, "owner")
        good = StreamWrite(STREAM, BATCHES[0])
        for writes in (
            [good._replace(stream_uid="no UUID")],
            [good._replace(batch=RecordBatch(3, 3, b""))],
            [good._replace(batch=RecordBatch(-1, 3, b""))],
            [good._replace(keep_from=1 << 63)],
            [good, StreamWrite(STREAM, keep_from=3)],
            [good, good],
        ):
            commit = start(lease)._replace(streams=writes)
            await raises(InvalidRequest, stores.executions.commit(commit))
        assert await _all_of(stores) == []
