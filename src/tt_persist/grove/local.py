"""One workflow from start to end, on a server of its own that skips time."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.api.testservice.v1 import UnlockTimeSkippingRequest
from temporalio.client import Client, WorkflowHandle
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import Worker

import tt_persist
from tt_persist.grove.language.source import GroveError
from tt_persist.grove.runtime import NO_PAYLOAD, Activity, Module
from tt_persist.grove.runtime.flow import RUNNING_STEPS_QUERY

_QUERY_TIMEOUT = timedelta(seconds=10)


@asynccontextmanager
async def embedded(modules: Sequence[Module], stubs: Mapping[str, str]) -> AsyncIterator[Client]:
    """A client of a new server, with a worker for every module and every service."""
    stand_ins = _stand_ins(modules, stubs)
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(tt_persist.Server("memory://", time_skipping=True))
        client = await Client.connect(server.address)
        workers = [
            await each.worker(client) for each in modules if each.workflows or each.activities
        ]
        workers += [
            Worker(client, task_queue=queue, activities=list(activities.values()))
            for queue, activities in stand_ins.items()
        ]
        runs = [asyncio.create_task(worker.run()) for worker in workers]
        try:
            yield client
        finally:
            await asyncio.gather(*runs, *(worker.shutdown() for worker in workers))


async def skip_time(client: Client) -> None:
    await client.test_service.unlock_time_skipping(UnlockTimeSkippingRequest())


async def result_within(handle: WorkflowHandle[Any, Any], seconds: float | None) -> Any:
    try:
        return await asyncio.wait_for(handle.result(), seconds)
    except TimeoutError:
        message = f"the workflow did not end in {seconds:g} s"
    try:
        steps = await handle.query(RUNNING_STEPS_QUERY, rpc_timeout=_QUERY_TIMEOUT)
    except RPCError:
        raise GroveError(f"{message}, and no worker answers for it") from None
    raise GroveError(f"{message}; steps under way: {', '.join(steps) or 'none'}")


def _stand_ins(
    modules: Sequence[Module], stubs: Mapping[str, str]
) -> dict[str, dict[str, Callable[..., Any]]]:
    """Activities for the services' operations, by task queue and name."""
    operations = [each for module in modules for each in module.operations.items()]
    labels = sorted({label for label, _ in operations})
    for label in stubs:
        if label not in labels:
            known = ", ".join(labels) or "none"
            raise GroveError(f"cannot stub '{label}'; the services' operations are: {known}")
    served = {module.task_queue for module in modules if module.workflows or module.activities}
    stand_ins: defaultdict[str, dict[str, Callable[..., Any]]] = defaultdict(dict)
    # Stubbed ones last, so that they win where two services name one activity.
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
