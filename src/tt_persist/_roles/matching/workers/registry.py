"""The handlers that record workers' heartbeats, and that list, count and describe workers."""

import asyncio
from collections.abc import AsyncIterator, Callable

from temporalio.api.worker.v1 import WorkerHeartbeat, WorkerListInfo
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import InvalidArgument, not_found
from tt_persist._api.limits import MIB, Limits
from tt_persist._api.worker_filters import WorkerFilter
from tt_persist._cluster import workers
from tt_persist._cluster.calls import Handlers, Target
from tt_persist._roles.matching.workers.heartbeats import Heartbeats

PAGE_BYTES = MIB
"""The size of heartbeats at which a page ends. It holds most of each twice; clients take 4 MiB."""

_TOKEN_PREFIX = b"after "
_LISTED = WorkerListInfo.DESCRIPTOR.fields_by_name


class WorkerRegistry:
    """The workers of the namespaces that are assigned to this host.

    Nothing is stored or handed over. A namespace's new host learns of each worker from its next
    heartbeat.
    """

    def __init__(self, limits: Limits, check_owner: Callable[[Target], None]) -> None:
        self._heartbeats = Heartbeats(limits)
        self._check_owner = check_owner
        self.handlers: Handlers = {
            workers.RECORD_HEARTBEATS: self._record,
            workers.LIST_WORKERS: self._list,
            workers.COUNT_WORKERS: self._count,
            workers.DESCRIBE_WORKER: self._describe,
        }

    def keep(self, is_owned: Callable[[Target], bool]) -> None:
        """Forget the namespaces that have moved, whose workers may be gone if they move back."""
        self._heartbeats.keep_namespaces(lambda each: is_owned(workers.registry_of(each)))

    async def _record(
        self, target: Target, request: api.RecordWorkerHeartbeatRequest
    ) -> api.RecordWorkerHeartbeatResponse:
        now = asyncio.get_running_loop().time()
        self._current(target).record(target.namespace_id, request.worker_heartbeat, now)
        return api.RecordWorkerHeartbeatResponse()

    async def _describe(
        self, target: Target, request: api.DescribeWorkerRequest
    ) -> api.DescribeWorkerResponse:
        key = request.worker_instance_key
        if (data := self._current(target).get(target.namespace_id, key)) is None:
            raise not_found(f"Worker {key} not found")
        response = api.DescribeWorkerResponse()
        response.worker_info.worker_heartbeat.MergeFromString(data)
        return response

    async def _list(
        self, target: Target, request: api.ListWorkersRequest
    ) -> api.ListWorkersResponse:
        response, size_bytes = api.ListWorkersResponse(), 0
        async for worker in self._search(target, request.query, _key_in(request.next_page_token)):
            if size_bytes >= PAGE_BYTES or 0 < request.page_size <= len(response.workers):
                last_key = response.workers[-1].worker_instance_key
                response.next_page_token = _TOKEN_PREFIX + last_key.encode()
                break
            response.workers_info.add(worker_heartbeat=worker)
            response.workers.append(_summary(worker))
            size_bytes += worker.ByteSize()
        return response

    async def _count(
        self, target: Target, request: api.CountWorkersRequest
    ) -> api.CountWorkersResponse:
        matches = self._search(target, request.query)
        return api.CountWorkersResponse(count=sum([1 async for _ in matches]))

    async def _search(
        self, target: Target, query: str, after_key: str = ""
    ) -> AsyncIterator[WorkerHeartbeat]:
        """Yield the workers that match, in the order of their keys."""
        wanted = WorkerFilter(query)
        count = wanted.workers_between_pauses
        while part := self._current(target).after(target.namespace_id, after_key, count):
            for worker in map(WorkerHeartbeat.FromString, part):
                after_key = worker.worker_instance_key
                if wanted.matches(worker):
                    yield worker
            await asyncio.sleep(0)

    def _current(self, target: Target) -> Heartbeats:
        """Return the heartbeats that have not expired, if the target is this host's."""
        self._check_owner(target)
        self._heartbeats.expire(asyncio.get_running_loop().time())
        return self._heartbeats


def _key_in(page_token: bytes) -> str:
    if page_token and not page_token.startswith(_TOKEN_PREFIX):
        raise InvalidArgument("invalid next_page_token")
    return page_token.removeprefix(_TOKEN_PREFIX).decode(errors="replace")


def _summary(worker: WorkerHeartbeat) -> WorkerListInfo:
    fields = (*worker.ListFields(), *worker.host_info.ListFields())
    return WorkerListInfo(**{field.name: value for field, value in fields if field.name in _LISTED})
