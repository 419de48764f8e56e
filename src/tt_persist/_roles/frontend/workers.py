"""The RPCs of the worker registry, which Matching answers."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterable

from temporalio.api.worker.v1 import WorkerHeartbeat
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument, ServiceError
from tt_persist._api.limits import KIB
from tt_persist._cluster import workers
from tt_persist._cluster.calls import Method, RequestT, ResponseT
from tt_persist._kinds.base.rpcs import Call, Permission, serves

MAX_HEARTBEAT_BYTES = 64 * KIB
MAX_HEARTBEATS = 10_000
"""The maximum in one request. An SDK sends one for each of its process's workers."""

_IN_PASSING_SECONDS = 1.0
# The server runs no workers of its own, so there are none to leave out.
_NO_SYSTEM_WORKERS = "include_system_workers"


@serves(Permission.WRITER, read="worker_heartbeat", harmless="identity resource_id")
def record_heartbeats(
    call: Call, request: api.RecordWorkerHeartbeatRequest
) -> Awaitable[api.RecordWorkerHeartbeatResponse]:
    _check_heartbeats(call, request)
    return _ask(call, workers.RECORD_HEARTBEATS, request)


@serves(Permission.READER, read="query page_size next_page_token", harmless=_NO_SYSTEM_WORKERS)
def list_workers(call: Call, request: api.ListWorkersRequest) -> Awaitable[api.ListWorkersResponse]:
    return _ask(call, workers.LIST_WORKERS, request)


@serves(Permission.READER, read="query", harmless=_NO_SYSTEM_WORKERS)
def count_workers(
    call: Call, request: api.CountWorkersRequest
) -> Awaitable[api.CountWorkersResponse]:
    return _ask(call, workers.COUNT_WORKERS, request)


@serves(Permission.READER, read="worker_instance_key")
def describe_worker(
    call: Call, request: api.DescribeWorkerRequest
) -> Awaitable[api.DescribeWorkerResponse]:
    checks.check_length(request.worker_instance_key, "WorkerInstanceKey", call.limits)
    return _ask(call, workers.DESCRIBE_WORKER, request)


async def record_in_passing(call: Call, heartbeats: Iterable[WorkerHeartbeat]) -> None:
    """Record the heartbeats in a shutdown or a poll, which they must neither fail nor hold up."""
    request = api.RecordWorkerHeartbeatRequest(worker_heartbeat=heartbeats)
    with contextlib.suppress(ServiceError, TimeoutError):
        _check_heartbeats(call, request)
        async with asyncio.timeout(_IN_PASSING_SECONDS):
            await _ask(call, workers.RECORD_HEARTBEATS, request)


def _check_heartbeats(call: Call, request: api.RecordWorkerHeartbeatRequest) -> None:
    if len(request.worker_heartbeat) > MAX_HEARTBEATS:
        raise InvalidArgument(f"A request holds at most {MAX_HEARTBEATS:,} worker heartbeats.")
    for worker in request.worker_heartbeat:
        checks.check_required(worker.worker_instance_key, "WorkerInstanceKey", call.limits)
        if worker.ByteSize() > MAX_HEARTBEAT_BYTES:
            raise InvalidArgument(
                f"The heartbeat of worker {worker.worker_instance_key} exceeds the limit of "
                f"{MAX_HEARTBEAT_BYTES:,} bytes."
            )


def _ask(
    call: Call, method: Method[RequestT, ResponseT], request: RequestT
) -> Awaitable[ResponseT]:
    return call.deps.matching.call(method, workers.registry_of(call.namespace.id), request)
