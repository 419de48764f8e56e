"""Starting, signalling, cancelling, terminating and deleting."""

import grpc
from temporalio.api.common.v1 import Payload

from tests.scenarios import commands as c
from tests.scenarios.by_hand import (
    played,
    raw_scenario,
    signal_with_start_call,
    start,
    start_call,
    start_idle,
    tracked,
)
from tests.scenarios.stage import OTHER_NAMESPACE, eventually

ALREADY_STARTED = {"code": "ALREADY_EXISTS", "detail": "WorkflowExecutionAlreadyStartedFailure"}
NO_SUCH_RUN = "00000000-0000-4000-8000-000000000000"
LONG = "x" * 1001


def _reuse(name):
    return {"workflow_id_reuse_policy": f"WORKFLOW_ID_REUSE_POLICY_{name}"}


def _conflict(name):
    return {"workflow_id_conflict_policy": f"WORKFLOW_ID_CONFLICT_POLICY_{name}"}


@raw_scenario
async def request_id_is_deduplicated(stage):
    run = await start(stage, request_id="same")
    for _ in ("open", "closed"):
        again = await start_call(stage, request_id="same", **_conflict("TERMINATE_EXISTING"))
        assert (again.run_id, again.started) == (run.run_id, True)
        await run.terminate().outcome()


@raw_scenario
async def conflict_policies(stage):
    first = await start(stage)
    await start_call(stage).refused(**ALREADY_STARTED)
    await start_call(stage, **_conflict("FAIL")).refused(**ALREADY_STARTED)
    assert not (await start_call(stage, **_conflict("USE_EXISTING"))).started
    await first.task()
    second = await start(stage, **_conflict("TERMINATE_EXISTING"))
    await start(stage, **_reuse("TERMINATE_IF_RUNNING"))
    await first.ends_with("TaskFailed Terminated")
    await second.ends_with("TaskScheduled Terminated")


@raw_scenario
async def existing_run_takes_the_request_id(stage):
    run = await start_idle(stage)
    attach = {"on_conflict_options": {"attach_request_id": True}, "request_id": "second"}
    await start_call(stage, **_conflict("USE_EXISTING"), **attach)
    assert (await start_call(stage, request_id="second")).run_id == run.run_id
    await run.shows("Started Task OptionsUpdated")


@raw_scenario
async def reuse_after_each_kind_of_close(stage):
    failed_only = _reuse("ALLOW_DUPLICATE_FAILED_ONLY")
    await start_idle(stage, c.fail())
    await start_call(stage, **_reuse("REJECT_DUPLICATE")).refused(**ALREADY_STARTED)
    await start_idle(stage, c.cancel(c.payloads("why")), **failed_only)
    await (
        await start(
            stage, workflow_run_timeout=c.MOMENT, task_queue={"name": "nobody"}, **failed_only
        )
    ).until("TimedOut")
    await start_idle(stage, c.complete(), **failed_only)
    await start_call(stage, **failed_only).refused(**ALREADY_STARTED)
    await start(stage, **_conflict("USE_EXISTING"))


@raw_scenario
async def bad_starts(stage):
    for fields in (
        {"workflow_id": ""},
        {"workflow_id": LONG, "task_queue": {"name": "q"}},
        {"workflow_type": None},
        {"task_queue": None},
        {"task_queue": {"name": "/_sys/mine"}},
        {"request_id": LONG},
        {"workflow_run_timeout": {"seconds": -1}},
        {"workflow_start_delay": {"seconds": -1}},
        {"workflow_start_delay": c.HOUR, "cron_schedule": "* * * * *"},
        {"cron_schedule": "never"},
        {"retry_policy": {"maximum_attempts": -1}},
        {"search_attributes": {"indexed_fields": {"Unknown": c.payload(1)}}},
        {"priority": {"priority_key": -1}},
        _reuse("TERMINATE_IF_RUNNING") | _conflict("FAIL"),
        _reuse("REJECT_DUPLICATE") | _conflict("TERMINATE_EXISTING"),
    ):
        await start_call(stage, **fields).refused("INVALID_ARGUMENT")
    call = start_call(stage, namespace="nowhere")
    await call.refused("NOT_FOUND", detail="NamespaceNotFoundFailure")
    await stage.run().describe().refused("NOT_FOUND")


@raw_scenario
async def timeouts_are_clamped(stage):
    for name, timeouts, expected in (
        ("defaults", (None, None, None), (0, 10)),
        ("task", (None, None, c.HOUR), (0, 120)),
        ("run", (c.HOUR, c.duration(7200), None), (3600, 10)),
        ("both", (c.duration(100), None, c.HOUR), (100, 100)),
    ):
        fields = (f"workflow_{kind}_timeout" for kind in ("execution", "run", "task"))
        options = dict(zip(fields, timeouts, strict=True))
        run = await start(stage, workflow_id=f"{stage.name}/{name}", **options)
        started = await run.until("Started")
        actual = (started.workflow_run_timeout.seconds, started.workflow_task_timeout.seconds)
        assert actual == expected


@raw_scenario
async def namespaces_are_apart(stage):
    here = await start(stage)
    there = await start(stage, namespace=OTHER_NAMESPACE)
    await there.step(c.complete())
    await here.shows("Started TaskScheduled")
    await stage.run(run_id=there.run_id).describe().refused("NOT_FOUND")


@raw_scenario
async def missing_runs_are_not_found(stage):
    await start(stage)
    for run in map(played, (stage.run(f"{stage.name}/none"), stage.run(run_id=NO_SUCH_RUN))):
        for call in (run.describe, run.signal, run.cancel, run.terminate, run.query, run.update):
            await call().refused("NOT_FOUND", detail="NotFoundFailure")
        for method in ("GetWorkflowExecutionHistory", "DeleteWorkflowExecution"):
            await run.call(method).refused("NOT_FOUND")
    await stage.run(run_id="not a run ID").describe().refused("INVALID_ARGUMENT")


@raw_scenario
async def signal_is_deduplicated_even_after_close(stage):
    run = await start(stage)
    for _ in range(2):
        await run.signal(request_id="same")
    await run.signal("").refused("INVALID_ARGUMENT")
    await run.step(c.complete())
    await run.signal(request_id="same")
    await run.signal().refused("NOT_FOUND")
    await run.shows("Started TaskScheduled Signaled TaskStarted TaskCompleted Completed")


@raw_scenario
async def cancel_is_recorded_once(stage):
    run = await start_idle(stage)
    await run.cancel(reason="first")
    await run.cancel(reason="second")
    await run.step(c.cancel())
    await run.cancel()
    await run.shows("Started Task CancelRequested Task Canceled")


@raw_scenario
async def first_run_id_guards_the_chain(stage):
    first = await start_idle(stage, c.continue_as_new(backoff_start_interval=c.HOUR))
    current = played(stage.run())
    for call in (current.cancel, current.terminate, current.update):
        await call(first_execution_run_id=NO_SUCH_RUN).refused("NOT_FOUND")
    await current.cancel(first_execution_run_id=first.run_id)
    await current.terminate(first_execution_run_id=first.run_id)
    await current.ends_with("Terminated")


@raw_scenario
async def links_are_kept(stage):
    target = {"namespace": "n", "workflow_id": "w", "run_id": NO_SUCH_RUN}
    links = {"links": [{"workflow_event": target}]}
    run = await start(stage, **links)
    await run.signal(**links)
    await run.cancel(**links)
    await run.terminate(**links)
    assert [len(event.links) for event in await run.events()] == [1, 0, 1, 1, 1]


@raw_scenario
async def signal_with_start_policies(stage):
    first = await signal_with_start_call(stage, request_id="same", signal_input=c.payloads(1))
    run = tracked(stage, first.run_id)
    await signal_with_start_call(stage, request_id="same")
    assert not (await signal_with_start_call(stage)).started
    await run.shows("Started Signaled TaskScheduled Signaled")
    await signal_with_start_call(stage, **_conflict("FAIL")).refused("INVALID_ARGUMENT")
    second = await signal_with_start_call(stage, **_conflict("TERMINATE_EXISTING"))
    await run.ends_with("Terminated")
    await tracked(stage, second.run_id).terminate()
    await signal_with_start_call(stage, **_reuse("REJECT_DUPLICATE")).refused(**ALREADY_STARTED)
    assert (await signal_with_start_call(stage)).started


@raw_scenario
async def only_signal_with_start_cuts_a_delay_short(stage):
    run = await start(stage, workflow_start_delay=c.HOUR)
    await run.signal()
    await run.shows("Started Signaled")
    await signal_with_start_call(stage)
    await run.shows("Started Signaled Signaled TaskScheduled")


@raw_scenario
async def signal_with_start_keeps_its_own_delay(stage):
    started = await signal_with_start_call(stage, workflow_start_delay=c.HOUR)
    run = tracked(stage, started.run_id)
    await run.shows("Started Signaled")
    await run.cancel()
    await run.until("CancelRequested")


async def _delete(run):
    async def is_gone():
        return await run.describe().unrecorded.code() == grpc.StatusCode.NOT_FOUND

    await run.call("DeleteWorkflowExecution")
    await eventually(is_gone)
    run.stage.forget(run.stage.run(run.workflow_id, run.run_id))


@raw_scenario
async def deleting_a_closed_run_frees_its_id(stage):
    run = await start_idle(stage, c.complete())
    await _delete(run)
    await run.call("GetWorkflowExecutionHistory").refused("NOT_FOUND")
    await start(stage, **_reuse("REJECT_DUPLICATE"))


@raw_scenario
async def deleting_an_open_child_tells_its_parent(stage):
    parent = await start_idle(stage, c.child(f"{stage.name}/child"))
    stage.forget(stage.run(run_id=parent.run_id))  # Its history leads to the deleted run.
    child = await parent.child()
    await child.step()
    stage.track(stage.run(child.workflow_id, child.run_id))
    await _delete(child)
    await parent.until("ChildTerminated")
    stage.note("parent", await parent.events())


@raw_scenario
async def empty_values_are_left_out(stage):
    json_null = Payload(metadata={"encoding": b"json/plain"}, data=b"null")
    fields = {"none": c.payload(None), "list": c.payload([]), "null": json_null, "a": c.payload(1)}
    empties = {
        "memo": {"fields": fields},
        "search_attributes": {"indexed_fields": {"Colour": c.payload(None)}},
    }
    run = await start(stage, **empties)
    await run.describe()
    later = c.continue_as_new(backoff_start_interval=c.HOUR, **empties)
    await run.step(c.upsert_memo(a=[], none=None, list=None), later)
    assert list((await run.describe()).workflow_execution_info.memo.fields) == ["null"]


@raw_scenario
async def start_is_deduplicated_after_a_reset(stage):
    run = await start_idle(stage, request_id="same")
    again = await run.reset(4)
    assert (await start_call(stage, request_id="same")).run_id == again.run_id


@raw_scenario
async def deleting_an_earlier_run_spares_the_current(stage):
    earlier = await start_idle(stage, c.complete())
    current = await start(stage)
    await _delete(earlier)
    assert (await stage.run().describe()).workflow_execution_info.execution.run_id == current.run_id


@raw_scenario
async def request_is_attached_during_a_task(stage):
    run = await start(stage)
    task = await run.task()
    options = {"attach_request_id": True, "attach_links": True}
    links = [{"batch_job": {"job_id": "j"}}]
    await start_call(stage, on_conflict_options=options, links=links, **_conflict("USE_EXISTING"))
    await run.describe()
    await task.complete()
    await run.until("OptionsUpdated")
