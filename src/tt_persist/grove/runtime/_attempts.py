"""Supervises an attempt at an activity, on the worker: heartbeats, cancellation and reports."""

import asyncio
import contextvars
import inspect
import sys
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any, Literal

from temporalio import activity
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import ActivityInboundInterceptor, ActivityOutboundInterceptor, Interceptor
from typing_extensions import TypedDict

from tt_persist.grove.runtime import _wire as wire

HEARTBEAT_TIMEOUT = timedelta(minutes=1)
"""The time without a heartbeat after which a worker is taken for dead."""

HEARTBEAT_INTERVAL = timedelta(seconds=10)

COMPENSABLE = "grove.compensable/"
"""The prefix of the ID of an activity whose workflow needs reports of its overdue attempts."""

REPORT_SIGNAL = "grove.attempt"

MAX_REPORTED_ATTEMPTS = 100
"""The last attempt to be reported. Reports are events, and must not fill the history."""

# A result that is ready just before the timeout may reach the server just after it.
_OVERDUE_FRACTION = 0.9

# An attempt keeps its worker's slot until its thread ends, so the slots bound the threads. A
# smaller bound here would make attempts spend their timeouts in a queue.
_THREADS = ThreadPoolExecutor(sys.maxsize, thread_name_prefix="grove")

_CURRENT: contextvars.ContextVar["Attempt"] = contextvars.ContextVar("attempt")

State = Literal["running", "returned", "raised", "interrupted"]


class Report(TypedDict):
    """The signal by which a worker reports an attempt whose outcome the server may refuse."""

    step: str
    attempt: int
    state: State
    result: str | None
    """The result as JSON, if the function returned."""


def is_compensable() -> bool:
    return activity.info().activity_id.startswith(COMPENSABLE)


class Attempt:
    """One attempt at an activity. It heartbeats while the function runs, and lets that finish."""

    def __init__(self) -> None:
        self._info = activity.info()
        self._loop = asyncio.get_running_loop()
        timeout = self._info.start_to_close_timeout
        self._timeout_seconds = timeout.total_seconds() if timeout else float("inf")
        self._began = self._loop.time()
        self._dropped_by_server: asyncio.Future[None] = self._loop.create_future()
        self._on_thread = False
        self.heartbeat_details: Sequence[Any] = self._info.heartbeat_details

    async def call(self, function: Callable[[], Any]) -> Any:
        """Call the function and return its result. One that is not `async` runs on a thread."""
        if inspect.iscoroutinefunction(function):
            return await function()
        self._on_thread = True
        try:
            context = contextvars.copy_context()
            result = await self._loop.run_in_executor(_THREADS, context.run, function)
        finally:
            self._on_thread = False
        return await result if inspect.isawaitable(result) else result

    async def supervise(self, awaitable: Awaitable[RawValue]) -> RawValue:
        """Return the outcome of the work, which is interrupted only if no one can use it."""
        _CURRENT.set(self)
        work = asyncio.ensure_future(awaitable)
        reporting = asyncio.create_task(self._report_if_overdue(work))
        heartbeat_timeout = self._info.heartbeat_timeout
        interval = min(HEARTBEAT_INTERVAL, heartbeat_timeout or HEARTBEAT_INTERVAL) / 4
        cancellation = None
        while not reporting.done():
            if heartbeat_timeout:
                activity.heartbeat(*self.heartbeat_details)
            try:
                await asyncio.wait([reporting], timeout=interval.total_seconds())
            except asyncio.CancelledError:
                # The SDK cancels once, and gives a reason. Anything else ends the attempt now.
                if cancellation or not (cancellation := activity.cancellation_details()):
                    work.cancel()
                    reporting.cancel()
                    raise
                if cancellation.timed_out or cancellation.not_found:
                    self._dropped_by_server.set_result(None)
            if cancellation is None:
                continue
            stopping = activity.is_worker_shutdown()
            timed_out = self._has_used(1) or self._dropped_by_server.done()
            if self._on_thread:
                # A thread cannot be stopped. Giving up on it would only have its work repeated.
                interrupt = stopping and timed_out
            else:
                # A workflow that asks to cancel still needs the result, to compensate it.
                interrupt = stopping or timed_out or not cancellation.cancel_requested
            if interrupt and not work.cancelling():
                work.cancel()
        return work.result()

    def _has_used(self, fraction_of_timeout: float) -> bool:
        return self._loop.time() - self._began >= self._timeout_seconds * fraction_of_timeout

    async def _report_if_overdue(self, work: asyncio.Future[RawValue]) -> None:
        ends: list[asyncio.Future[Any]] = [work, self._dropped_by_server]
        seconds = self._timeout_seconds * _OVERDUE_FRACTION
        await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            await self._report("running")
            await asyncio.wait([work])
        elif not (
            work.cancelled() or self._dropped_by_server.done() or self._has_used(_OVERDUE_FRACTION)
        ):
            return
        if work.cancelled():
            await self._report("interrupted")
        elif (error := work.exception()) is None:
            await self._report("returned", work.result().payload.data.decode() or "null")
        elif (result := wire.misfit_result(error)) is not None:
            await self._report("returned", result)
        else:
            await self._report("raised")

    async def _report(self, state: State, result: str | None = None) -> None:
        info = self._info
        if not (is_compensable() and info.workflow_id and info.attempt <= MAX_REPORTED_ATTEMPTS):
            return
        step = info.activity_id.removeprefix(COMPENSABLE)
        report = Report(step=step, attempt=info.attempt, state=state, result=result)
        run = activity.client().get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id)
        try:
            await run.signal(REPORT_SIGNAL, wire.pack(report))
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:  # The run has ended.
                activity.logger.warning("Cannot report an overdue attempt: %s", error.message)


class HeartbeatDetailsKeeper(Interceptor):
    """Makes the worker's heartbeats repeat the function's own details, which they would erase."""

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next)


class _Inbound(ActivityInboundInterceptor):
    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        super().init(_Outbound(outbound))


class _Outbound(ActivityOutboundInterceptor):
    def heartbeat(self, *details: Any) -> None:
        super().heartbeat(*details)
        if attempt := _CURRENT.get(None):
            attempt.heartbeat_details = details
