"""The SDK's time-skipping environment, on a server in this process."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from google.protobuf.empty_pb2 import Empty
from temporalio import client as sdk
from temporalio import worker
from temporalio.api.testservice import v1 as api
from temporalio.client import ActivityHandle, Client, WorkflowHandle
from temporalio.exceptions import ApplicationError
from temporalio.testing import WorkflowEnvironment

_HandleT = TypeVar("_HandleT", WorkflowHandle[Any, Any], ActivityHandle[Any])


class SkippingEnvironment(WorkflowEnvironment):
    """An environment like that of `start_time_skipping`, which the SDK ties to a subprocess."""

    def __init__(self, client: Client) -> None:
        config = client.config()
        config["interceptors"] = [*config["interceptors"], _Skipping(self)]
        super().__init__(Client(**config))
        self._skips_for_results = True

    @property
    def supports_time_skipping_v1(self) -> bool:
        return True

    async def sleep(self, duration: timedelta | float) -> None:
        span = duration if isinstance(duration, timedelta) else timedelta(seconds=duration)
        request = api.SleepRequest()
        request.duration.FromTimedelta(span)
        await self.client.test_service.unlock_time_skipping_with_sleep(request)

    async def get_current_time(self, handle: WorkflowHandle[Any, Any] | None = None) -> datetime:
        response = await self.client.test_service.get_current_time(Empty())
        return response.time.ToDatetime(tzinfo=UTC)

    @contextlib.contextmanager
    def auto_time_skipping_disabled(self) -> Iterator[None]:
        before, self._skips_for_results = self._skips_for_results, False
        try:
            yield
        finally:
            self._skips_for_results = before

    @contextlib.asynccontextmanager
    async def _unlocked(self) -> AsyncIterator[None]:
        if not self._skips_for_results:
            yield
            return
        await self.client.test_service.unlock_time_skipping(api.UnlockTimeSkippingRequest())
        try:
            yield
        finally:
            await self.client.test_service.lock_time_skipping(api.LockTimeSkippingRequest())


class _Skipping(sdk.Interceptor, worker.Interceptor):
    """The interceptor that gives a client, and the workers made from it, the two below."""

    def __init__(self, environment: SkippingEnvironment) -> None:
        self._environment = environment

    def intercept_client(self, next: sdk.OutboundInterceptor) -> sdk.OutboundInterceptor:
        return _SkipForResults(next, self._environment)

    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return _FailOnAssertion


class _FailOnAssertion(worker.WorkflowInboundInterceptor):
    """An interceptor by which a failed `assert` fails the workflow, and is not retried for ever."""

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        return await _failing_on_assertion(super().execute_workflow(input))

    async def handle_signal(self, input: worker.HandleSignalInput) -> None:
        await _failing_on_assertion(super().handle_signal(input))


async def _failing_on_assertion(work: Awaitable[Any]) -> Any:
    try:
        return await work
    except AssertionError as error:
        raise ApplicationError(str(error), type="AssertionError", non_retryable=True) from error


class _SkipForResults(sdk.OutboundInterceptor):
    def __init__(self, next: sdk.OutboundInterceptor, environment: SkippingEnvironment) -> None:
        super().__init__(next)
        self._environment = environment

    async def start_workflow(self, input: sdk.StartWorkflowInput) -> WorkflowHandle[Any, Any]:
        return self._skipping(await super().start_workflow(input))

    async def start_activity(self, input: sdk.StartActivityInput) -> ActivityHandle[Any]:
        return self._skipping(await super().start_activity(input))

    def _skipping(self, handle: _HandleT) -> _HandleT:
        wait_for_result = handle.result

        async def result(**options: Any) -> Any:
            async with self._environment._unlocked():
                return await wait_for_result(**options)

        handle.result = result  # type: ignore[method-assign]
        return handle
