import asyncio
from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import BatchOperationState, EventType
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from tests.cluster.wired import WiredCluster
from tests.schedules.support import QUEUE, Job, until, working
from tt_persist import Limits, Server
from tt_persist._api.errors import Unavailable
from tt_persist._cluster.transport import Transport
from tt_persist._kinds.base.engine import HistoryDependencies
from tt_persist._kinds.batch import machine as batch
from tt_persist._kinds.workflow.api.workflows import SIGNAL_WORKFLOW
from tt_persist.backends.memory.visibility import MemoryVisibilityStore
from tt_persist.errors import StoreUnavailable
from tt_persist.testing import Cluster
from tt_persist.testing._environment import SkippingEnvironment

ALL = "WorkflowType = 'Job'"
SIGNAL = {"signal_operation": {"signal": "ping", "identity": "operator"}}


async def count_is(client, query, expected):
    await until(lambda: client.count_workflows(query), lambda found: found.count == expected)


async def start_jobs(client, count, order="wait", prefix="job"):
    jobs = await asyncio.gather(
        *(
            client.start_workflow(Job.run, order, id=f"{prefix}-{n}", task_queue=QUEUE)
            for n in range(count)
        )
    )
    await count_is(client, f"WorkflowId STARTS_WITH '{prefix}'", count)
    return jobs


async def have_begun(jobs):
    await until(
        lambda: asyncio.gather(*(job.describe() for job in jobs)),
        lambda described: all(each.history_length == 4 for each in described),
    )


async def start(client, job_id="b", **fields):
    fields = {"namespace": "default", "job_id": job_id, "reason": "tidying", **fields}
    await client.workflow_service.start_batch_operation(api.StartBatchOperationRequest(**fields))


async def describe(client, job_id="b"):
    request = api.DescribeBatchOperationRequest(namespace="default", job_id=job_id)
    return await client.workflow_service.describe_batch_operation(request)


async def finished(client, job_id="b"):
    """The total, and how many succeeded and failed."""
    done = await until(lambda: describe(client, job_id), lambda d: d.HasField("close_time"))
    assert done.state == BatchOperationState.BATCH_OPERATION_STATE_COMPLETED
    return done.total_operation_count, done.complete_operation_count, done.failure_operation_count


async def listed(client):
    request = api.ListBatchOperationsRequest(namespace="default")
    response = await client.workflow_service.list_batch_operations(request)
    return sorted(each.job_id for each in response.operation_info)


async def signal_counts(jobs):
    signalled = EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED
    histories = await asyncio.gather(*(job.fetch_history() for job in jobs))
    return [sum(event.event_type == signalled for event in each.events) for each in histories]


async def test_each_operation_reaches_every_match_and_no_other(db_url):
    async with Server(db_url) as server, working(server.address) as client:
        jobs = await start_jobs(client, 25)
        (spared,) = await start_jobs(client, 1, prefix="spared")
        query = "WorkflowId STARTS_WITH 'job'"
        paced = {"max_operations_per_second": 50}

        await start(client, "signal", visibility_query=query, **paced, **SIGNAL)
        assert await finished(client, "signal") == (25, 25, 0)
        assert await signal_counts([*jobs, spared]) == [1] * 25 + [0]

        some = "WorkflowId STARTS_WITH 'job-1'"
        await start(client, "cancel", visibility_query=some, cancellation_operation={})
        assert await finished(client, "cancel") == (11, 11, 0)
        await count_is(client, "ExecutionStatus = 'Canceled'", 11)

        await start(client, "terminate", visibility_query=query, **paced, termination_operation={})
        assert await finished(client, "terminate") == (14, 14, 0)
        await count_is(client, "ExecutionStatus = 'Terminated'", 14)

        await start(client, "delete", visibility_query=query, deletion_operation={})
        assert await finished(client, "delete") == (25, 25, 0)
        await count_is(client, ALL, 1)
        assert (await spared.describe()).status == WorkflowExecutionStatus.RUNNING
        await until(lambda: listed(client), ["cancel", "delete", "signal", "terminate"].__eq__)


@pytest.mark.parametrize(
    "options", [{"first_workflow_task": {}}, {"last_workflow_task": {}}, {"workflow_task_id": 4}]
)
async def test_a_reset_does_not_go_on_to_the_runs_that_it_makes(options):
    async with Server("memory://") as server, working(server.address) as client:
        await start_jobs(client, 12, "count")
        await count_is(client, "ExecutionStatus = 'Completed'", 12)
        reset = {"reset_operation": {"options": options}, "max_operations_per_second": 40}
        await start(client, visibility_query=ALL, **reset)
        assert await finished(client) == (12, 12, 0)
        await count_is(client, "ExecutionStatus = 'Completed'", 24)


class Overtaking(Transport):
    """Before a batch first reaches a workflow, every open one continues as new, and is listed."""

    client = None

    async def send(self, source, address, method, target, request):
        if self.client and source.startswith("history") and target.name.startswith("job"):
            client, self.client = self.client, None
            await start_jobs(client, 1, prefix="job-9-late")
            for number in range(6):
                await client.get_workflow_handle(f"job-{number}").signal(Job.tell, "continue")
            await count_is(client, "ExecutionStatus = 'ContinuedAsNew'", 6)
            await count_is(client, "ExecutionStatus = 'Running'", 7)
            await have_begun([client.get_workflow_handle(f"job-{n}") for n in range(6)])
        return await super().send(source, address, method, target, request)


@pytest.mark.parametrize(
    ("operation", "query", "expected"),
    [
        ({"termination_operation": {}}, "ExecutionStatus = 'Terminated'", 6),
        ({"cancellation_operation": {}}, "ExecutionStatus = 'Canceled'", 6),
        (SIGNAL, "ExecutionStatus = 'Running'", 7),
        (
            {"reset_operation": {"options": {"workflow_task_id": 4}}},
            "ExecutionStatus = 'Terminated'",
            6,
        ),
        ({"deletion_operation": {}}, "ExecutionStatus = 'Running'", 1),
    ],
    ids=["terminate", "cancel", "signal", "reset", "delete"],
)
async def test_workflows_that_continue_as_new_meanwhile_are_reached_once(
    operation, query, expected
):
    transport = Overtaking()
    limits = Limits(shortest_run_ms=0)
    async with (
        WiredCluster(transport=transport, limits=limits) as cluster,
        working(cluster.address) as client,
    ):
        jobs = await start_jobs(client, 6)
        await have_begun(jobs)
        transport.client = client
        running = "ExecutionStatus = 'Running'"
        await start(client, visibility_query=running, max_operations_per_second=5, **operation)
        assert await finished(client) == (6, 6, 0)
        await count_is(client, query, expected)
        late = await client.get_workflow_handle("job-9-late-0").describe()
        assert late.status == WorkflowExecutionStatus.RUNNING
        if operation is SIGNAL:
            assert await signal_counts(jobs) == [1] * 6


async def test_a_reset_counts_a_workflow_once_and_a_deletion_takes_all_its_runs(db_url):
    async with Server(db_url) as server, working(server.address) as client:
        for number in range(9):
            await client.execute_workflow(
                Job.run, "count", id=f"job-{number % 3}", task_queue=QUEUE
            )
        await count_is(client, "ExecutionStatus = 'Completed'", 9)
        fields = {"visibility_query": ALL, "max_operations_per_second": 24}
        await start(client, "reset", reset_operation={"options": {"workflow_task_id": 4}}, **fields)
        assert await finished(client, "reset") == (3, 3, 0)
        await count_is(client, "ExecutionStatus = 'Completed'", 12)
        await start(client, "delete", deletion_operation={}, **fields)
        assert await finished(client, "delete") == (12, 12, 0)
        await count_is(client, ALL, 0)


@pytest.mark.parametrize("ahead_ns", [0, 60 * 10**9], ids=["same clock", "clock ahead"])
async def test_it_reaches_what_started_just_before_it_and_nothing_started_after(
    ahead_ns, monkeypatch
):
    now_ns = HistoryDependencies.now_ns
    async with Cluster(shards=1, background=False) as cluster:
        client = await Client.connect(cluster.address)
        with monkeypatch.context() as patch:
            patch.setattr(HistoryDependencies, "now_ns", lambda deps: now_ns(deps) + ahead_ns)
            before = await client.start_workflow(Job.run, "wait", id="before", task_queue=QUEUE)
        await start(client, visibility_query=ALL, termination_operation={})
        after = await client.start_workflow(Job.run, "wait", id="after", task_queue=QUEUE)
        while not (await describe(client)).HasField("close_time"):
            await cluster.settle()
            await asyncio.sleep(0.05)
        assert await finished(client) == (1, 1, 0)
        statuses = [(await job.describe()).status.name for job in (before, after)]
        assert statuses == ["TERMINATED", "RUNNING"]


@pytest.mark.parametrize("crashes", [False, True])
async def test_it_waits_for_lists_however_far_they_lag(crashes, monkeypatch):
    write, held_back = MemoryVisibilityStore.write, {"job-0", "job-3"}

    async def write_unless_held_back(store, changes):
        if held_back & {change.workflow_id for change in changes}:
            raise StoreUnavailable("busy")
        await write(store, changes)

    monkeypatch.setattr(MemoryVisibilityStore, "write", write_unless_held_back)
    async with Cluster(history=2) as cluster:
        client = await Client.connect(cluster.address)
        jobs = [
            await client.start_workflow(Job.run, "wait", id=f"job-{n}", task_queue=QUEUE)
            for n in range(5)
        ]
        await start(client, visibility_query=ALL, **SIGNAL)
        if crashes:
            await cluster.crash(cluster.owner("history", "job-0"))
        await asyncio.sleep(1.5)
        # What starts later is not waited for, or a busy server would hold the batch for ever.
        held_back.clear()
        await count_is(client, ALL, 5)
        held_back.add("later")
        await client.start_workflow(Job.run, "wait", id="later", task_queue=QUEUE)
        assert await finished(client) == (5, 5, 0)
        assert await signal_counts(jobs) == [1] * 5


async def test_a_batch_that_was_begun_in_the_default_order_goes_on_in_it(monkeypatch):
    """Release 0.1.0 stored no cursor."""
    begin = batch.start

    def begin_without_cursor(run, *arguments):
        begin(run, *arguments)
        run.state.ClearField("cursor")

    monkeypatch.setattr(batch, "start", begin_without_cursor)
    async with Server("memory://") as server:
        client = await Client.connect(server.address)
        jobs = await start_jobs(client, 7)
        await start(client, visibility_query=ALL, max_operations_per_second=15, **SIGNAL)
        assert await finished(client) == (7, 7, 0)
        assert await signal_counts(jobs) == [1] * 7


async def test_a_list_counts_the_workflows_that_could_not_be_signalled():
    async with Server("memory://") as server:
        client = await Client.connect(server.address)
        jobs = await start_jobs(client, 3)
        await jobs[2].terminate()
        names = ["job-0", "job-0", "job-1", "job-2", "absent"]
        await start(client, executions=[{"workflow_id": name} for name in names], **SIGNAL)
        assert await finished(client) == (5, 3, 2)
        assert await signal_counts(jobs) == [1, 1, 0]
        described = await describe(client)
        assert (described.identity, described.reason) == ("operator", "tidying")


async def test_a_restart_resumes_it(sql_url):
    async with Server(sql_url) as server:
        client = await Client.connect(server.address)
        await start_jobs(client, 20)
        await start(client, visibility_query=ALL, max_operations_per_second=20, **SIGNAL)
        await until(lambda: describe(client), lambda d: d.complete_operation_count)
    async with Server(sql_url) as server:
        client = await Client.connect(server.address)
        assert await finished(client) == (20, 20, 0)
        jobs = [client.get_workflow_handle(f"job-{n}") for n in range(20)]
        assert await signal_counts(jobs) == [1] * 20


class LosingReplies(Transport):
    """Signals are delivered, but their senders do not learn of it."""

    losing = True
    lost = 0

    async def send(self, source, address, method, target, request):
        response = await super().send(source, address, method, target, request)
        if self.losing and method is SIGNAL_WORKFLOW and request.signal_name == "ping":
            self.lost += 1
            raise Unavailable("the reply was lost")
        return response


async def test_a_crash_in_mid_page_signals_no_workflow_twice():
    transport = LosingReplies()
    async with WiredCluster(history=2, transport=transport) as cluster:
        async with working(cluster.address) as client:
            jobs = await start_jobs(client, 5)
            await start(client, executions=[{"workflow_id": job.id} for job in jobs], **SIGNAL)
            await until(lambda: signal_counts(jobs), ([1] * 5).__eq__)
            await jobs[0].signal(Job.tell, "continue")
            await until(jobs[0].describe, lambda d: d.run_id != jobs[0].result_run_id)
        await cluster.crash(cluster.owner("history", "b"))
        assert transport.lost >= 5
        transport.losing = False
        assert await finished(client) == (5, 5, 0)
        assert await signal_counts(jobs) == [0, 1, 1, 1, 1]


async def test_it_keeps_its_pace_can_be_stopped_and_goes_after_retention():
    server = Server("memory://", time_skipping=True, retention=timedelta(days=1))
    async with server, working(server.address) as client:
        jobs = await start_jobs(client, 10)
        await have_begun(jobs)
        environment = SkippingEnvironment(client)
        await start(client, visibility_query=ALL, max_operations_per_second=0.001, **SIGNAL)
        await environment.sleep(2500)
        stop = api.StopBatchOperationRequest(namespace="default", job_id="b", reason="enough")
        await client.workflow_service.stop_batch_operation(stop)
        await environment.sleep(10_000)
        stopped = await describe(client)
        assert stopped.state == BatchOperationState.BATCH_OPERATION_STATE_FAILED
        assert (stopped.total_operation_count, stopped.complete_operation_count) == (10, 3)
        assert sum(await signal_counts(jobs)) == 3
        await until(lambda: listed(client))
        await environment.sleep(timedelta(days=1))
        await until(lambda: listed(client), [].__eq__)


async def test_bad_requests_are_refused():
    async with Server("memory://") as server:
        client = await Client.connect(server.address)
        good = {"visibility_query": ALL, **SIGNAL}
        for fields, cause in [
            ({"visibility_query": ALL}, "operation is not set"),
            ({"visibility_query": ALL, "delete_activities_operation": {}}, "does not support"),
            ({"visibility_query": ALL, "reset_operation": {}}, "missing target"),
            ({"visibility_query": ALL, "signal_operation": {}}, "SignalName"),
            (good | {"visibility_query": " "}, "Exactly one"),
            (good | {"executions": [{"workflow_id": "w"}]}, "Exactly one"),
            (good | {"visibility_query": "Nonsense = 1"}, "not a valid search attribute"),
            (good | {"visibility_query": "ORDER BY StartTime"}, "no GROUP BY or ORDER BY"),
            (good | {"max_operations_per_second": float("nan")}, "must be a number"),
            (good | {"reason": ""}, "Reason"),
        ]:
            with pytest.raises(RPCError, match=cause) as caught:
                await start(client, **fields)
            assert caught.value.status == RPCStatusCode.INVALID_ARGUMENT
        await start(client, **good)
        assert await finished(client) == (0, 0, 0)
        with pytest.raises(RPCError, match="already exists"):
            await start(client, **good)
