"""The commits of one-activity workflows, and the baseline that group commit is measured against."""

import itertools
import os
import uuid
import zlib

from tt_persist.execution import (
    TASK_ID_RANGE_BITS,
    Commit,
    EventBatch,
    PointerMove,
    Queue,
    QueueTask,
    RunWrite,
    TimerKey,
    TimerTask,
)
from tt_persist.testing.contract.samples import key_in

COMMITS_PER_WORKFLOW = 7
NAMESPACE_ID = str(uuid.uuid4())

_STATE, _EVENTS, _TASK = os.urandom(300), os.urandom(215), os.urandom(40)
_serial = itertools.count(1)


def workflow_commits(lease, *, first_version=1, identity=None):
    """Seven commits, each with state and events. Tasks are added and timers set and spent."""
    number = next(_serial)
    run_id = identity or str(uuid.UUID(int=number << 64 | int.from_bytes(os.urandom(8))))
    key = key_in(lease.shard_id, f"{zlib.crc32(run_id.encode()):08x}{run_id[-4:]}", NAMESPACE_ID)
    commits, spent = [], []
    for version in range(first_version, COMMITS_PER_WORKFLOW + 1):
        task_id = lease.range_id << TASK_ID_RANGE_BITS | (number * 8 + version) % (1 << 20)
        is_open = version < COMMITS_PER_WORKFLOW
        events = [EventBatch(2 * version - 1, 2 * version + 1, _EVENTS)]
        run = RunWrite(run_id, version, is_open, 2 * version + 1, _STATE, events)
        if version % 2:
            queue = Queue.TRANSFER if is_open else Queue.VISIBILITY
            tasks = [QueueTask(queue, task_id, key, run_id, _TASK)]
            pointer = PointerMove(run_id, None) if version == 1 else None
            commits.append(Commit(lease, key, [run], pointer, tasks, spent_timers=spent))
        else:
            spent = [TimerKey(number, task_id)]
            commits.append(Commit(lease, key, [run], timers=[TimerTask(*spent[0], key, run_id)]))
    return commits


async def stop_grouping(stores):
    """Give every commit a transaction of its own, with the same statements and durability.

    On SQLite that is one hop to the writer thread for each. On Postgres it is one statement for
    each, on 16 connections at once, so that the server can still share its syncs.
    """
    db = stores.executions._db
    if hasattr(db, "_writers"):
        from tt_persist.backends.postgres.connections import BY_KEY
        from tt_persist.backends.postgres.pools import Pool

        db._writers = Pool(db._writers._group, 16, BY_KEY)

        def run_alone(apply, item):
            return apply(db, [item])
    else:

        def run_alone(apply, item):
            return db._run_batch([(apply, item)])

    async def write(apply, item, size_bytes=0, key=None, lane=0):
        outcome = (await run_alone(apply, item) or [None])[0]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    db.write = write
