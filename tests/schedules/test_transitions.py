"""The state machine alone, with the time and the workflows' outcomes chosen by the test."""

import itertools
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.enums.v1 import ScheduleOverlapPolicy, WorkflowExecutionStatus
from temporalio.api.schedule.v1 import CalendarSpec, Schedule
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import FailedPrecondition, InvalidArgument, ResourceExhausted
from tt_persist._api.limits import Limits
from tt_persist._kinds.base.step import Step
from tt_persist._kinds.schedule.machine import actions, changes
from tt_persist._kinds.schedule.machine.advance import advance
from tt_persist._kinds.schedule.machine.describe import describe, matching_times
from tt_persist._kinds.schedule.machine.run import ScheduleRun
from tt_persist._kinds.schedule.machine.schedule_spec import canonicalise
from tt_persist._kinds.workflow.calls_pb2 import ScheduledChainClosed
from tt_persist.execution import Kind, TimerKey, WorkflowKey
from tt_persist.namespaces import Namespace

NS = 10**9
BEGINNING = datetime(2030, 1, 1, tzinfo=UTC)


def policy(name):
    return ScheduleOverlapPolicy.Value(f"SCHEDULE_OVERLAP_POLICY_{name}")


def minutes(count):
    return BEGINNING + timedelta(minutes=count)


class Driven:
    """A schedule, by default for every minute. Workflows are named by their time of day."""

    def __init__(self, overlap="SKIP", *, spec=None, state=None, **policies):
        self.schedule = Schedule(
            spec=spec or {"cron_string": ["* * * * *"]},
            action={"start_workflow": {"workflow_id": "w"}},
            policies={"overlap_policy": policy(overlap), **policies},
            state=state,
        )
        canonicalise(self.schedule.spec)
        self.run = ScheduleRun(WorkflowKey("namespace", "schedule", Kind.SCHEDULE), "run")
        self.now_ns = int(BEGINNING.timestamp()) * NS
        self.ids = map(str, itertools.count())
        self.sent, self.run_ids = [], {}
        self.delivers, self.deleted = True, False
        self.apply(changes.create, api.CreateScheduleRequest(schedule=self.schedule))

    def apply(self, transition, *args, **kwargs):
        run = self.run
        run.step = Step(self.now_ns, Namespace("id", "default", 1), Limits(), self.ids.__next__)
        try:
            transition(run, *args, **kwargs)
        except Exception:
            run.roll_back()
            raise
        intents, self.deleted = run.intents, run.delete
        run.timer = TimerKey(run.wake_at_ns, 1) if run.wake_at_ns else None
        run.settle(run.seal())
        for intent in intents:
            kind = intent.WhichOneof("intent")
            chain = getattr(intent, kind)
            name = chain.workflow_id[-9:-4]
            self.sent.append(f"{kind} {name}")
            self.run_ids[name] = chain.run_id
        for intent in intents:
            if intent.HasField("start") and self.delivers:
                self.apply(actions.record_started, intent.start.run_id)

    def wait(self, seconds, *, down=False):
        until_ns = self.now_ns + seconds * NS
        while not self.deleted and self.run.timer and self.run.timer.fire_at_ns <= until_ns:
            self.now_ns = until_ns if down else max(self.now_ns, self.run.timer.fire_at_ns)
            self.apply(advance)
        self.now_ns = until_ns

    def close(self, name, status="COMPLETED", **outcome):
        number = WorkflowExecutionStatus.Value(f"WORKFLOW_EXECUTION_STATUS_{status}")
        closed = ScheduledChainClosed(first_run_id=self.run_ids[name], status=number, **outcome)
        self.apply(actions.record_closed, closed)

    def patch(self, request_id="", **patch):
        self.apply(changes.patch, api.PatchScheduleRequest(patch=patch, request_id=request_id))

    def backfill(self, first, last, overlap):
        span = {"start_time": minutes(first), "end_time": minutes(last)}
        self.patch(backfill_request=[{**span, "overlap_policy": policy(overlap)}])

    def update(self, **fields):
        self.apply(changes.update, api.UpdateScheduleRequest(schedule=self.schedule, **fields))

    @property
    def info(self):
        return describe(self.run, None).info


@pytest.mark.parametrize(
    ("overlap", "meanwhile", "afterwards", "skipped", "buffered"),
    [
        ("SKIP", [], [], 2, 0),
        ("BUFFER_ONE", [], ["start 00:02"], 1, 0),
        ("BUFFER_ALL", [], ["start 00:02"], 0, 1),
        ("CANCEL_OTHER", ["cancel 00:01"], ["start 00:03"], 1, 0),
        ("TERMINATE_OTHER", ["terminate 00:01"], ["start 00:03"], 1, 0),
        ("ALLOW_ALL", ["start 00:02", "start 00:03"], [], 0, 0),
    ],
)
def test_overlap_policies(overlap, meanwhile, afterwards, skipped, buffered):
    schedule = Driven(overlap)
    schedule.wait(190)
    assert schedule.sent == ["start 00:01", *meanwhile]
    schedule.close("00:01")
    assert schedule.sent == ["start 00:01", *meanwhile, *afterwards]
    assert (schedule.info.overlap_skipped, schedule.info.buffer_size) == (skipped, buffered)


def test_a_workflow_is_not_stopped_before_it_has_started():
    schedule = Driven("TERMINATE_OTHER")
    schedule.delivers = False
    schedule.wait(130)
    assert schedule.sent == ["start 00:01"]
    schedule.apply(actions.record_started, schedule.run_ids["00:01"])
    assert schedule.sent == ["start 00:01", "terminate 00:01"]


def test_a_close_may_overtake_its_start_and_both_may_be_repeated():
    schedule = Driven(pause_on_failure=True)
    schedule.delivers = False
    schedule.wait(60)
    schedule.close("00:01", "FAILED", failure={"message": "é" * 2000})
    switches = schedule.run.state.switches
    assert switches.paused and len(switches.notes.encode()) <= 1000
    assert switches.notes.startswith("paused due to workflow failure: w-2030-01-01T00:01:00Z: é")
    schedule.patch(unpause="mended")
    schedule.apply(actions.record_started, schedule.run_ids["00:01"])
    schedule.close("00:01", "FAILED")
    assert actions.start_request(schedule.run, schedule.run_ids["00:01"]) is None
    assert (schedule.info.action_count, len(schedule.info.running_workflows)) == (1, 0)
    assert not schedule.run.state.switches.paused


def test_a_refused_start_lets_the_next_go():
    schedule = Driven("BUFFER_ALL")
    schedule.delivers = False
    schedule.wait(130)
    schedule.apply(actions.record_refused, schedule.run_ids["00:01"], id_in_use=True)
    assert schedule.sent == ["start 00:01", "start 00:02"]


def test_only_times_within_the_catch_up_window_are_made_up():
    schedule = Driven("ALLOW_ALL", catchup_window=timedelta(seconds=120))
    schedule.wait(365 * 86_400, down=True)
    assert schedule.sent == ["start 23:58", "start 23:59", "start 00:00"]
    assert schedule.info.missed_catchup_window == 365 * 1440 - 3


def test_the_buffer_is_bounded_and_times_beyond_it_wait_their_turn():
    schedule = Driven("BUFFER_ALL")
    schedule.wait(1100 * 60, down=True)
    info = schedule.info
    assert (info.action_count, info.buffer_size, info.buffer_dropped) == (1, 1000, 0)
    assert info.future_action_times[0].ToDatetime(UTC) == minutes(1101)
    assert schedule.run.timer is None
    with pytest.raises(ResourceExhausted, match="1,000 actions waiting"):
        schedule.patch(trigger_immediately={})
    schedule.update()
    for _ in range(1100):
        assert len(schedule.run.state.buffer) <= 1000
        schedule.close(schedule.sent[-1][-5:])
    schedule.wait(60)
    assert schedule.sent == [f"start {minutes(n):%H:%M}" for n in range(1, 1102)]


def test_a_new_spec_counts_the_times_of_the_old_that_were_never_buffered():
    schedule = Driven("BUFFER_ALL")
    schedule.wait(1100 * 60, down=True)
    schedule.schedule.spec.structured_calendar[0].minute[0].step = 2
    schedule.update()
    assert (schedule.info.buffer_size, schedule.info.buffer_dropped) == (1000, 99)


JITTERED = {"cron_string": ["* * * * *"], "jitter": {"seconds": 50}}


def test_a_backfill_with_jitter_includes_its_end():
    schedule = Driven(spec=JITTERED, state={"paused": True})
    schedule.backfill(-5, -3, "ALLOW_ALL")
    schedule.backfill(-2.99, -1, "ALLOW_ALL")
    assert schedule.sent == [f"start 23:{minute}" for minute in range(55, 60)]


def test_adjoining_ranges_of_matching_times_miss_none_with_jitter():
    run = Driven(spec=JITTERED).run

    def times(first, last):
        request = api.ListScheduleMatchingTimesRequest(
            start_time=minutes(first), end_time=minutes(last)
        )
        return list(matching_times(run, request).start_time)

    in_parts = [time for first in range(10) for time in times(first, first + 1)]
    assert len(in_parts) == 10 and in_parts == times(0, 10)


def test_triggers_in_one_second_each_have_a_workflow_id_of_their_own():
    schedule = Driven("ALLOW_ALL")
    schedule.delivers = False
    for seconds, triggers in ((10, 3), (1, 1), (49, 1)):
        schedule.wait(seconds)
        for _ in range(triggers):
            schedule.patch(trigger_immediately={})
    ids = [each.execution.workflow_id for each in schedule.run.state.launched]
    assert [each.removeprefix("w-2030-01-01T00:") for each in ids] == [
        *("00:10Z", "00:10Z-2", "00:10Z-3", "00:11Z"),
        *("01:00Z", "01:00Z-2"),  # The schedule's own time, and the last trigger.
    ]


def test_a_pause_is_not_made_up_for_and_needs_no_timer():
    schedule = Driven("BUFFER_ALL")
    schedule.wait(130)
    schedule.patch(pause="holiday")
    schedule.close("00:01")
    assert schedule.run.timer is None
    schedule.wait(600)
    schedule.patch(unpause="back")
    schedule.wait(60)
    assert schedule.sent == ["start 00:01", "start 00:13"]


def test_limited_actions_do_not_count_triggers_and_the_finished_schedule_goes():
    schedule = Driven("ALLOW_ALL", state={"limited_actions": True, "remaining_actions": 2})
    assert len(schedule.info.future_action_times) == 2
    schedule.patch(trigger_immediately={})
    schedule.wait(7 * 86_400, down=True)
    assert schedule.sent == ["start 00:00", "start 00:01", "start 00:02"]
    schedule.wait(7 * 86_400 - 1)
    assert not schedule.deleted
    schedule.wait(1)
    assert schedule.deleted


def test_a_schedule_with_no_times_stays_for_triggers():
    assert Driven(spec={"timezone_name": "UTC"}).run.timer is None


def test_a_backfill_larger_than_the_buffer_starts_every_time_once():
    schedule = Driven(state={"paused": True})
    schedule.backfill(-700, -1, "BUFFER_ALL")
    for _ in range(700):
        assert len(schedule.run.state.buffer) <= 500
        schedule.close(schedule.sent[-1][-5:])
    assert schedule.sent == [f"start {minutes(n):%H:%M}" for n in range(-700, 0)]
    assert schedule.run.timer is None


def test_starts_in_flight_are_bounded():
    schedule = Driven(state={"paused": True})
    schedule.delivers = False
    schedule.backfill(-700, -1, "ALLOW_ALL")
    assert len(schedule.sent) == 50


@pytest.mark.parametrize(("first", "cause"), [(-2_000_000, "at most 1,000,000"), (5, "end time")])
def test_a_bad_backfill_changes_nothing(first, cause):
    schedule = Driven()
    with pytest.raises(InvalidArgument, match=cause):
        schedule.backfill(first, 0, "SKIP")
    assert not schedule.run.state.backfills


def test_a_repeated_patch_or_update_is_applied_once():
    schedule = Driven("ALLOW_ALL")
    token = changes.conflict_token(schedule.run)
    for _ in range(2):
        schedule.patch("trigger", trigger_immediately={})
        schedule.update(request_id="update", conflict_token=token)
    assert schedule.sent == ["start 00:00"]
    with pytest.raises(FailedPrecondition, match="conflict token"):
        schedule.update(request_id="late", conflict_token=token)


def test_a_patch_repeated_after_many_others_is_applied_once():
    schedule = Driven("ALLOW_ALL", state={"paused": True})
    schedule.patch("trigger", trigger_immediately={})
    for number in range(300):
        schedule.wait(10)
        schedule.patch(str(number), pause="still")
    schedule.patch("trigger", trigger_immediately={})
    assert schedule.sent == ["start 00:00"]
    size_bytes = schedule.run.size_bytes()
    schedule.wait(3700)
    schedule.patch("later", pause="still")
    assert schedule.run.size_bytes() <= size_bytes - 200 * 8


def test_a_request_that_could_not_be_remembered_is_refused(monkeypatch):
    monkeypatch.setattr("tt_persist._kinds.schedule.machine.requests.MAX_PER_HOUR", 5)
    schedule = Driven(state={"paused": True})
    for number in range(105):
        schedule.patch(str(number), pause="still")
    with pytest.raises(ResourceExhausted, match="patches an hour"):
        schedule.patch("more", pause="still")
    schedule.wait(3700)
    schedule.patch("more", unpause="go")
    assert not schedule.run.state.switches.paused


def test_updates_neither_lose_nor_repeat_a_time_that_waits_out_its_jitter():
    schedule = Driven("ALLOW_ALL", spec={"cron_string": ["* * * * *"], "jitter": {"seconds": 60}})
    for _ in range(59):
        schedule.wait(5)
        schedule.update()
    schedule.wait(5)
    assert schedule.sent == [f"start 00:0{n}" for n in range(1, 5)]


def test_a_time_beyond_one_search_is_still_reached():
    exclusion = CalendarSpec(hour="*", minute="*", year="2000-2069")
    schedule = Driven(spec={"cron_string": ["@every 1h"], "exclude_calendar": [exclusion]})
    assert not schedule.info.future_action_times
    schedule.wait(int((datetime(2070, 1, 1, tzinfo=UTC) - BEGINNING).total_seconds()))
    assert schedule.info.running_workflows[0].workflow_id == "w-2070-01-01T00:00:00Z"


def test_the_original_workflow_id_can_be_kept():
    schedule = Driven(keep_original_workflow_id=True)
    schedule.wait(60)
    assert schedule.info.running_workflows[0].workflow_id == "w"
