"""Runs one workflow from start to end, on an embedded server that skips time."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.api.testservice.v1 import LockTimeSkippingRequest, UnlockTimeSkippingRequest
from temporalio.client import Client, WorkflowHandle, WorkflowQueryRejectedError
from temporalio.client import Interceptor as ClientInterceptor
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor, Worker

import tt_persist
from tt_persist.grove._language.source import GroveError
from tt_persist.grove.runtime import NO_PAYLOAD, Activity, Module
from tt_persist.grove.runtime._attempts import is_compensable
from tt_persist.grove.runtime._flow import RUNNING_STEPS_QUERY

MAX_ATTEMPTS = 10
"""The limit on retries. With no backoff, a function could be called hundreds of times a second."""

_QUERY_TIMEOUT = timedelta(seconds=10)


@asynccontextmanager
async def embedded(
    modules: Sequence[Module], functions: Mapping[str, str], operations: Mapping[str, str]
) -> AsyncIterator[Client]:
    """Start a server with a worker for every module and every service, and yield its client.

    The mappings give the stub for each function and each operation that has one.
    """
    stand_ins = _stand_ins(modules, operations)
    trial = _Trial()
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(tt_persist.Server("memory://", time_skipping=True))
        client = await Client.connect(server.address, interceptors=[trial])
        workers = [
            await _stubbed(each, functions).worker(client)
            for each in modules
            if each.workflows or each.activities
        ]
        workers += [
            Worker(client, task_queue=queue, activities=list(activities.values()))
            for queue, activities in stand_ins.items()
        ]
        runs = [asyncio.create_task(worker.run()) for worker in workers]
        try:
            yield client
        finally:
            for attempt in trial.attempts:
                attempt.cancel()
            await asyncio.gather(*runs, *(worker.shutdown() for worker in workers))


class _Trial(Interceptor, ClientInterceptor):
    """Intercepts the activities of a local run, and keeps the attempts that are running.

    It is also a client interceptor, because workers inherit those from their client.
    """

    def __init__(self) -> None:
        self.attempts: set[asyncio.Task[Any]] = set()

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _TrialAttempt(next, self.attempts)


class _TrialAttempt(ActivityInboundInterceptor):
    """Limits the retries, and keeps time from being skipped past an overdue function."""

    def __init__(self, next: ActivityInboundInterceptor, attempts: set[asyncio.Task[Any]]) -> None:
        super().__init__(next)
        self._attempts = attempts

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        number = activity.info().attempt
        limit = f"a local run stops after {MAX_ATTEMPTS} attempts"
        if number > MAX_ATTEMPTS:
            raise ApplicationError(f"it keeps timing out; {limit}", non_retryable=True)
        task = asyncio.current_task()
        assert task
        self._attempts.add(task)
        task.add_done_callback(self._attempts.discard)
        try:
            async with _holding_time():
                return await super().execute_activity(input)
        except Exception as error:
            if number < MAX_ATTEMPTS or getattr(error, "non_retryable", False):
                raise
            raise ApplicationError(f"{error} ({limit})", non_retryable=True) from error


@asynccontextmanager
async def _holding_time() -> AsyncIterator[None]:
    """Lock time skipping while an attempt that may have to be compensated runs.

    The server does not know that a compensation may be waiting for an overdue function.
    """
    if not is_compensable():
        yield
        return
    await activity.client().test_service.lock_time_skipping(LockTimeSkippingRequest())
    try:
        yield
    finally:
        with suppress(asyncio.CancelledError):  # Raising would lose the function's result.
            await asyncio.shield(skip_time(activity.client()))


async def skip_time(client: Client) -> None:
    await client.test_service.unlock_time_skipping(UnlockTimeSkippingRequest())


async def result_within(handle: WorkflowHandle[Any, Any], seconds: float | None) -> Any:
    """Return the workflow's result, or raise `GroveError` with the steps that keep it waiting."""
    try:
        return await asyncio.wait_for(handle.result(), seconds)
    except TimeoutError:
        message = f"the workflow did not end in {seconds:g} s"
    try:
        steps = await handle.query(RUNNING_STEPS_QUERY, rpc_timeout=_QUERY_TIMEOUT)
    except RPCError:
        raise GroveError(f"{message}, and no worker answers for it") from None
    except WorkflowQueryRejectedError:
        raise GroveError(f"{message}, and is paused") from None
    raise GroveError(f"{message}; steps under way: {', '.join(steps) or 'none'}")


def _stubbed(module: Module, stubs: Mapping[str, str]) -> Module:
    activities = {}
    for definition, each in module.activities.items():
        if each.function and each.function in stubs:
            stubbed = replace(each, function=stubs[each.function])
            activities[_stand_in(each.name, stubbed)] = stubbed
        else:
            activities[definition] = each
    return replace(module, activities=activities)


def _stand_ins(
    modules: Sequence[Module], stubs: Mapping[str, str]
) -> dict[str, dict[str, Callable[..., Any]]]:
    """Return activities that stand in for the services' operations, by task queue and name."""
    operations = [each for module in modules for each in module.operations.items()]
    served = {module.task_queue for module in modules if module.workflows or module.activities}
    stand_ins: defaultdict[str, dict[str, Callable[..., Any]]] = defaultdict(dict)
    # The stubbed operations come last, so that they win where two services name one activity.
    for label, operation in sorted(operations, key=lambda each: each[0] in stubs):
        if operation.task_queue not in served:
            stubbed = replace(operation, function=stubs.get(label))
            stand_ins[operation.task_queue][operation.name] = _stand_in(label, stubbed)
        elif label in stubs:
            raise GroveError(f"cannot stub '{label}': a module serves {operation.task_queue}")
    return stand_ins


def _stand_in(label: str, operation: Activity[Any, Any]) -> Callable[..., Any]:
    if operation.function:
        operation.find_function()

    @activity.defn(name=operation.name)
    async def stand_in(payload: RawValue = NO_PAYLOAD) -> RawValue:
        if not operation.function:
            message = f"{label} has no worker in a local run; pass --stub {label}=MODULE.FUNCTION"
            raise ApplicationError(message, non_retryable=True)
        return await operation.perform(payload)

    return stand_in
