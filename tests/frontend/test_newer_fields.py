"""Fields that older releases of `temporalio` lack mean the same whichever release is installed.

These tests never name such a field on one of Temporal's messages, so `make test-floors` can run
them. There they show what the oldest release does with the calls of a newer client.
"""

import grpc
import pytest
from google.protobuf import descriptor_pool
from google.protobuf.empty_pb2 import Empty
from google.protobuf.wrappers_pb2 import StringValue
from temporalio.api.command.v1 import Command, ScheduleActivityTaskCommandAttributes
from temporalio.api.schedule.v1 import SchedulePatch
from temporalio.api.update.v1 import Request
from temporalio.api.workflowservice import v1 as api

from tests.frontend.harness import running
from tests.scenarios import commands as c
from tests.scenarios.by_hand import start, start_idle, start_request, tracked, update_request
from tests.scenarios.catalogue import connect
from tests.scenarios.server import own_server
from tests.scenarios.stage import NAMESPACE, Stage, attributes, event_name
from tests.scenarios.standalone import Job
from tt_persist._api import newer_fields_pb2
from tt_persist._api.newer_fields import newer_fields
from tt_persist._kinds.workflow.components.registry import COMPONENTS
from tt_persist._kinds.workflow.machine.commands import ATTRIBUTES

_PACKAGES = ("workflowservice", "update", "command", "history", "schedule", "workflow", "activity")
_PAYLOADS_TOO_LARGE = 1
_NOT_EMPTY = b"\x78\x01"
"""A message in which field 15 is 1."""
_CONTEXT_FIELD = "propagated_nexus_serialization_context"
_CONTEXT = b"\x0a\x04shop"
"""A context whose endpoint is `shop`."""


def _extended(message, **fields):
    view = getattr(newer_fields_pb2, type(message).__name__)(**fields)
    return type(message).FromString(message.SerializeToString() + view.SerializeToString())


def _asking_for(name, message):
    view = getattr(newer_fields_pb2, type(message).__name__)()
    getattr(view, name).MergeFromString(_NOT_EMPTY)
    return type(message).FromString(message.SerializeToString() + view.SerializeToString())


@pytest.fixture
async def connection(sqlite_url):
    async with own_server(sqlite_url, cached_workflows=0) as address, connect(address) as opened:
        yield opened


@pytest.fixture
def stage(connection):
    return Stage("w", connection)


async def _refusal(connection, request):
    request.namespace = NAMESPACE
    call = getattr(connection.stub, type(request).__name__.removesuffix("Request"))
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await call(request, timeout=10)
    return caught.value.details()


def _temporal_message(name):
    for package in _PACKAGES:
        try:
            return descriptor_pool.Default().FindMessageTypeByName(
                f"temporal.api.{package}.v1.{name}"
            )
        except KeyError:
            continue
    raise AssertionError(f"Temporal has no {name}")


def _disagreements(ours, theirs):
    for field in ours.fields:
        original = theirs.fields_by_number.get(field.number)
        if original is None or original.name != field.name:
            yield field.full_name
        elif (field.message_type is None) != (original.message_type is None):
            yield f"the type of {field.full_name}"
        elif field.message_type is not None:
            yield from _disagreements(field.message_type, original.message_type)


def test_the_locked_sdk_has_each_field_under_the_same_number():
    messages = newer_fields_pb2.DESCRIPTOR.message_types_by_name
    assert messages
    for name, ours in messages.items():
        assert list(_disagreements(ours, _temporal_message(name))) == []


def _is_reachable(descriptor, path):
    name, _, rest = path.partition(".")
    if (field := descriptor.fields_by_name.get(name)) is not None:
        return not rest or _is_reachable(field.message_type, rest)
    newer = newer_fields_pb2.DESCRIPTOR.message_types_by_name.get(descriptor.name)
    return newer is not None and path in newer.fields_by_name


async def test_every_field_that_is_read_or_refused_can_be_seen():
    async with running() as frontend:
        rpcs = frontend.service.dispatcher.rpcs.values()
    tables = [(rpc.request_type.DESCRIPTOR, rpc.fields) for rpc in rpcs]
    for command_type, declared in COMPONENTS.commands.items():
        attributes = Command.DESCRIPTOR.fields_by_name[ATTRIBUTES[command_type]].message_type
        tables += [(attributes, each.fields) for each in declared]
    hidden = [
        f"{descriptor.name}: {path}"
        for descriptor, fields in tables
        for path in (*fields.read, *fields.refused)
        if not _is_reachable(descriptor, path)
    ]
    assert hidden == []


def _from_a_handler(message, context=_CONTEXT):
    return _extended(message, **{_CONTEXT_FIELD: Empty.FromString(context)})


def _context_in(message):
    return getattr(newer_fields(message), _CONTEXT_FIELD).SerializeToString()


async def test_a_nexus_context_goes_with_a_chain_of_runs_and_not_to_a_child(connection, stage):
    retried = {"initial_interval": c.duration(0.001)}
    request = api.StartWorkflowExecutionRequest(**start_request(stage, retry_policy=retried))
    request.namespace = NAMESPACE
    started = await connection.stub.StartWorkflowExecution(_from_a_handler(request))

    async def check(run, context=_CONTEXT):
        page = await run.call("GetWorkflowExecutionHistory")
        first = page.history.events[0].workflow_execution_started_event_attributes
        info = (await run.describe()).workflow_extended_info
        assert [_context_in(each) for each in (page, first, info)] == [context] * 3
        assert first.SerializeToString().count(_CONTEXT) == bool(context)

    run = tracked(stage, started.run_id)
    await run.step(c.fail())
    await check(run := await run.successor("Failed"))
    await run.step(c.continue_as_new())
    await check(run := await run.successor("ContinuedAsNew"))
    await run.step()
    await check(run := await run.reset(4))
    await run.step(c.child("child"))
    await check(await run.child(), b"")
    only_close = {"history_event_filter_type": "HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT"}
    await run.step(c.complete())
    assert _context_in(await run.call("GetWorkflowExecutionHistory", **only_close)) == _CONTEXT


async def test_a_nexus_context_goes_with_an_update(stage):
    run = await start_idle(stage)

    async def send(update_id):
        fields = update_request(update_id)
        update = run.call(
            "UpdateWorkflowExecution",
            **fields | {"request": _from_a_handler(Request(**fields["request"]))},
        )
        task = await run.task()
        assert _context_in(Request.FromString(task.polled.messages[0].body.value)) == _CONTEXT
        return update, task, task.polled.messages[0]

    update, task, message = await send("no")
    await task.complete(messages=[c.reject(message)])
    assert _context_in(await update) == _CONTEXT
    update, task, message = await send("u")
    await task.complete(messages=[c.accept(message), c.respond("u")])
    for response in (await update, await run.update("u"), await run.poll_update("u")):
        assert _context_in(response) == _CONTEXT

    run = await run.reset(4)
    task = await run.task()
    [admitted] = (e for e in task.polled.history.events if event_name(e) == "UpdateAdmitted")
    acceptance = c.accept_admitted(attributes(admitted).request, admitted.event_id)
    await task.complete(messages=[acceptance, c.respond("u")])
    assert _context_in(await run.poll_update("u")) == _CONTEXT


async def test_a_nexus_context_goes_with_a_standalone_activity(connection, stage):
    request = api.StartActivityExecutionRequest(
        namespace=NAMESPACE,
        activity_id="job",
        activity_type={"name": "Job"},
        task_queue={"name": "job"},
        start_to_close_timeout=c.MINUTE,
    )
    await connection.stub.StartActivityExecution(_from_a_handler(request))
    task = await (job := Job(stage, "job")).task()
    await task.complete()
    for message in (task.polled, await job.poll(), await job.info()):
        assert _context_in(message) == _CONTEXT


async def test_a_nexus_context_has_a_size_limit(connection, stage):
    huge = StringValue(value="x" * 20_000).SerializeToString()
    request = api.StartWorkflowExecutionRequest(**start_request(stage))
    assert "16384 bytes" in await _refusal(connection, _from_a_handler(request, huge))
    run, fields = await start(stage), update_request()
    fields["request"] = _from_a_handler(Request(**fields["request"]), huge)
    await run.call("UpdateWorkflowExecution", **fields).refused("INVALID_ARGUMENT", "16384 bytes")


async def test_an_option_of_a_start_is_refused(connection, stage):
    name = "time_skipping_state_propagation"
    request = api.StartWorkflowExecutionRequest(**start_request(stage))
    assert name in await _refusal(connection, _asking_for(name, request))


async def test_the_eager_start_of_a_standalone_activity_is_refused(connection):
    eager = _extended(api.StartActivityExecutionRequest(), request_eager_execution=True)
    assert "request_eager_execution" in await _refusal(connection, eager)


@pytest.mark.parametrize(
    "poll", [api.PollWorkflowTaskQueueRequest, api.PollActivityTaskQueueRequest]
)
async def test_a_poll_for_a_session_is_refused(connection, poll):
    request = _extended(poll(task_queue={"name": "q"}), session_options={})
    assert "worker sessions" in await _refusal(connection, request)


async def test_an_activity_in_a_session_is_refused(stage):
    command, name = c.activity(), "schedule_activity_task_command_attributes"
    attributes = ScheduleActivityTaskCommandAttributes(**command[name])
    command[name] = _extended(attributes, session_options={})
    task = await (await start(stage)).task()
    await task.complete(command).refused("INVALID_ARGUMENT", "session_options")


async def test_time_skipping_for_a_schedule_is_refused(connection):
    patch = _asking_for("time_skipping_config", SchedulePatch())
    request = api.PatchScheduleRequest(schedule_id="s", patch=patch)
    assert "time skipping" in await _refusal(connection, request)


async def test_an_empty_time_skipping_config_asks_for_nothing(connection):
    patch = _extended(SchedulePatch(), time_skipping_config={})
    request = api.PatchScheduleRequest(schedule_id="s", patch=patch)
    assert "schedule not found" in await _refusal(connection, request)


async def test_a_batch_of_nexus_operations_is_refused(connection):
    request = api.StartBatchOperationRequest(job_id="j", reason="r", visibility_query="")
    name = "cancel_nexus_operations_operation"
    assert name in await _refusal(connection, _extended(request, **{name: {}}))


async def test_a_concurrency_limit_is_refused_and_its_removal_is_not(connection):
    request = api.UpdateTaskQueueConfigRequest(
        namespace=NAMESPACE, task_queue="q", task_queue_type="TASK_QUEUE_TYPE_ACTIVITY"
    )
    limited = _extended(request, update_queue_concurrency_limit={"concurrency_limit": {}})
    assert "concurrency limits" in await _refusal(connection, limited)
    await connection.stub.UpdateTaskQueueConfig(
        _extended(request, update_queue_concurrency_limit={})
    )


@pytest.mark.parametrize("by_id", [False, True])
async def test_an_activity_learns_its_event_and_its_cause_is_recorded(connection, stage, by_id):
    run = await start_idle(stage, c.activity(retry_policy={"maximum_attempts": 1}))
    polled = (await run.activity()).polled
    assert newer_fields(polled).scheduled_event_id == 5

    # With a workflow task in flight, the event is buffered, and so stored and loaded again.
    await run.signal()
    task = await run.task()
    report = {"namespace": NAMESPACE, "failure": c.failure()}
    if by_id:
        request = api.RespondActivityTaskFailedByIdRequest(
            workflow_id=run.workflow_id, activity_id="a", **report
        )
    else:
        request = api.RespondActivityTaskFailedRequest(task_token=polled.task_token, **report)
    respond = getattr(connection.stub, type(request).__name__.removesuffix("Request"))
    await respond(_extended(request, cause=_PAYLOADS_TOO_LARGE))
    await task.complete()

    (failed,) = await run.find("ActivityFailed")
    assert newer_fields(failed).cause == _PAYLOADS_TOO_LARGE
