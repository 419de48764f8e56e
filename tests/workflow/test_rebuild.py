"""A run's state can be rebuilt from its events. The scenarios check that after every commit."""

import pytest
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import History
from temporalio.api.workflowservice import v1 as api

from tests.operations.support import KEPT_FILES, open_kept
from tests.scenarios import commands as c
from tests.scenarios import rebuilding
from tests.workflow.support import Driven, new_run
from tt_persist import open_stores
from tt_persist._api.errors import FailedPrecondition
from tt_persist._api.tokens_pb2 import ActivityTaskToken
from tt_persist._kinds.base.moves import IllegalMove
from tt_persist._kinds.workflow.components.activities import outcome
from tt_persist._kinds.workflow.components.registry import COMPONENTS
from tt_persist._kinds.workflow.machine import reset
from tt_persist._kinds.workflow.machine.rebuild import events_in, rebuild
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowState
from tt_persist._roles.housekeeping.paging import run_pages
from tt_persist.execution import EventBatch, Kind
from tt_persist.namespaces import NamespaceRegistry


async def _stored_runs(stores):
    executions, namespaces = stores.executions, NamespaceRegistry(stores.namespaces)
    for shard_id in range(1, executions.shard_count + 1):
        async for page in run_pages(executions, shard_id):
            for key, run_id in (each for each in page if each[0].kind == Kind.WORKFLOW):
                run = WorkflowRun(key, run_id, await executions.load_run(shard_id, key, run_id))
                run.step = new_run(await namespaces.get_by_id(key.namespace_id)).step
                yield run, await executions.read_history(shard_id, run_id, 1, run.events.next_id)


@pytest.mark.parametrize("file", KEPT_FILES, ids=lambda file: file.name)
async def test_the_runs_that_a_release_stored_are_rebuilt(file, tmp_path):
    async with open_stores(await open_kept(file, tmp_path)) as stores:
        runs = [each async for each in _stored_runs(stores)]
    assert len(runs) > 15
    no_builds = rebuilding.LeftOut(
        "state.build state.has_earlier_builds earlier_builds", "Release 0.1.0 noted no builds."
    )
    found = [
        f"{run.key.workflow_id}: {difference}"
        for run, history in runs
        for difference in rebuilding.differences(run, history, [*rebuilding.LEFT_OUT, no_builds])
    ]
    assert found == []


NEVER_WRITTEN = EventType.EVENT_TYPE_WORKFLOW_PROPERTIES_MODIFIED_EXTERNALLY


def _with_pending_work():
    driven = Driven()
    driven.start_task()
    driven.complete_task(
        c.activity(),
        c.timer(after=c.duration(1)),
        c.child("child"),
        c.signal_external("other"),
        c.upsert_memo(colour="red"),
        force_create_new_workflow_task=True,
    )
    driven.start_task()
    driven.wait(1)
    assert len(driven.run.buffer) == 1
    return driven


@pytest.mark.parametrize(
    ("event_name", "path"),
    [
        ("ACTIVITY_TASK_SCHEDULED", "activities"),
        ("TIMER_FIRED", "timers"),
        ("START_CHILD_WORKFLOW_EXECUTION_INITIATED", "children"),
        ("SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED", "outgoing_signals"),
        ("WORKFLOW_PROPERTIES_MODIFIED", "properties.memo"),
        ("WORKFLOW_TASK_STARTED", "state.task.started_event_id"),
    ],
)
def test_an_apply_that_does_less_than_the_live_path_is_found(event_name, path, monkeypatch):
    driven = _with_pending_work()
    assert driven.differences() == []
    monkeypatch.setitem(COMPONENTS.appliers, EventType.Value(f"EVENT_TYPE_{event_name}"), [])
    assert any(each.startswith(path) for each in driven.differences())


def test_a_field_that_no_event_sets_is_found_unless_it_is_listed():
    driven = _with_pending_work()
    driven.run.state.signal_count = 3
    driven.run.state.sticky_queue = "listed"
    assert driven.differences() == ["state.signal_count[] is 3, and rebuilt None"]


def test_all_that_is_listed_as_left_out_exists():
    roots = {each.name: each.entry_type for each in COMPONENTS.collections}
    roots["state"] = WorkflowState
    for path in " ".join(rule.paths for rule in rebuilding.LEFT_OUT).split():
        root, *names = path.split(".")
        descriptor = roots[root].DESCRIPTOR
        for name in names[:2]:
            descriptor = descriptor.fields_by_name[name].message_type


def _rebuild_from(events):
    batch = EventBatch(1, len(events) + 1, History(events=events).SerializeToString())
    rebuild(new_run(), [batch])


def test_an_illegal_move_names_the_event_and_the_state():
    events = list(events_in(_with_pending_work().history))
    problem = "WORKFLOW_TASK_COMPLETED is illegal when the workflow task is in state 'scheduled'"
    with pytest.raises(IllegalMove, match=problem):
        _rebuild_from([*events[:2], events[3]])
    fired = {"event_type": "EVENT_TYPE_TIMER_FIRED", "timer_fired_event_attributes": {}}
    with pytest.raises(IllegalMove, match="TIMER_FIRED is illegal when the timer is in state 'no"):
        _rebuild_from([*events, fired])
    with pytest.raises(IllegalMove, match="TASK_SCHEDULED is illegal when the run is not open"):
        _rebuild_from(events[1:])
    with pytest.raises(IllegalMove, match="MODIFIED_EXTERNALLY is not supported"):
        _rebuild_from([*events, {"event_type": NEVER_WRITTEN}])


@pytest.mark.parametrize("event_type", [NEVER_WRITTEN, 9999])
def test_a_reset_of_a_history_from_a_newer_release_is_refused_clearly(event_type):
    driven = _with_pending_work()
    first_id, newer = driven.run.events.next_id, History(events=[{"event_type": event_type}])
    kept = [*driven.history, EventBatch(first_id, first_id + 1, newer.SerializeToString())]
    with pytest.raises(FailedPrecondition, match=r"cannot be reset: \w+ is not supported"):
        reset.branch(new_run(), driven.run, api.ResetWorkflowExecutionRequest(), kept, [])


def test_a_reset_keeps_what_took_the_id_of_something_whose_ending_was_buffered():
    driven = _with_pending_work()
    done = api.RespondActivityTaskCompletedRequest()
    driven.commit(outcome.complete, ActivityTaskToken(activity_id="a"), done)
    driven.complete_task(c.activity(), c.timer())
    driven.start_task()
    assert driven.differences() == []

    branched = new_run()
    reset.branch(branched, driven.run, api.ResetWorkflowExecutionRequest(), driven.history, [])
    counts = {each.name: len(each.of(branched)) for each in COMPONENTS.collections}
    assert (counts["activities"], counts["timers"]) == (1, 1)
    outcome.complete(branched, ActivityTaskToken(activity_id="a"), done)


def test_a_run_can_be_reset_again_after_a_reset_that_fell_inside_an_activitys_ending():
    driven, done = Driven(), api.RespondActivityTaskCompletedRequest()
    driven.start_task()
    driven.complete_task(c.activity(), force_create_new_workflow_task=True)
    driven.commit(outcome.complete, ActivityTaskToken(activity_id="a"), done)
    base, request = driven.run, api.ResetWorkflowExecutionRequest()
    without_ending = reset.batches_before(driven.history, base.events.next_id - 1)
    driven.run, driven.history = new_run(), []
    driven.commit(reset.branch, base, request, without_ending, [])
    driven.commit(outcome.complete, ActivityTaskToken(activity_id="a"), done)
    types = [event.event_type for event in events_in(driven.history)]
    assert types.count(EventType.EVENT_TYPE_ACTIVITY_TASK_STARTED) == 2
    assert driven.differences() == []
    reset.branch(new_run(), driven.run, request, driven.history, [])
