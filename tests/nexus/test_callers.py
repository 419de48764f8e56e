"""What only tt-persist's own hosts can show of a caller's side, in virtual time."""

import asyncio
import base64
import dataclasses

import pytest

from tests.cluster.nodes import ALL_ROLES, restarted, running
from tests.matching.virtual_time import in_virtual_time
from tests.scenarios import commands as c
from tests.scenarios.operations import FIRST, cancel_operation, operation, worker_spec
from tests.scenarios.stage import attributes, event_name
from tt_persist._api.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound
from tt_persist._api.limits import Limits
from tt_persist._cluster import nexus
from tt_persist._cluster.endpoints import Endpoints
from tt_persist._cluster.nexus_pb2 import CompleteOperationRequest
from tt_persist._kinds.nexus import machine
from tt_persist.execution import Queue
from tt_persist.namespaces import Namespace, NamespaceState

SPREAD = (ALL_ROLES, ("history",), ("history",))


def now():
    return asyncio.get_running_loop().time()


async def create(application, name, namespace="default"):
    spec = worker_spec(name, name, namespace)
    return (await application.call("CreateNexusEndpoint", spec=spec)).endpoint


async def call(application, workflow_id, *commands):
    """Start a workflow, and complete its first task with these commands."""
    queue = {"name": workflow_id}
    names = {"workflow_id": workflow_id, "workflow_type": {"name": "Caller"}, "task_queue": queue}
    await application.call("StartWorkflowExecution", request_id="start", **names)
    task = await application.call("PollWorkflowTaskQueue", task_queue=queue)
    await application.call(
        "RespondWorkflowTaskCompleted", task_token=task.task_token, commands=commands
    )


def poll(application, queue):
    return application.call("PollNexusTaskQueue", task_queue={"name": queue})


async def answer(application, task, **variant):
    await application.call(
        "RespondNexusTaskCompleted",
        task_token=task.task_token,
        response={"start_operation": variant},
    )
    await asyncio.sleep(0.01)


async def pending(application, workflow_id):
    execution = {"workflow_id": workflow_id}
    described = await application.call("DescribeWorkflowExecution", execution=execution)
    return described.pending_nexus_operations


async def found(application, workflow_id, name):
    execution = {"workflow_id": workflow_id}
    events = (await application.call("GetWorkflowExecutionHistory", execution=execution)).history
    return [each for each in events.events if event_name(each) == f"NexusOperation{name}"]


def history_deps(application):
    return next(iter(application.nodes[0].history.values())).deps


def complete(application, token, **fields):
    request = CompleteOperationRequest(callback_token=token, **fields)
    return nexus.complete_operation(history_deps(application).history, request)


async def token_of_start(application, name="shop"):
    await create(application, name)
    await call(application, name, operation(name))
    task = await poll(application, name)
    return task.request.start_operation.callback_header[nexus.CALLBACK_TOKEN_HEADER]


@in_virtual_time
async def test_an_endpoint_with_no_worker_holds_up_no_other_and_no_shard():
    limits = Limits(outbound_calls=8, outbound_calls_per_destination=2)
    async with running(ALL_ROLES, limits=limits) as application:
        for name in ("dead", "live"):
            await create(application, name)
        await call(application, "many", *[operation("dead")] * 30)
        began_at = now()
        await call(application, "one", operation("live"))
        await answer(application, await poll(application, "live"), sync_success={})
        assert len(await found(application, "one", "Completed")) == 1
        assert now() - began_at < 1
        await asyncio.sleep(5)
        assert not any(each.attempt for each in await pending(application, "many"))
        assert list(await application.executions.read_tasks(1, Queue.TRANSFER, 0, 10)) == []


@in_virtual_time
async def test_many_endpoints_with_no_worker_leave_another_its_share():
    limits = Limits(outbound_calls=40, outbound_calls_per_destination=10)
    async with running(ALL_ROLES, limits=limits) as application:
        for name in ("dead-1", "dead-2", "dead-3", "dead-4"):
            await create(application, name)
            await call(application, name, *[operation(name)] * 30)
        await create(application, "live")
        await asyncio.sleep(25)
        await call(application, "many", *[operation("live")] * 3)
        began_at = now()
        for _ in range(3):
            assert (await poll(application, "live")).task_token
        assert now() - began_at < 1


@in_virtual_time
async def test_the_backoff_doubles_and_an_idle_operation_costs_nothing():
    async with running(ALL_ROLES) as application:
        await create(application, "shop")
        await call(application, "w", operation("shop"))
        times, busy = [], {"nexus_handler_failure_info": {"type": "RESOURCE_EXHAUSTED"}}
        for _ in range(5):
            task = await poll(application, "shop")
            times.append(now())
            await application.call(
                "RespondNexusTaskFailed", task_token=task.task_token, failure=busy
            )
        assert [round(at - times[0]) for at in times] == [0, 1, 3, 7, 15]
        started = {"operation_token": "t"}
        await answer(application, await poll(application, "shop"), async_success=started)
        await asyncio.sleep(60)
        application.forget_counts()
        await asyncio.sleep(3600)
        assert (application.executions.commits, application.transport.by_method) == (0, {})


@in_virtual_time
async def test_an_attempt_that_is_lost_with_its_host_is_made_again():
    async with running(ALL_ROLES) as application:
        token = await token_of_start(application)
        await asyncio.sleep(5)  # Its transfer task is gone by now.
        await application.nodes[0].stop()
        async with restarted(application) as again:
            start = (await poll(again, "shop")).request.start_operation
            assert start.callback_header[nexus.CALLBACK_TOKEN_HEADER] == token
            await complete(again, token, result=c.payload("done"))
            assert len(await found(again, "shop", "Completed")) == 1


@in_virtual_time
async def test_a_token_that_is_altered_in_any_way_completes_nothing():
    async with running(*SPREAD, shards=4) as application:
        token = await token_of_start(application)
        await call(application, "victim", operation("shop"))
        [scheduled] = await found(application, "victim", "Scheduled")
        claims, signature = nexus.read_callback_token(token), base64.urlsafe_b64decode(token)[:32]
        claims.workflow_id, claims.request_id = "victim", attributes(scheduled).request_id
        for forged in (
            base64.urlsafe_b64encode(signature + claims.SerializeToString()).decode(),
            nexus.sign_callback_token(claims, b""),
            nexus.sign_callback_token(claims, b"guess"),
            token[:-4],
            token + "é",
            "",
        ):
            with pytest.raises(InvalidArgument, match="invalid callback token"):
                await complete(application, forged)
        assert len(await pending(application, "victim")) == 1
        await complete(application, token)
        with pytest.raises(NotFound):
            await complete(application, token)


@in_virtual_time
async def test_no_token_is_good_before_there_is_a_key():
    async with running(ALL_ROLES) as application:
        ids = {"namespace_id": application.namespace.id, "workflow_id": "w", "run_id": "r"}
        unsigned = nexus.sign_callback_token(nexus.CallbackToken(**ids), b"")
        with pytest.raises(InvalidArgument):
            await complete(application, unsigned)


@in_virtual_time
async def test_the_wire_tap_does_not_show_the_key():
    frames = []
    async with running(ALL_ROLES, tap=frames.append) as application:
        await token_of_start(application)
        key = await history_deps(application).per_host(Endpoints).signing_key()
    assert any(frame.body.get("endpoints") for frame in frames)
    assert not [frame for frame in frames if base64.b64encode(key).decode() in str(frame)]


@in_virtual_time
async def test_a_completion_is_kept_to_what_a_history_can_hold():
    async with running(ALL_ROLES, limits=Limits(payload_bytes=1000)) as application:
        token = await token_of_start(application)
        for fields in ({"result": c.payload("x" * 1000)}, {"operation_token": "x" * 5000}):
            with pytest.raises(InvalidArgument, match="exceeds"):
                await complete(application, token, **fields)
        links = [{}] + [{"batch_job": {"job_id": "j"}}] * 20
        never, failure = {"seconds": 2**60}, c.failure("x" * 5000)
        await complete(application, token, failure=failure, links=links, start_time=never)
        [started] = await found(application, "shop", "Started")
        [failed] = await found(application, "shop", "Failed")
        assert (len(started.links), started.event_time) == (10, failed.event_time)
        assert attributes(failed).failure.cause.message == "Failure exceeds size limit."


@in_virtual_time
async def test_calls_share_a_read_and_a_change_is_in_force_once_it_has_returned():
    async with running(*SPREAD, shards=8) as application:
        endpoint = await create(application, "shop")
        application.forget_counts()
        for number in range(12):
            await call(application, f"w{number}", operation("shop"))
        assert application.transport.by_method["ReadEndpoints"] <= len(SPREAD)
        moved = worker_spec("shop", "moved")
        await application.call("UpdateNexusEndpoint", id=endpoint.id, version=1, spec=moved)
        began_at = now()
        for number in range(12):
            await call(application, f"later{number}", operation("shop"))
            assert (await poll(application, "moved")).task_token
        assert now() - began_at < 1


@in_virtual_time
async def test_a_host_reads_only_the_endpoints_that_have_changed(monkeypatch):
    monkeypatch.setattr(machine, "_REMEMBERED_CHANGES", 4)
    frames = []
    async with running(ALL_ROLES, tap=frames.append) as application:
        copy = history_deps(application).per_host(Endpoints)

        async def read():
            """Return the names that the host knows, and the number of endpoints it was sent."""
            frames.clear()
            names = await copy.served_in(application.namespace.id)
            return " ".join(names), sum(len(frame.body.get("endpoints", ())) for frame in frames)

        def rename(endpoint, name, version=1):
            spec = worker_spec(name, "q")
            return application.call(
                "UpdateNexusEndpoint", id=endpoint.id, version=version, spec=spec
            )

        aa, bb, cc, dd, _ = [await create(application, each * 2) for each in "abcde"]
        assert await read() == ("aa bb cc dd ee", 5)
        assert await read() == ("aa bb cc dd ee", 0)
        await rename(aa, "xx")
        await rename(bb, "aa")
        await rename(aa, "bb", version=2)
        await application.call("DeleteNexusEndpoint", id=cc.id, version=1)
        assert await read() == ("aa bb dd ee", 2)
        assert [(await copy.by_name(name)).endpoint.id for name in ("aa", "bb")] == [bb.id, aa.id]
        assert await copy.by_id(cc.id) is None

        await application.call("DeleteNexusEndpoint", id=dd.id, version=1)
        for each in "fghi":
            await create(application, each * 2)
        assert await read() == ("aa bb ee ff gg hh ii", 7)


@in_virtual_time
async def test_after_a_reset_a_cancellations_answer_still_comes_before_the_completion():
    async with running(ALL_ROLES) as application:
        await create(application, "shop")
        await call(application, "w", operation("shop"))
        task = await poll(application, "shop")
        token = task.request.start_operation.callback_header[nexus.CALLBACK_TOKEN_HEADER]
        await answer(application, task, async_success={"operation_token": "t"})
        await application.call("PollWorkflowTaskQueue", task_queue={"name": "w"})
        await application.call(
            "ResetWorkflowExecution",
            workflow_execution={"workflow_id": "w"},
            workflow_task_finish_event_id=FIRST + 3,
            request_id="reset",
        )
        task = await application.call("PollWorkflowTaskQueue", task_queue={"name": "w"})
        await application.call(
            "RespondWorkflowTaskCompleted",
            task_token=task.task_token,
            commands=[cancel_operation()],
        )
        task = await poll(application, "shop")
        completion = asyncio.ensure_future(complete(application, token))
        await asyncio.sleep(0.5)
        await application.call(
            "RespondNexusTaskCompleted",
            task_token=task.task_token,
            response={"cancel_operation": {}},
        )
        await completion
        assert len(await found(application, "w", "CancelRequestCompleted")) == 1


@in_virtual_time
async def test_an_endpoint_that_is_made_anew_takes_over_the_operations_of_its_name():
    async with running(ALL_ROLES) as application:
        endpoint = await create(application, "shop")
        await call(application, "w", operation("shop"))
        await application.call("DeleteNexusEndpoint", id=endpoint.id, version=1)
        await application.call("CreateNexusEndpoint", spec=worker_spec("shop", "anew"))
        await answer(application, await poll(application, "anew"), sync_success={})
        [completed] = await found(application, "w", "Completed")
        assert attributes(completed).scheduled_event_id == FIRST


@in_virtual_time
async def test_an_endpoint_whose_namespace_was_deleted_as_it_was_made_fails_its_calls():
    async with running(ALL_ROLES) as application:
        namespaces = application.nodes[0].deps.namespaces
        doomed = Namespace("00000000-0000-7000-8000-000000000009", "doomed", 10**15)
        await namespaces.create(doomed)
        endpoint = await create(application, "shop", "doomed")
        await namespaces.update(
            doomed.id, lambda stored: dataclasses.replace(stored, state=NamespaceState.DELETED)
        )
        await call(application, "w", operation("shop"))
        await asyncio.sleep(1)
        [failed] = await found(application, "w", "Failed")
        assert attributes(failed).failure.cause.nexus_handler_failure_info.type == "NOT_FOUND"
        assert list((await application.call("ListNexusEndpoints")).endpoints) == [endpoint]
        await application.call("DeleteNexusEndpoint", id=endpoint.id, version=1)


@in_virtual_time
async def test_the_registry_keeps_names_unique_and_keeps_within_its_limits():
    async with running(
        ALL_ROLES, limits=Limits(nexus_endpoints=2, state_bytes=2000)
    ) as application:
        first, second = [await create(application, name) for name in ("first", "second")]
        with pytest.raises(FailedPrecondition, match="limit of 2 Nexus endpoints"):
            await create(application, "third")

        def update(**spec):
            return application.call("UpdateNexusEndpoint", id=second.id, version=1, spec=spec)

        with pytest.raises(AlreadyExists):
            await update(**worker_spec("first", "q"))
        with pytest.raises(FailedPrecondition, match="2000 bytes in all"):
            await update(**worker_spec("second", "q", description=c.payload("x" * 2000)))
        for url in ("https://", "http://host:port", "http://[", "http://host/\r\n"):
            with pytest.raises(InvalidArgument, match="invalid target URL"):
                await update(name="second", target={"external": {"url": url}})
        for endpoint in (first, second):
            listed = await application.call("ListNexusEndpoints", name=endpoint.spec.name)
            assert list(listed.endpoints) == [endpoint]
        updated = (await update(**worker_spec("second", "q"))).endpoint
        assert updated.created_time == second.created_time
