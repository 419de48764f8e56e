"""A task's scheduling and its start in one commit, and the way through a transfer task."""

import asyncio
import contextlib
import itertools

import pytest
from temporalio.api.enums.v1 import EventType, PendingActivityState

from tests.cluster.nodes import ALL_ROLES, restarted, running
from tests.matching.virtual_time import in_virtual_time
from tests.scenarios import commands
from tt_persist._api.errors import AlreadyExists, Unavailable
from tt_persist._cluster.calls import Target
from tt_persist.errors import CorruptData, OutcomeUnknown, StoreUnavailable

QUEUE = {"name": "orders"}
EXECUTION = {"workflow_id": "order"}
STICKY = commands.sticky_queue("orders")
ONE_PROCESS = [ALL_ROLES]
SEPARATE_ROLES = [["frontend"], ["history"], ["matching"]]
ONE_ATTEMPT = {"retry_policy": {"maximum_attempts": 1}, "start_to_close_timeout": commands.SECOND}
on_both_paths = pytest.mark.parametrize("processes", [ONE_PROCESS, SEPARATE_ROLES])


async def settle():
    await asyncio.sleep(0.001)


async def waiting_poll(application, kind="Workflow", queue=QUEUE, **fields):
    poll = application.send(f"Poll{kind}TaskQueue", task_queue=queue, **fields)
    await settle()
    return poll


def start(application, name="order", **fields):
    return application.call(
        "StartWorkflowExecution",
        workflow_id=name,
        workflow_type={"name": "Order"},
        task_queue=QUEUE,
        request_id=application.nodes[0].deps.new_id(),
        **fields,
    )


async def first_task(application):
    await start(application)
    return await application.call("PollWorkflowTaskQueue", task_queue=QUEUE)


def complete(application, task, *made, **fields):
    return application.call(
        "RespondWorkflowTaskCompleted", task_token=task.task_token, commands=made, **fields
    )


def activity(activity_id="a", **fields):
    return commands.activity(activity_id, task_queue=QUEUE, **fields)


def signal(application):
    return application.call(
        "SignalWorkflowExecution", workflow_execution=EXECUTION, signal_name="news"
    )


def types_in(history):
    return [EventType.Name(each.event_type).removeprefix("EVENT_TYPE_") for each in history.events]


async def pending_activity(application):
    described = await application.call("DescribeWorkflowExecution", execution=EXECUTION)
    (pending,) = described.pending_activities
    return pending


def leave_during_start(application, poll, processes):
    """Cancel the poll while the commit that starts its task is in flight."""

    async def cancel_and_commit(commit):
        poll.cancel()
        await settle()
        await commit()

    async def skip_one(commit):
        application.executions.around = cancel_and_commit
        await commit()

    application.executions.around = cancel_and_commit if processes is ONE_PROCESS else skip_one


def delay_returns(application, seconds):
    send = application.transport.send

    async def send_late(source, address, method, *call):
        if method.name.startswith("Return"):
            await asyncio.sleep(seconds)
        return await send(source, address, method, *call)

    application.transport.send = send_late


@pytest.mark.parametrize(
    ("processes", "commits", "transfer_tasks"), [(ONE_PROCESS, 1, 0), (SEPARATE_ROLES, 2, 1)]
)
@in_virtual_time
async def test_a_waiting_poller_is_reserved_only_in_its_own_process(
    processes, commits, transfer_tasks
):
    async with running(*processes) as application:
        poll = await waiting_poll(application, identity="worker-7")
        await start(application)
        history = (await poll).history
        assert types_in(history)[1:] == ["WORKFLOW_TASK_SCHEDULED", "WORKFLOW_TASK_STARTED"]
        assert history.events[2].workflow_task_started_event_attributes.identity == "worker-7"
        counted = application.executions
        assert (counted.commits, counted.transfer_tasks) == (commits, transfer_tasks)


@on_both_paths
@in_virtual_time
async def test_a_started_event_counts_the_bytes_of_every_event_before_it(processes):
    async def sizes_in(poll):
        history = (await poll).history
        said = history.events.pop().workflow_task_started_event_attributes.history_size_bytes
        return said, history.ByteSize()

    async with running(*processes) as application:
        poll = await waiting_poll(application)
        await start(application, input=commands.blob(10))
        said, actual = await sizes_in(poll)
        assert said == pytest.approx(actual, rel=0.01)
        poll = await waiting_poll(application)
        await application.call(
            "ResetWorkflowExecution",
            workflow_execution=EXECUTION,
            workflow_task_finish_event_id=3,
            request_id="again",
        )
        said, actual = await sizes_in(poll)
        assert said == pytest.approx(actual, rel=0.01)


@in_virtual_time
async def test_tasks_beyond_the_waiting_pollers_go_through_transfer_tasks():
    async with running(ALL_ROLES) as application:
        task = await first_task(application)
        polls = [await waiting_poll(application, "Activity") for _ in range(2)]
        application.forget_counts()
        await complete(application, task, *map(activity, "abcd"))
        assert [(await poll).activity_id for poll in polls] == ["a", "b"]
        assert (application.executions.commits, application.executions.transfer_tasks) == (1, 2)
        later = [await (await waiting_poll(application, "Activity")) for _ in range(2)]
        assert [each.activity_id for each in later] == ["c", "d"]


@in_virtual_time
async def test_a_poller_gets_nothing_until_the_commit_is_durable():
    async def slowly(commit):
        await asyncio.sleep(1)
        assert not poll.done()
        await commit()

    async with running(ALL_ROLES) as application:
        poll = await waiting_poll(application)
        application.executions.around = slowly
        await start(application)
        assert (await poll).workflow_execution.workflow_id == "order"


@in_virtual_time
async def test_a_refused_commit_leaves_the_poller_waiting():
    async def refuse(commit):
        raise StoreUnavailable("no connection")

    async with running(ALL_ROLES) as application:
        poll = await waiting_poll(application)
        application.executions.around = refuse
        with pytest.raises(Unavailable):
            await start(application, "refused")
        await start(application)
        assert (await poll).workflow_execution.workflow_id == "order"
        poll = await waiting_poll(application)
        with pytest.raises(AlreadyExists):
            await start(application)
        await settle()
        assert not poll.done() and not application.transport.by_method["ReturnWorkflowTask"]
        poll.cancel()


@pytest.mark.parametrize("lands", [True, False])
@in_virtual_time
async def test_a_commit_in_doubt_costs_an_activity_no_attempt(lands):
    async def lose_the_connection(commit):
        if lands:
            await commit()
        raise OutcomeUnknown("the connection was lost")

    async with running(ALL_ROLES) as application:
        task = await first_task(application)
        poll = await waiting_poll(application, "Activity")
        application.executions.around = lose_the_connection
        with pytest.raises(Unavailable):
            await complete(application, task, activity(**ONE_ATTEMPT))
        if not lands:
            await complete(application, task, activity(**ONE_ATTEMPT))
        given = await poll
        assert given.attempt == 1
        await application.call("RespondActivityTaskCompleted", task_token=given.task_token)


@in_virtual_time
async def test_a_caller_that_leaves_during_the_commit_strands_no_task():
    async def cancel_and_commit(commit):
        starting.cancel()
        await settle()
        await commit()

    async with running(ALL_ROLES) as application:
        poll = await waiting_poll(application)
        application.executions.around = cancel_and_commit
        starting = asyncio.ensure_future(start(application))
        task = await asyncio.wait_for(poll, 1)
        assert (task.attempt, len(task.history.events)) == (1, 3)


@on_both_paths
@in_virtual_time
async def test_an_activity_whose_poller_leaves_waits_for_the_next_as_the_same_attempt(processes):
    async with running(*processes) as application:
        task = await first_task(application)
        poll = await waiting_poll(application, "Activity", identity="leaver")
        leave_during_start(application, poll, processes)
        await complete(application, task, activity(**ONE_ATTEMPT))
        await asyncio.sleep(30)
        assert application.transport.by_method["ReturnActivityTask"] == 1
        pending = await pending_activity(application)
        assert pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
        given = await (await waiting_poll(application, "Activity", identity="stayer"))
        assert given.attempt == 1
        await application.call("RespondActivityTaskCompleted", task_token=given.task_token)
        events = (await (await waiting_poll(application))).history.events
        assert events[5].activity_task_started_event_attributes.identity == "stayer"


@in_virtual_time
async def test_an_activity_that_is_paused_before_its_return_stays_paused():
    async def leave_and_pause(commit):
        poll.cancel()
        pausing.append(application.send("PauseActivity", execution=EXECUTION, id="a"))
        await settle()
        await commit()

    async with running(ALL_ROLES) as application:
        task, pausing = await first_task(application), []
        poll = await waiting_poll(application, "Activity")
        application.executions.around = leave_and_pause
        await complete(application, task, activity())
        await pausing[0]
        await settle()
        pending = await pending_activity(application)
        assert pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_PAUSED
        await application.call("UnpauseActivity", execution=EXECUTION, id="a")
        assert (await (await waiting_poll(application, "Activity"))).attempt == 1


@in_virtual_time
async def test_an_activity_that_is_reset_before_its_return_is_not_interrupted():
    async with running(ALL_ROLES) as application:
        task = await first_task(application)
        delay_returns(application, 1)
        leave_during_start(application, await waiting_poll(application, "Activity"), ONE_PROCESS)
        await complete(application, task, activity())
        await application.call("ResetActivity", execution=EXECUTION, id="a")
        given = await (await waiting_poll(application, "Activity"))
        reply = await application.call("RecordActivityTaskHeartbeat", task_token=given.task_token)
        assert not reply.activity_reset


@in_virtual_time
async def test_an_activity_that_is_cancelled_before_its_return_needs_no_worker():
    async with running(ALL_ROLES) as application:
        task = await first_task(application)
        delay_returns(application, 1)
        leave_during_start(application, await waiting_poll(application, "Activity"), ONE_PROCESS)
        await complete(application, task, activity())
        await signal(application)
        task = await (await waiting_poll(application))
        await complete(application, task, commands.cancel_activity(5))
        task = await asyncio.wait_for(await waiting_poll(application), 2)
        assert types_in(task.history)[-4:-2] == [
            "ACTIVITY_TASK_CANCEL_REQUESTED",
            "ACTIVITY_TASK_CANCELED",
        ]


@pytest.mark.parametrize("reserves", [True, False])
@in_virtual_time
async def test_a_server_that_stops_during_a_start_costs_the_activity_no_attempt(reserves):
    async def stop_and_commit(commit):
        poll.cancel()
        stopping.set_result(asyncio.ensure_future(node.stop()))
        await asyncio.sleep(0.1)
        await commit()

    async def skip_one(commit):
        application.executions.around = stop_and_commit
        await commit()

    async with running(ALL_ROLES) as application:
        (node,), stopping = application.nodes, asyncio.Future()
        if not reserves:
            (history,) = node.history.values()
            history.deps.reservers = ()
        await complete(application, await first_task(application), activity())
        given = await (await waiting_poll(application, "Activity"))
        failure = commands.failure()
        await application.call(
            "RespondActivityTaskFailed", task_token=given.task_token, failure=failure
        )
        # A timer starts the retry, so no call that the frontend would wait for is under way.
        poll = await waiting_poll(application, "Activity")
        application.executions.around = stop_and_commit if reserves else skip_one
        await (await stopping)
        async with restarted(application) as application:
            given = await asyncio.wait_for(await waiting_poll(application, "Activity"), 5)
            assert given.attempt == 2


@in_virtual_time
async def test_a_history_that_cannot_be_read_is_not_handed_over_again_and_again():
    async def read_history(*_):
        await settle()
        raise CorruptData("a batch is damaged")

    async with running(ALL_ROLES) as application:
        await complete(application, await first_task(application))
        await application.nodes[0].stop()
        async with restarted(application) as application:
            application.executions.read_history = read_history
            poll = await waiting_poll(application)
            application.forget_counts()
            await signal(application)
            await asyncio.sleep(1)
            assert application.executions.commits == 3  # A start, its return and another start.
            del application.executions.read_history
            assert "WORKFLOW_EXECUTION_SIGNALED" in types_in((await poll).history)


@on_both_paths
@in_virtual_time
async def test_an_update_does_not_overtake_a_signal_that_a_returned_task_lacks(processes):
    async with running(*processes) as application:
        leave_during_start(application, await waiting_poll(application), processes)
        await start(application)
        await asyncio.sleep(1)
        await signal(application)
        updating = application.send(
            "UpdateWorkflowExecution",
            workflow_execution=EXECUTION,
            request={"meta": {"update_id": "u"}, "input": {"name": "change"}},
        )
        await settle()
        task = await (await waiting_poll(application))
        assert not task.messages and len(task.history.events) == 3
        await complete(application, task)
        task = await (await waiting_poll(application))
        assert len(task.messages) == 1 and "WORKFLOW_EXECUTION_SIGNALED" in types_in(task.history)
        updating.cancel()


@on_both_paths
@in_virtual_time
async def test_a_workflow_task_whose_poller_leaves_gives_the_next_its_whole_time(processes):
    async with running(*processes) as application:
        leave_during_start(application, await waiting_poll(application), processes)
        await start(application)
        await asyncio.sleep(9)
        task = await (await waiting_poll(application))
        assert (task.attempt, len(task.history.events)) == (1, 3)
        await asyncio.sleep(9)
        await complete(application, task, commands.complete())


@on_both_paths
@in_virtual_time
async def test_a_workflow_task_that_waits_long_for_the_next_poller_shows_the_right_time(processes):
    async with running(*processes) as application:
        leave_during_start(application, await waiting_poll(application), processes)
        await start(application)
        await asyncio.sleep(3600)
        task = await (await waiting_poll(application))
        events = task.history.events
        assert task.attempt == 1 and "WORKFLOW_TASK_TIMED_OUT" not in types_in(task.history)
        assert events[-1].event_time.seconds - events[0].event_time.seconds >= 3600
        await complete(application, task, commands.complete())


@on_both_paths
@in_virtual_time
async def test_a_sticky_task_whose_poller_leaves_goes_to_any_worker_with_its_history(processes):
    async with running(*processes) as application:
        sticky = {"worker_task_queue": STICKY}
        await complete(application, await first_task(application), sticky_attributes=sticky)
        leave_during_start(application, await waiting_poll(application, queue=STICKY), processes)
        await signal(application)
        task = await asyncio.wait_for(await waiting_poll(application), 0.1)
        assert (task.attempt, task.history.events[0].event_id) == (1, 1)
        assert len(task.history.events) == task.started_event_id == 7


@in_virtual_time
async def test_a_reserved_sticky_poller_gets_only_the_new_events():
    async with running(ALL_ROLES) as application:
        sticky = {"worker_task_queue": STICKY}
        await complete(application, await first_task(application), sticky_attributes=sticky)
        normal = await waiting_poll(application)
        poll = await waiting_poll(application, queue=STICKY)
        application.forget_counts()
        await signal(application)
        assert (await poll).history.events[0].event_id == 4
        assert application.executions.commits == 1 and not normal.done()
        normal.cancel()


@in_virtual_time
async def test_a_reserved_sticky_task_leaves_the_timer_of_the_last_task():
    async def stored_timers():
        return await application.executions.read_timers(1, None, 10)

    async with running(ALL_ROLES) as application:
        sticky = {"worker_task_queue": STICKY}
        await complete(application, await first_task(application), sticky_attributes=sticky)
        poll = await waiting_poll(application, queue=STICKY)
        (timer,) = await stored_timers()
        await signal(application)
        assert (await poll).task_token
        assert list(await stored_timers()) == [timer]


@in_virtual_time
async def test_a_completion_does_not_return_the_task_that_another_poller_gets():
    async with running(ALL_ROLES) as application:
        task = await first_task(application)
        await signal(application)
        poll = await waiting_poll(application)
        assert not (await complete(application, task)).HasField("workflow_task")
        assert "WORKFLOW_EXECUTION_SIGNALED" in types_in((await poll).history)


@in_virtual_time
async def test_an_activity_of_a_run_that_closes_at_once_takes_no_poller():
    async with running(ALL_ROLES) as application:
        task = await first_task(application)
        poll = await waiting_poll(application, "Activity")
        await complete(application, task, activity("unwanted"), commands.complete())
        await complete(application, await first_task(application), activity("wanted"))
        assert (await poll).activity_id == "wanted"


@in_virtual_time
async def test_a_rate_limit_holds_for_reserved_pollers():
    async with running(ALL_ROLES) as application:
        task = await first_task(application)
        limit = {"max_tasks_per_second": {"value": 2}}
        polls = [
            await waiting_poll(application, "Activity", task_queue_metadata=limit) for _ in "abcdef"
        ]
        await complete(application, task, *map(activity, "abcdef"))
        began = [(await poll).started_time.ToMilliseconds() for poll in polls]
        assert [round((each - began[0]) / 500) for each in began] == [0, 0, 1, 2, 3, 4]


@in_virtual_time
async def test_a_new_task_overtakes_only_less_urgent_ones():
    async with running(ALL_ROLES) as application:
        limit = {"max_tasks_per_second": {"value": 1}}
        polls = [
            await waiting_poll(application, "Activity", task_queue_metadata=limit) for _ in range(5)
        ]
        for name, priority in [("first", 3), ("second", 3), ("low", 5), ("third", 3), ("high", 1)]:
            await start(application, name)
            task = await (await waiting_poll(application))
            await complete(application, task, activity(name, priority={"priority_key": priority}))
        order = [(await poll).activity_id for poll in polls]
        assert order == ["first", "high", "second", "third", "low"]


@pytest.mark.parametrize(("process_count", "partitions"), [(2, 1), (3, 1), (2, 2)])
@in_virtual_time
async def test_pollers_follow_the_tasks_to_every_process(process_count, partitions):
    async def decide():
        while True:
            task = await application.call("PollWorkflowTaskQueue", task_queue=QUEUE)
            if task.task_token:
                await complete(application, task, commands.complete())
                done.append(task.workflow_execution.workflow_id)

    async def run_workflows(count):
        for name in itertools.islice(names, count):
            await start(application, name)
            await asyncio.sleep(0.01)

    processes = [ALL_ROLES] * process_count
    async with running(*processes, shards=12, partitions=partitions) as application:
        names, done = map(str, itertools.count()), []
        workers = [asyncio.create_task(decide()) for _ in range(8)]
        await run_workflows(50)
        application.forget_counts()
        await run_workflows(200)
        assert sorted(done, key=int) == [str(number) for number in range(250)]
        assert application.executions.transfer_tasks <= 10
        placement = application.nodes[0].deps.membership.placement
        owners = {placement.owner("history", Target(application.namespace.id, n)) for n in done}
        assert len(owners) == process_count
        for worker in workers:
            worker.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(*workers)


@in_virtual_time
async def test_the_wire_tap_shows_a_reservation():
    frames = []
    async with running(ALL_ROLES, tap=frames.append) as application:
        poll = await waiting_poll(application, identity="worker-7")
        await start(application)
        await poll
    asked, granted = (frame for frame in frames if frame.method == "ReservePoller")
    assert (asked.source, asked.destination) == ("history-1", "matching-1")
    assert (asked.target.name, asked.body["taskType"]) == ("orders", "TASK_QUEUE_TYPE_WORKFLOW")
    assert (granted.kind, granted.body["identity"]) == ("response", "worker-7")
