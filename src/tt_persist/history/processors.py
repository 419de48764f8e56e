"""What a shard does with its tasks, for runs of any kind."""

import asyncio
import logging
from collections.abc import Sequence

from google.protobuf.message import DecodeError
from prometheus_client import Counter

from tt_persist.api.errors import DataLoss, NotFound
from tt_persist.errors import CorruptData
from tt_persist.execution import TimerKey, TimerTask, WorkflowKey
from tt_persist.history.session import Session
from tt_persist.history.shard import Shard
from tt_persist.history.task_queue import Item
from tt_persist.metrics import REGISTRY
from tt_persist.rpc.calls import deadline
from tt_persist.visibility import VisibilityDelete, VisibilityRecord

_TRANSFER_TIMEOUT_SECONDS = 20.0
_AFTER_EVERY_VERSION = 1 << 62
_log = logging.getLogger(__name__)
_SET_ASIDE = Counter(
    "tt_persist_corrupt_run_tasks",
    "Tasks that were dropped because their run is corrupt.",
    registry=REGISTRY,
)


class ShardProcessors:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self._env = shard.env

    async def transfer(self, items: Sequence[Item]) -> None:
        for item in items:
            task = item.task
            kind = self._env.kinds[task.key.kind]
            try:
                intent = item.intent or kind.intent_type.FromString(task.data)
            except DecodeError:
                _set_aside(
                    task.key, task.run_id, CorruptData("a task of the run cannot be decoded")
                )
                continue
            deadline.set(asyncio.get_running_loop().time() + _TRANSFER_TIMEOUT_SECONDS)
            try:
                await kind.deliver(task.key, task.run_id, intent)
            except CorruptData as error:
                _set_aside(task.key, task.run_id, error)
            except DataLoss:
                _set_aside(task.key, task.run_id, CorruptData("its task is for a corrupt run"))

    async def list_runs(self, items: Sequence[Item]) -> None:
        changes: list[VisibilityRecord | VisibilityDelete] = []
        for key, run_id in dict.fromkeys((item.task.key, item.task.run_id) for item in items):
            kind = self._env.kinds[key.kind]
            assert kind.visibility_record is not None
            try:
                async with Session(self._shard, kind, key, trusting=True) as session:
                    run = await session.find(run_id)
                    changes.append(
                        VisibilityDelete(key.namespace_id, run_id, _AFTER_EVERY_VERSION)
                        if run is None
                        else await session.read(run, kind.visibility_record)
                    )
            except CorruptData as error:
                _set_aside(key, run_id, error)
            except NotFound:
                pass  # Its namespace has been removed.
        await self._env.visibility.write(changes)

    async def fire(self, timer: TimerTask) -> None:
        kind, timer_key = self._env.kinds[timer.key.kind], TimerKey(timer.fire_at_ns, timer.task_id)
        async with Session(self._shard, kind, timer.key, trusting=True) as session:
            try:
                await session.fire(await session.find(timer.run_id), timer_key)
                return
            except CorruptData as error:
                _set_aside(timer.key, timer.run_id, error)
            except NotFound:
                pass  # Its namespace has been removed.
            await session.fire(None, timer_key)


def _set_aside(key: WorkflowKey, run_id: str, error: CorruptData) -> None:
    """A corrupt run must not stop its shard. Once it is mended, a repair restores its tasks."""
    _SET_ASIDE.inc()
    _log.error(
        "set aside a corrupt run; see `tt-persist db check`",
        extra={"workflow_id": key.workflow_id, "run_id": run_id, "error": str(error)},
    )
