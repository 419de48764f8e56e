"""The relay, which carries the requests that applications commit from the outbox to History."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from tt_persist import errors as store_errors
from tt_persist._api import errors
from tt_persist._api.limits import MIB
from tt_persist._api.outbox import addressee, decode_request
from tt_persist._api.outbox_pb2 import ApplyOutboxRequest, OutboxRequest
from tt_persist._roles.housekeeping.metrics import OUTBOX_REQUESTS, OUTBOX_ROWS
from tt_persist._runtime.backoff import Backoff
from tt_persist._runtime.byte_budget import ByteBudget
from tt_persist._runtime.deadlines import deadline
from tt_persist._runtime.gate import Gate
from tt_persist.outbox import OutboxRow, OutboxStore

logger = logging.getLogger(__name__)

IDLE_PAUSE_SECONDS = 0.25
_BUSY_PAUSE_SECONDS = 0.01
_TARGETS_AT_ONCE = 128
_TARGETS_PER_PAGE = 512
_MAX_HELD_BYTES = 48 * MIB
"""The memory for requests that one relay has read and not yet settled."""
_MAX_READ_BYTES = 5 * MIB
"""A bound on what one read returns: a few small requests, and then one of the maximum size."""
_CALL_SECONDS = 5.0
_BACKOFF = Backoff(first_seconds=0.05, max_seconds=10.0)
_ATTEMPTS_PER_WARNING = 5
_KEPT = "A request from the outbox cannot be applied, and is kept: see `tt-persist outbox list`"

_REFUSALS = (
    errors.AlreadyExists,
    errors.DataLoss,
    errors.FailedPrecondition,
    errors.InvalidArgument,
    errors.NotFound,
    errors.PermissionDenied,
    errors.Unimplemented,
    store_errors.CorruptData,
    store_errors.InvalidRequest,
)
"""The permanent errors. After any other, the request keeps its place and is tried again."""

Submit = Callable[[ApplyOutboxRequest], Awaitable[bool]]


class _Failing(NamedTuple):
    attempts: int
    retry_at: float


class Relay:
    """A poller of the outbox, which delivers the requests for each workflow ID (target) in order.

    It keeps no position, since a lower ID can be committed after a higher one: each delivery reads
    its target's requests from the first. Several relays may run. For one that is late the row is
    gone, and so History's commit is refused.
    """

    def __init__(self, store: OutboxStore, submit: Submit, gate: Gate) -> None:
        self._store, self._submit, self._gate = store, submit, gate
        self._slots = asyncio.Semaphore(_TARGETS_AT_ONCE)
        self._budget = ByteBudget(_MAX_HELD_BYTES)
        self._delivering: set[bytes] = set()
        self._failing: dict[bytes, _Failing] = {}
        self._is_moving = False

    async def run(self) -> None:
        """Poll until cancelled, more often while requests are being delivered."""
        pause_seconds, is_unreadable = IDLE_PAUSE_SECONDS, False
        await self._gate.sleep(0)
        async with asyncio.TaskGroup() as deliveries:
            while True:
                try:
                    if await self._sweep(deliveries):
                        pause_seconds = _BUSY_PAUSE_SECONDS
                    is_unreadable = False
                except Exception as error:
                    if not is_unreadable:
                        _warn("The outbox cannot be read", error)
                    is_unreadable = True
                await self._gate.sleep(pause_seconds)
                pause_seconds = min(2 * pause_seconds, IDLE_PAUSE_SECONDS)

    async def measure(self) -> None:
        """Count the outbox's rows for the metrics."""
        counts = await self._store.count()
        OUTBOX_ROWS.labels("waiting").set(counts.waiting)
        OUTBOX_ROWS.labels("failed").set(counts.failed)

    async def _sweep(self, deliveries: asyncio.TaskGroup) -> bool:
        """Begin a delivery for each target that is due one, and say whether work is moving."""
        loop, unseen = asyncio.get_running_loop(), set(self._failing)
        async for target in self._targets():
            unseen.discard(target)
            failing = self._failing.get(target)
            if target not in self._delivering and not (failing and loop.time() < failing.retry_at):
                await self._slots.acquire()
                self._delivering.add(target)
                self._is_moving = True
                self._gate.watch(deliveries.create_task)(self._deliver(target))
        for target in unseen:
            self._failing.pop(target, None)
        was_moving, self._is_moving = self._is_moving, False
        return was_moving

    async def _targets(self) -> AsyncIterator[bytes]:
        after = b""
        while True:
            page = await self._store.list_targets(after, _TARGETS_PER_PAGE)
            for after in page:
                yield after
            if len(page) < _TARGETS_PER_PAGE:
                return

    async def _deliver(self, target: bytes) -> None:
        settled, held_bytes = 0, _MAX_READ_BYTES
        rows: list[OutboxRow] = []
        await self._budget.take(held_bytes)
        try:
            rows = await self._store.read_waiting(target)
            spare_bytes = held_bytes - sum(len(row.request) for row in rows)
            self._budget.give_back(spare_bytes)
            held_bytes -= spare_bytes
            for row in rows:
                await self._settle(row)
                self._failing.pop(target, None)
                self._is_moving = True
                settled += 1
        except Exception as error:
            self._back_off(target, error, rows[settled] if rows else None)
        finally:
            self._gate.count(settled)
            self._budget.give_back(held_bytes)
            self._delivering.remove(target)
            self._slots.release()

    async def _settle(self, row: OutboxRow) -> None:
        """Have a request applied, or mark it as failed if it is refused permanently."""
        call = ApplyOutboxRequest(id=row.id, request=decode_request(row.request))
        deadline.set(asyncio.get_running_loop().time() + _CALL_SECONDS)
        try:
            consumed = await self._submit(call)
        except _REFUSALS as error:
            # If the row is gone, the refusal is of a repeat, and the request itself succeeded.
            if await self._store.fail(row.id, str(error)):
                OUTBOX_REQUESTS.labels("failed").inc()
                logger.error(_KEPT, extra={**_about(row.id, call.request), "cause": str(error)})
        else:
            if consumed or await self._store.finish(row.id):
                OUTBOX_REQUESTS.labels("applied").inc()

    def _back_off(self, target: bytes, error: Exception, row: OutboxRow | None) -> None:
        attempts = self._failing.get(target, _Failing(0, 0)).attempts + 1
        seconds = _BACKOFF.seconds_after(attempts)
        self._failing[target] = _Failing(attempts, asyncio.get_running_loop().time() + seconds)
        OUTBOX_REQUESTS.labels("put_off").inc()
        if attempts % _ATTEMPTS_PER_WARNING == 0:
            about = _about(row.id, decode_request(row.request)) if row else {}
            _warn("A request from the outbox keeps being put off", error, **about)


def _about(row_id: int, request: OutboxRequest) -> dict[str, object]:
    namespace, workflow_id = addressee(request)
    return {"id": row_id, "namespace": namespace[:200], "workflow_id": workflow_id[:200]}


def _warn(message: str, error: Exception, **about: object) -> None:
    expected = isinstance(error, store_errors.StoreError | errors.ServiceError | TimeoutError)
    extra = {**about, "cause": str(error)}
    logger.warning(message, extra=extra, exc_info=None if expected else error)
