from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage

from tests.scenarios import commands as c
from tests.scenarios.by_hand import (
    SHORT,
    played,
    raw_scenario,
    start,
    start_idle,
    start_request,
    update_request,
)
from tests.scenarios.stage import NAMESPACE

ACCEPTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED
ADMITTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ADMITTED
MULTI_FAILURE = "MultiOperationExecutionFailure"


async def _delivered(stage, *commands, wait_for="COMPLETED", **fields):
    """An update, in a speculative workflow task."""
    run = await start_idle(stage, *commands, **fields)
    update = run.update(wait_for=wait_for)
    task = await run.task()
    [request] = task.polled.messages
    return run, update, task, request


def _done(request):
    return [c.accept(request), c.respond(request.protocol_instance_id)]


def _with_start(stage, policy="USE_EXISTING", update_id="u", **fields):
    conflict = f"WORKFLOW_ID_CONFLICT_POLICY_{policy}"
    target = {"namespace": NAMESPACE, "workflow_execution": {"workflow_id": stage.name}}
    operations = [
        {"start_workflow": start_request(stage, workflow_id_conflict_policy=conflict, **fields)},
        {"update_workflow": target | update_request(update_id)},
    ]
    return stage.call("ExecuteMultiOperation", operations=operations)


@raw_scenario
async def speculative_task_is_kept_on_acceptance(stage):
    run, update, task, request = await _delivered(stage)
    assert (request.id, request.event_id) == ("u/request", 5)
    await run.describe()
    await task.complete(messages=_done(request))
    assert c.values((await update).outcome.success) == ["done"]
    await run.shows("Started Task Task UpdateAccepted UpdateCompleted")
    await run.update()
    await run.poll_update()


@raw_scenario
async def speculative_task_is_discarded_on_rejection(stage):
    run, update, task, request = await _delivered(stage)
    assert (await task.complete(messages=[c.reject(request)])).reset_history_event_id == 3
    assert (await update).outcome.failure.message == "rejected"
    await run.shows("Started Task")
    await run.poll_update().refused("NOT_FOUND")
    run.update("second")
    again = await run.task()
    await task.complete().refused("NOT_FOUND")
    await again.complete(messages=_done(again.polled.messages[0]))


@raw_scenario
async def speculative_task_that_shipped_events_is_kept(stage):
    run, update, task, request = await _delivered(stage, c.timer())
    assert not (await task.complete(messages=[c.reject(request)])).reset_history_event_id
    await update
    await run.shows("Started Task TimerStarted Task")


@raw_scenario
async def capable_sdk_discards_a_task_with_few_events(stage):
    capabilities = {"discard_speculative_workflow_task_with_events": True}
    for count, reset_to in ((10, 3), (11, 0)):
        markers = [c.marker()] * count
        _, update, task, request = await _delivered(
            stage, *markers, workflow_id=f"{stage.name}/{count}"
        )
        reply = await task.complete(messages=[c.reject(request)], capabilities=capabilities)
        assert reply.reset_history_event_id == reset_to
        await update


@raw_scenario
async def rejection_with_a_command_keeps_the_task(stage):
    run, update, task, request = await _delivered(stage)
    await task.complete(c.timer(), messages=[c.reject(request)])
    await update
    await run.shows("Started Task Task TimerStarted")


@raw_scenario
async def signal_makes_a_scheduled_speculative_task_real(stage):
    run = await start_idle(stage)
    update = await run.admit()
    await run.describe()
    await run.signal()
    task = await run.task()
    await task.complete(messages=[c.reject(task.polled.messages[0])])
    await update
    await run.shows("Started Task TaskScheduled Signaled TaskStarted TaskCompleted")


@raw_scenario
async def signal_makes_a_started_speculative_task_real(stage):
    run, update, task, request = await _delivered(stage)
    await run.signal()
    await task.complete(messages=[c.reject(request)])
    await update
    await run.shows("Started Task Task Signaled TaskScheduled")


@raw_scenario
async def failed_speculative_task_is_written(stage):
    run, update, task, _ = await _delivered(stage)
    await task.fail()
    task = await run.task()
    await task.complete(messages=_done(task.polled.messages[0]))
    await update
    await run.ends_with("TaskStarted TaskFailed Task UpdateAccepted UpdateCompleted")


@raw_scenario
async def speculative_task_times_out(stage):
    run, update, _, _ = await _delivered(stage, workflow_task_timeout=SHORT)
    task = await run.task()
    await task.complete(messages=_done(task.polled.messages[0]))
    await update
    await run.ends_with("TaskStarted TaskTimedOut Task UpdateAccepted UpdateCompleted")


@raw_scenario
async def speculative_task_that_nobody_starts_is_written(stage):
    run = await start_idle(stage)
    update = await run.admit()
    await run.until("TaskTimedOut")
    task = await run.task()
    await task.complete(messages=[c.reject(task.polled.messages[0])])
    await update
    await run.shows("Started Task TaskScheduled TaskTimedOut Task")


@raw_scenario
async def speculative_task_goes_to_the_sticky_queue(stage):
    run = await start(stage)
    await run.step(sticky_attributes=run.sticky())
    poll = await run.sticky_poll()
    update = run.update()
    task = await run.task(poll)
    assert task.outline == "TaskCompleted TaskScheduled TaskStarted"
    await task.complete(messages=_done(task.polled.messages[0]))
    await update


@raw_scenario
async def speculative_task_passes_over_an_absent_sticky_worker(stage):
    run = await start(stage)
    await run.step(sticky_attributes=run.sticky())
    update = run.update()
    task = await run.task()
    assert task.outline == "Started Task TaskScheduled TaskStarted"
    await task.complete(messages=_done(task.polled.messages[0]))
    await update


@raw_scenario
async def commands_place_messages(stage):
    run, update, task, request = await _delivered(stage)
    accept, respond = _done(request)
    await task.complete(c.marker(), c.place(accept), c.timer(), messages=[accept, respond])
    await update
    await run.ends_with("MarkerRecorded UpdateAccepted TimerStarted UpdateCompleted")


@raw_scenario
async def ignored_update_is_rejected(stage):
    run, update, task, _ = await _delivered(stage)
    await task.complete()
    assert (await update).outcome.failure.application_failure_info.type == "UnprocessedUpdate"
    await run.shows("Started Task")


@raw_scenario
async def update_during_a_task_gets_the_next(stage):
    run = await start(stage)
    task = await run.task()
    first, second = await run.admit("first"), await run.admit("second")
    assert (await run.poll_update("first", "UNSPECIFIED")).stage == ADMITTED
    task = await task.complete_and_take_next()
    one, two = task.polled.messages
    await task.complete(messages=[c.reject(one), *_done(two)])
    assert (await first).outcome.HasField("failure")
    assert (await second).outcome.HasField("success")


@raw_scenario
async def wait_stages(stage):
    run, update, task, request = await _delivered(stage, wait_for="ACCEPTED")
    await task.complete(messages=[c.accept(request)])
    assert (await update).stage == ACCEPTED
    assert (await run.update(wait_for="ACCEPTED")).stage == ACCEPTED
    assert (await run.poll_update(wait_for="ACCEPTED")).stage == ACCEPTED
    waiting = run.poll_update()
    await run.signal()
    await run.step(messages=[c.respond()])
    assert c.values((await waiting).outcome.success) == ["done"]


@raw_scenario
async def bad_requests(stage):
    run = await start_idle(stage)
    await run.update(wait_for="ADMITTED").refused("PERMISSION_DENIED")
    for request in ({}, {"meta": {"update_id": "u"}}, {"meta": {"update_id": "u"}, "input": {}}):
        await run.update(request=request).refused("INVALID_ARGUMENT")
    await run.shows("Started Task")


@raw_scenario
async def bad_messages_fail_the_task(stage):
    def unknown(_):
        return {"messages": [c.respond("unknown")]}

    def unaccepted(_):
        return {"messages": [c.respond()]}

    def twice(request):
        return {"messages": [c.accept(request), c.accept(request) | {"id": "again"}]}

    for make in (unknown, unaccepted, twice):
        name = f"{stage.name}/{make.__name__}"
        run, update, task, request = await _delivered(stage, workflow_id=name)
        await task.complete(**make(request)).refused("INVALID_ARGUMENT", "BadUpdateWorkflow")
        await update.outcome()
        assert len(await run.find("TaskFailed")) == 1
    run = await start(stage)
    call = (await run.task()).complete(c.place({"id": "absent"}))
    await call.refused("INVALID_ARGUMENT", "BadUpdateWorkflow")


@raw_scenario
async def waiting_update_does_not_stop_the_close(stage):
    run = await start(stage)
    task = await run.task()
    update = await run.admit()
    await task.complete(c.complete())
    await update.refused("NOT_FOUND")
    await run.shows("Started Task Completed")


@raw_scenario
async def waiting_update_is_told_to_retry_when_a_run_follows(stage):
    run = await start(stage)
    task = await run.task()
    update = await run.admit()
    await task.complete(c.continue_as_new(backoff_start_interval=c.HOUR))
    assert (await update.outcome()).code


@raw_scenario
async def refused_completion_fails_the_updates_that_it_carried(stage):
    run, update, task, request = await _delivered(stage)
    await task.complete(c.timer(""), messages=_done(request)).refused("INVALID_ARGUMENT")
    await update.refused("FAILED_PRECONDITION", detail="WorkflowNotReadyFailure")
    await run.ends_with("TaskStarted TaskFailed TaskScheduled")


@raw_scenario
async def terminate_ends_updates(stage):
    run, accepted, task, request = await _delivered(stage)
    await task.complete(messages=[c.accept(request)])
    waiting = await run.admit("second")
    await run.task()
    await run.terminate()
    info = (await accepted).outcome.failure.application_failure_info
    assert info.type == "AcceptedUpdateCompletedWorkflow"
    await waiting.refused("NOT_FOUND")
    await run.poll_update()
    await run.ends_with("TaskFailed Terminated")


@raw_scenario
async def update_cuts_a_start_delay_short(stage):
    run = await start(stage, workflow_start_delay=c.HOUR)
    update = run.update()
    task = await run.task()
    await task.complete(messages=_done(task.polled.messages[0]))
    assert c.values((await update).outcome.success) == ["done"]


@raw_scenario
async def update_with_start_twice_and_after_close(stage):
    run = played(stage.track(stage.run()))
    for update_id, started, commands in (("u", True, []), ("v", False, [c.complete()])):
        call = _with_start(stage, update_id=update_id)
        task = await run.task()
        messages = _done(task.polled.messages[0])
        await task.complete(*map(c.place, messages), *commands, messages=messages)
        assert (await call).responses[0].start_workflow.started == started
    again = await _with_start(stage, update_id="v")
    assert c.values(again.responses[1].update_workflow.outcome.success) == ["done"]


@raw_scenario
async def update_with_start_names_the_operation_at_fault(stage):
    call = _with_start(stage, cron_schedule="* * * * *")
    await call.refused("INVALID_ARGUMENT", detail=MULTI_FAILURE)
    call = _with_start(stage, update_id="x" * 1001)
    await call.refused("INVALID_ARGUMENT", detail=MULTI_FAILURE)
    await stage.call("ExecuteMultiOperation").refused("INVALID_ARGUMENT")
    await start(stage)
    await _with_start(stage, "FAIL").refused("ALREADY_EXISTS", detail=MULTI_FAILURE)


@raw_scenario
async def update_ignored_by_a_heartbeat_waits_for_the_last_task(stage):
    _, update, task, _ = await _delivered(stage)
    task = await task.complete_and_take_next(force_create_new_workflow_task=True)
    assert not task.polled.messages
    await task.complete()
    assert (await update).outcome.failure.application_failure_info.type == "UnprocessedUpdate"


@raw_scenario
async def update_without_an_id_is_given_one(stage):
    run = await start_idle(stage)
    update = run.update("")
    task = await run.task()
    await task.complete(messages=_done(task.polled.messages[0]))
    assert (await update).update_ref.update_id


@raw_scenario
async def accepted_update_ends_with_its_run(stage):
    _, update, task, request = await _delivered(stage)
    accept = c.accept(request)
    later = c.continue_as_new(backoff_start_interval=c.HOUR)
    await task.complete(c.place(accept), later, messages=[accept])
    info = (await update).outcome.failure.application_failure_info
    assert info.type == "AcceptedUpdateCompletedWorkflow"
    await played(stage.run()).poll_update().refused("NOT_FOUND")


@raw_scenario
async def messages_after_the_closing_command_are_too_late(stage):
    run, update, task, request = await _delivered(stage)
    await task.complete(c.complete(), messages=_done(request))
    await update.outcome()
    await run.shows("Started Task Task Completed")


@raw_scenario
async def update_with_start_joins_an_update_in_flight(stage):
    run = await start(stage)
    first = await run.admit()
    second = _with_start(stage)
    task = await run.task()
    await task.complete(messages=_done(task.polled.messages[0]))
    assert (await second).responses[1].update_workflow.outcome == (await first).outcome


@raw_scenario
async def update_with_start_passes_over_an_update_that_a_close_cut_short(stage):
    run, update, task, request = await _delivered(stage)
    accept = c.accept(request)
    await task.complete(c.place(accept), c.complete(), messages=[accept])
    await update
    once = {"workflow_id_reuse_policy": "WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE"}
    await _with_start(stage, **once).refused("ALREADY_EXISTS", detail=MULTI_FAILURE)
    call = _with_start(stage)
    task = await played(stage.track(stage.run())).task()
    await task.complete(messages=_done(task.polled.messages[0]))
    assert (await call).responses[0].start_workflow.run_id != run.run_id


@raw_scenario
async def update_with_start_spares_the_run_that_has_its_update(stage):
    run, update, task, request = await _delivered(stage)
    await task.complete(messages=_done(request))
    await update
    reply = await _with_start(stage, "TERMINATE_EXISTING")
    assert reply.responses[0].start_workflow.run_id == run.run_id


@raw_scenario
async def task_that_closes_the_run_still_rejects(stage):
    later = c.continue_as_new(backoff_start_interval=c.HOUR)
    for number, closing in enumerate((c.complete(), c.fail(), later)):
        run = await start_idle(stage, workflow_id=f"{stage.name}/{number}")
        update = await run.admit()
        task = await run.task()
        await task.complete(closing, messages=[c.reject(task.polled.messages[0])])
        assert (await update).outcome.failure.message == "rejected"
