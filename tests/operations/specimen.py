"""A database with running and closed runs of every kind. `make fixture-db` runs this."""

import asyncio
import contextlib
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from unittest import mock

from sqlalchemy import NullPool, create_engine
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest
from temporalio.api.workflowservice.v1 import SetWorkerDeploymentCurrentVersionRequest
from temporalio.client import (
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleIntervalSpec,
    SchedulePolicy,
    ScheduleSpec,
    ScheduleState,
    WorkflowFailureError,
)
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from tests.batches.test_batches import describe as describe_batch
from tests.batches.test_batches import finished as finished_batch
from tests.batches.test_batches import start as start_batch
from tests.operations.workload import (
    CENTURY,
    QUEUE,
    RESULTS,
    UNSERVED_QUEUE,
    Flow,
    attempt,
    catch,
    flows,
    for_each,
    serving_in_the_past,
)
from tests.schedules.support import until
from tt_persist import Outbox, snapshot
from tt_persist.backends.maintenance.copying import back_up
from tt_persist.ownership._shard_queues.immediate_queue import ImmediateQueue
from tt_persist.streams import StreamClient

RUNNING = flows(len(RESULTS))
CLOSED = {
    "completed": "COMPLETED",
    "failed": "FAILED",
    "cancelled": "CANCELED",
    "terminated": "TERMINATED",
    "timed-out": "TIMED_OUT",
    "continued": "COMPLETED",
    "reset": "COMPLETED",
}
BATCHED = ("batched-0", "batched-1")
LARGE_MEMO = "too large to travel inside the state " * 20


async def write_specimen(path):
    with tempfile.TemporaryDirectory() as directory:
        url = f"sqlite:///{directory}/live.db"
        async with serving_in_the_past(url, search_attributes={"Colour": "Keyword"}) as client:
            await for_each(catch, client, RUNNING)
            await _add_closed(client)
            await _add_properties(client)
            await _add_schedules(client)
            await _add_batches(client)
            await _add_feeds(client)
            await _add_deployment(client)
            await _add_standalone_activities(client)
            await _add_endpoint(client)
            await client.start_workflow(Flow.run, "done", id="unstarted", task_queue=UNSERVED_QUEUE)
            _request(url, Outbox().signal_workflow, Flow.tell, "unheard", id="nobody")
            await until(lambda: snapshot(url), _is_at_rest)
            # As if the server had stopped between a commit and its tasks.
            with mock.patch.object(ImmediateQueue, "offer"):
                await client.start_workflow(Flow.run, "done", id="undispatched", task_queue=QUEUE)
                async with StreamClient(client) as feeds:
                    await feeds.channel("bell").notify(7)
        _request(url, Outbox().start_workflow, Flow.run, "done", id="requested", task_queue=QUEUE)
        await back_up(url, path)


def _is_at_rest(stored):
    return not stored["queue_tasks"] and all(row["failure"] for row in stored["outbox"])


def _request(url, call, *arguments, **options):
    with create_engine(url, poolclass=NullPool).begin() as connection:
        call(connection, *arguments, **options)


async def _add_closed(client):
    async def start(workflow_id, mode, **options):
        return await client.start_workflow(
            Flow.run, mode, id=workflow_id, task_queue=QUEUE, **options
        )

    await start("completed", "done")
    await start("failed", "failing")
    await start("continued", "continuing")
    await start("timed-out", "waiting", run_timeout=timedelta(milliseconds=50))
    await (await start("cancelled", "waiting")).cancel()
    await (await start("terminated", "waiting")).terminate()
    await (await start("reset", "done")).result()
    reset = {"reset_operation": {"options": {"first_workflow_task": {}}}}
    await start_batch(client, "closed", executions=_executions("reset"), **reset)
    assert await finished_batch(client, "closed") == (1, 1, 0)
    for workflow_id in CLOSED:
        with contextlib.suppress(WorkflowFailureError):
            await client.get_workflow_handle(workflow_id).result()


async def _add_properties(client):
    colour = SearchAttributePair(SearchAttributeKey.for_keyword("Colour"), "green")
    attributes, memo = TypedSearchAttributes([colour]), {"note": LARGE_MEMO}
    await catch(client, "described", "waiting", search_attributes=attributes, memo=memo)
    await client.get_workflow_handle("described").execute_update(Flow.echo, "kept", id="first")


async def _add_schedules(client):
    """One is paused while its workflow runs. The other has one action left, which comes due."""
    spec = ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(days=100))])
    for name, mode, state in (
        ("paused", "waiting", ScheduleState(paused=True)),
        ("due", "done", ScheduleState(limited_actions=True, remaining_actions=1)),
    ):
        action = ScheduleActionStartWorkflow(Flow.run, mode, id=name, task_queue=QUEUE)
        schedule = Schedule(action, spec, SchedulePolicy(catchup_window=CENTURY), state)
        await client.create_schedule(name, schedule, trigger_immediately=state.paused)
    await until(client.get_schedule_handle("paused").describe, lambda d: d.info.recent_actions)


async def _add_batches(client):
    """Its rate lets this one terminate its first workflow only."""
    await for_each(catch, client, dict.fromkeys(BATCHED, "waiting"))
    slowly = {"termination_operation": {"identity": "operator"}, "max_operations_per_second": 1e-4}
    await start_batch(client, "open", executions=_executions(*BATCHED), **slowly)
    await until(lambda: describe_batch(client, "open"), lambda d: d.complete_operation_count)


async def _add_feeds(client):
    async with StreamClient(client) as feeds:
        shared = await feeds.create_stream("shared", str)
        producer = await shared.producer("specimen")
        for word in ("truncated", "one", "two"):
            await producer.append(word)
        await shared.truncate(1)
        await catch(client, "subscribed", "subscribed")


async def _add_deployment(client):
    """One of its versions is current, and the other is draining."""
    for build_id in ("draining", "current"):
        request = SetWorkerDeploymentCurrentVersionRequest(
            namespace="default", deployment_name="kept", build_id=build_id, allow_no_pollers=True
        )
        await client.workflow_service.set_worker_deployment_current_version(request)


async def _add_standalone_activities(client):
    """One is terminated, and the other waits for a worker."""
    options = {"task_queue": UNSERVED_QUEUE, "start_to_close_timeout": timedelta(minutes=1)}
    await (await client.start_activity(attempt, 1, id="terminated-job", **options)).terminate()
    await client.start_activity(attempt, 1, id="waiting-job", **options)


async def _add_endpoint(client):
    target = {"worker": {"namespace": "default", "task_queue": QUEUE}}
    request = CreateNexusEndpointRequest(spec={"name": "kept", "target": target})
    await client.operator_service.create_nexus_endpoint(request)


def _executions(*workflow_ids):
    return [WorkflowExecution(workflow_id=workflow_id) for workflow_id in workflow_ids]


if __name__ == "__main__":
    file = Path(sys.argv[1]).absolute()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.unlink(missing_ok=True)
    asyncio.run(write_specimen(file))
    print(f"Wrote {file}")
