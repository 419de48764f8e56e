"""The two outboxes: one for blocking connections, one for asyncio."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Required, TypedDict, Unpack

from temporalio import common
from temporalio.client import Interceptor
from temporalio.converter import DataConverter

from tt_persist._transactions.recording import NewRow, Recorder
from tt_persist.backends.application import (
    AsyncConnection,
    SyncConnection,
    add_request,
    add_request_async,
)

_NO_ARGUMENT: Any = object()


class StartOptions(TypedDict, total=False):
    """The options of a start, which mean what they do in `Client.start_workflow`."""

    id: Required[str]
    task_queue: Required[str]
    args: Sequence[Any]
    execution_timeout: timedelta | None
    run_timeout: timedelta | None
    task_timeout: timedelta | None
    id_reuse_policy: common.WorkflowIDReusePolicy
    id_conflict_policy: common.WorkflowIDConflictPolicy
    retry_policy: common.RetryPolicy | None
    cron_schedule: str
    memo: Mapping[str, Any] | None
    search_attributes: common.TypedSearchAttributes | None
    static_summary: str | None
    static_details: str | None
    start_delay: timedelta | None
    start_signal: str | None
    start_signal_args: Sequence[Any]
    priority: common.Priority
    versioning_override: common.VersioningOverride | None


@dataclass(frozen=True, kw_only=True)
class _Requests:
    schema: str | None = None
    """The Postgres schema, if the server's URL names one."""
    namespace: str = "default"
    data_converter: DataConverter = DataConverter.default
    interceptors: Sequence[Interceptor] = ()

    async def _start(self, workflow: Any, arg: Any, options: Mapping[str, Any]) -> list[NewRow]:
        if unknown := options.keys() - StartOptions.__annotations__.keys():
            raise TypeError(f"a start in a transaction takes no {', '.join(sorted(unknown))}")
        recorder = Recorder(self.namespace, self.data_converter, self.interceptors)
        await recorder.client.start_workflow(workflow, *_given(arg), **options)
        return recorder.rows

    async def _signal(
        self, id: str, run_id: str | None, signal: Any, arg: Any, args: Sequence[Any]
    ) -> list[NewRow]:
        recorder = Recorder(self.namespace, self.data_converter, self.interceptors)
        handle: Any = recorder.client.get_workflow_handle(id, run_id=run_id)
        await handle.signal(signal, *_given(arg), args=args)
        return recorder.rows


class Outbox(_Requests):
    """An outbox that starts and signals workflows through a SQLAlchemy `Connection` or `Session`.

    Each call inserts one row and commits nothing. A server on the same database applies the
    request exactly once if the transaction commits. `namespace`, `data_converter` and
    `interceptors` are as for the SDK's client. One outbox can be shared by all threads.
    """

    def start_workflow(
        self,
        connection: SyncConnection,
        workflow: str | Callable[..., Awaitable[Any]],
        arg: Any = _NO_ARGUMENT,
        **options: Unpack[StartOptions],
    ) -> None:
        """Start a workflow if the connection's transaction commits."""
        for row in _wait_for(self._start(workflow, arg, options)):
            add_request(connection, self.schema, *row)

    def signal_workflow(
        self,
        connection: SyncConnection,
        signal: str | Callable[..., Any],
        arg: Any = _NO_ARGUMENT,
        *,
        id: str,
        run_id: str | None = None,
        args: Sequence[Any] = (),
    ) -> None:
        """Signal a workflow if the connection's transaction commits."""
        for row in _wait_for(self._signal(id, run_id, signal, arg, args)):
            add_request(connection, self.schema, *row)


class AsyncOutbox(_Requests):
    """An `Outbox` for a SQLAlchemy `AsyncConnection` or `AsyncSession`, or for asyncpg."""

    async def start_workflow(
        self,
        connection: AsyncConnection,
        workflow: str | Callable[..., Awaitable[Any]],
        arg: Any = _NO_ARGUMENT,
        **options: Unpack[StartOptions],
    ) -> None:
        """Start a workflow if the connection's transaction commits."""
        for row in await self._start(workflow, arg, options):
            await add_request_async(connection, self.schema, *row)

    async def signal_workflow(
        self,
        connection: AsyncConnection,
        signal: str | Callable[..., Any],
        arg: Any = _NO_ARGUMENT,
        *,
        id: str,
        run_id: str | None = None,
        args: Sequence[Any] = (),
    ) -> None:
        """Signal a workflow if the connection's transaction commits."""
        for row in await self._signal(id, run_id, signal, arg, args):
            await add_request_async(connection, self.schema, *row)


def _given(arg: Any) -> list[Any]:
    return [] if arg is _NO_ARGUMENT else [arg]


def _wait_for(encoding: Coroutine[Any, Any, list[NewRow]]) -> list[NewRow]:
    """Run the encoding in an event loop of its own, since codecs and interceptors are async."""

    def run() -> list[NewRow]:
        # With a factory, the thread's own loop is left as it is.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(encoding)

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, run).result()
    return run()
