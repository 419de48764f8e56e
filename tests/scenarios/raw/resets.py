from tests.scenarios import commands as c
from tests.scenarios.by_hand import raw_scenario, start, start_call, start_idle

RESET = "TaskScheduled TaskStarted TaskFailed"


async def _with_messages(stage):
    run = await start_idle(stage)
    await run.signal("kept", input=c.payloads(1))
    update = await run.admit()
    task = await run.task()
    await task.complete(messages=[c.accept(task.polled.messages[0]), c.respond()])
    await update
    return run


@raw_scenario
async def open_run_is_terminated_and_replaced(stage):
    run = await start_idle(stage, c.timer(), workflow_run_timeout=c.HOUR)
    again = await run.reset(4)
    await run.ends_with("TimerStarted Terminated")
    await again.shows(f"Started {RESET} TaskScheduled")
    failed = await again.until("TaskFailed")
    assert (failed.base_run_id, failed.new_run_id) == (run.run_id, again.run_id)
    await again.step(c.complete())


@raw_scenario
async def signals_and_updates_are_reapplied(stage):
    run = await _with_messages(stage)
    again = await run.reset(4)
    await again.shows(f"Started {RESET} Signaled UpdateAdmitted TaskScheduled")
    task = await again.task()
    [admitted] = await again.find("UpdateAdmitted")
    await task.complete(messages=[c.accept_admitted(admitted.request, 6), c.respond(value="anew")])
    assert c.values((await again.poll_update()).outcome.success) == ["anew"]


@raw_scenario
async def reapplying_can_be_narrowed(stage):
    run = await _with_messages(stage)
    exclude = "reset_reapply_exclude_types"
    for fields, expected in (
        ({exclude: ["RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL"]}, "UpdateAdmitted"),
        ({exclude: ["RESET_REAPPLY_EXCLUDE_TYPE_UPDATE"]}, "Signaled"),
        ({"reset_reapply_type": "RESET_REAPPLY_TYPE_SIGNAL"}, "Signaled"),
        ({"reset_reapply_type": "RESET_REAPPLY_TYPE_NONE"}, ""),
    ):
        again = await run.reset(4, **fields)
        await again.shows(f"Started {RESET} {expected} TaskScheduled")


@raw_scenario
async def earlier_updates_are_remembered(stage):
    run = await _with_messages(stage)
    await run.signal()
    await run.step(c.complete())
    again = await run.reset(14)
    assert c.values((await again.update()).outcome.success) == ["done"]


@raw_scenario
async def pending_work_carries_over(stage):
    run = await start_idle(
        stage,
        c.timer(),
        c.activity("waiting", task_queue={"name": f"{stage.name}/later"}),
        c.activity("done"),
        c.upsert_memo(early=1),
        c.upsert_attributes(Colour="red"),
    )
    await (await run.activity()).complete()
    await run.step(c.upsert_memo(late=2), c.cancel_timer(), c.complete())
    again = await run.reset(14)
    assert list((await again.describe()).workflow_execution_info.memo.fields) == ["early"]
    await (await again.activity(f"{stage.name}/later")).complete()
    await again.step(c.cancel_timer())
    await again.ends_with("TaskCompleted TimerCanceled")


@raw_scenario
async def any_event_of_a_task_is_a_reset_point(stage):
    run = await start_idle(stage, c.timer())
    await run.signal()
    await run.step(c.complete())
    for event_id in (3, 4, 8, 9):
        await (await run.reset(event_id)).until("TaskFailed")
    for event_id in (0, 1, 2, 5, 6, 7, 10, 11, 99):
        await run.reset_call(event_id).refused("INVALID_ARGUMENT")
    await run.reset_call(4, request_id="").refused("INVALID_ARGUMENT")


@raw_scenario
async def reset_during_a_task(stage):
    run = await start_idle(stage)
    await run.signal("written")
    task = await run.task()
    await run.signal("buffered")
    again = await run.reset(4)
    await task.complete().refused("NOT_FOUND")
    assert [signal.signal_name for signal in await again.find("Signaled")] == [
        "written",
        "buffered",
    ]


@raw_scenario
async def closings_are_reapplied_last(stage):
    parent = await start_idle(stage, c.child(f"{stage.name}/child"))
    child = await parent.child()
    await child.until("TaskScheduled")
    await parent.step()
    await child.terminate()
    await parent.until("ChildTerminated")
    await parent.signal("written")
    await parent.task()
    await parent.signal("buffered")
    await (await parent.reset(9)).ends_with("Signaled Signaled ChildTerminated TaskScheduled")


@raw_scenario
async def reset_to_a_task_that_has_not_ended(stage):
    run = await start(stage)
    await run.task()
    again = await run.reset(3)
    await again.shows(f"Started {RESET} TaskScheduled")


@raw_scenario
async def signals_are_gathered_from_later_runs(stage):
    run = await start_idle(stage)
    await run.signal("first")
    await run.step(c.continue_as_new(backoff_start_interval=c.HOUR))
    second = await run.successor("ContinuedAsNew")
    await second.signal("second")
    again = await run.reset(4)
    await second.ends_with("Terminated")
    assert [signal.signal_name for signal in await again.find("Signaled")] == ["first", "second"]


@raw_scenario
async def cancel_request_is_kept_only_before_the_point(stage):
    run = await start_idle(stage)
    await run.cancel()
    await run.step(c.cancel())
    for event_id, expected in ((8, True), (4, False)):
        again = await run.reset(event_id)
        assert (await again.describe()).workflow_extended_info.cancel_requested == expected


@raw_scenario
async def reset_run_is_reset_again(stage):
    run = await start_idle(stage, retry_policy={"initial_interval": c.HOUR})
    await run.signal()
    second = await run.reset(4)
    await second.step(c.fail())
    third = await second.reset(8)
    await third.until("TaskFailed Signaled TaskFailed")


@raw_scenario
async def running_child_reports_to_the_reset_parent(stage):
    parent = await start_idle(stage, c.child(f"{stage.name}/child"))
    child = await parent.child()
    await child.step()
    await parent.step()
    again = await parent.reset(9)
    await child.signal()
    await child.step(c.complete())
    await again.until("ChildCompleted")


@raw_scenario
async def reset_child_reports_to_its_parent(stage):
    parent = await start_idle(stage, c.child(f"{stage.name}/child"))
    child = await parent.child()
    await child.step()
    again = await child.reset(4)
    await again.step(c.complete())
    assert (await parent.until("ChildCompleted")).workflow_execution.run_id == again.run_id


@raw_scenario
async def reapplied_update_is_rejected(stage):
    again = await (await _with_messages(stage)).reset(4)
    task = await again.task()
    [admitted] = await again.find("UpdateAdmitted")
    await task.complete(messages=[c.reject_admitted(admitted.request, 6)])
    await again.ends_with("UpdateAdmitted Task")


@raw_scenario
async def accepted_update_is_completed_after_the_reset(stage):
    run = await start(stage)
    update = await run.admit(wait_for="ACCEPTED")
    task = await run.task()
    await task.complete(messages=[c.accept(task.polled.messages[0])])
    await update
    await run.signal()
    await run.step()
    again = await run.reset(9)
    await again.step(messages=[c.respond()])
    assert c.values((await again.poll_update()).outcome.success) == ["done"]


@raw_scenario
async def later_run_of_a_chain_is_reset(stage):
    first = await start_idle(stage, c.continue_as_new(), workflow_execution_timeout=c.HOUR)
    second = await first.successor("ContinuedAsNew")
    await second.step()
    again = await second.reset(4)
    assert (await again.describe()).workflow_execution_info.first_run_id == first.run_id
    await again.step(c.continue_as_new(backoff_start_interval=c.MINUTE))


@raw_scenario
async def earlier_run_is_reset_over_a_stranger(stage):
    first = await start_idle(stage, c.complete())
    stranger = await start_idle(stage)
    await stranger.signal()
    again = await first.reset(4)
    await stranger.ends_with("Terminated")
    assert not await again.find("Signaled")


@raw_scenario
async def reset_before_a_child_leaves_it_running(stage):
    parent = await start_idle(stage, c.child(f"{stage.name}/child"))
    child = await parent.child()
    await child.until("TaskScheduled")
    again = await parent.reset(4)
    await again.step(c.child(child.workflow_id))
    await again.until("StartChildFailed")
    await child.shows("Started TaskScheduled")


@raw_scenario
async def activity_asked_to_cancel_awaits_no_retry_after_a_reset(stage):
    run = await start_idle(stage, c.activity())
    await run.activity()
    for commands in ([c.cancel_activity(5)], []):
        await run.signal()
        await run.step(*commands)
    pending = await (await run.reset(14)).pending_activity()
    assert not pending.HasField("current_retry_interval")


@raw_scenario
async def attached_request_is_reapplied(stage):
    run = await start_idle(stage)
    joining = {
        "request_id": "joined",
        "workflow_id_conflict_policy": "WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING",
        "on_conflict_options": {"attach_request_id": True},
    }
    await start_call(stage, **joining)
    again = await run.reset(4)
    await again.shows(f"Started {RESET} OptionsUpdated TaskScheduled")
    assert "joined" in (await again.describe()).workflow_extended_info.request_id_infos


@raw_scenario
async def deleted_child_is_reported_as_terminated(stage):
    parent = await start_idle(stage, c.child(f"{stage.name}/child"))
    child = await parent.child()
    await child.until("TaskScheduled")
    await child.call("DeleteWorkflowExecution")
    await parent.until("ChildTerminated")
    stage.forget(stage.run(run_id=parent.run_id))  # Its record would lead to the child.
