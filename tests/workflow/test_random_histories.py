"""Seeded random play on the state machine alone, which reaches what a server's scenarios cannot.

Time passes, the buffer overflows, and resets fall on any event of any run, reset runs included.
"""

import dataclasses
import itertools
import random
import uuid

import pytest
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.update.v1 import Request
from temporalio.api.workflowservice import v1 as api

from tests.scenarios import commands as c
from tests.scenarios.operations import cancel_operation, operation
from tests.workflow.support import NAMESPACE, Driven, new_run
from tt_persist._api.errors import ServiceError
from tt_persist._api.limits import Limits
from tt_persist._api.nexus.failures import handler_error
from tt_persist._api.tokens_pb2 import ActivityTaskToken, WorkflowTaskToken
from tt_persist._cluster.matching_pb2 import StartTaskRequest
from tt_persist._cluster.nexus_pb2 import CallbackToken, CompleteOperationRequest, NexusOutcome
from tt_persist._kinds.base.moves import Moves
from tt_persist._kinds.workflow.calls_pb2 import RecordChildClosedRequest
from tt_persist._kinds.workflow.components import children, external, pausing, signals, updates
from tt_persist._kinds.workflow.components.activities import commands, control, outcome
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES
from tt_persist._kinds.workflow.components.nexus import requests
from tt_persist._kinds.workflow.components.nexus.commands import ENDPOINT_IDS
from tt_persist._kinds.workflow.components.nexus.operations import OPERATIONS
from tt_persist._kinds.workflow.components.registry import COMPONENTS
from tt_persist._kinds.workflow.machine import closing, completion, reset, start, workflow_task
from tt_persist._kinds.workflow.machine.rebuild import events_in, rebuild
from tt_persist._kinds.workflow.nexus_pb2 import OperationAttempt
from tt_persist.namespaces import AttributeType

CLOSINGS = ("completed", "failed", "canceled", "timed_out", "terminated")


class Game(Driven):
    """A chain of runs and their resets. Many moves are refused, as stale requests are."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), itertools.count(1)
        super().__init__(workflow_run_timeout=c.duration(self.random.choice([0, 60])))
        attributes = {"Colour": AttributeType.KEYWORD}
        self.run.step.namespace = dataclasses.replace(NAMESPACE, search_attributes=attributes)
        self.run.step.limits = Limits(buffered_events=6)

    def move(self):
        self.run.step.now_ns += 1_000_000
        moves = {self.reset: 1}
        if self.run.is_open:
            moves |= {self.tick: 3, self.client: 4, self.activity: 8, self.other_workflow: 4}
            moves[self.switch_pause] = 8 if self.run.is_paused else 1
            moves[self.finish_task if self.run.has_started_task else self.take_task] = 8
        try:
            self.random.choices(list(moves), list(moves.values()))[0]()
        except ServiceError:
            self.run.roll_back()

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, *options):
        return self.random.choice(options)

    def tick(self):
        self.wait(self.some(1, 1, 2, 11))

    def client(self):
        name = f"request-{next(self.numbers)}"
        attach = {"request_id": name, "on_conflict_options": {"attach_request_id": True}}
        moves = [
            (signals.receive, api.SignalWorkflowExecutionRequest(request_id=name)),
            (updates.admit, Request(meta={"update_id": self.some(*"uvwxyz")})),
            (signals.request_cancel, api.RequestCancelWorkflowExecutionRequest(request_id=name)),
            (start.attach, api.StartWorkflowExecutionRequest(**attach)),
            (closing.terminate, api.TerminateWorkflowExecutionRequest()),
        ]
        self.commit(*self.random.choices(moves, [6, 8, 2, 2, 1])[0])

    def switch_pause(self):
        if self.run.is_paused:
            self.commit(pausing.unpause, api.UnpauseWorkflowExecutionRequest())
        else:
            self.commit(pausing.pause, api.PauseWorkflowExecutionRequest(reason="why"))

    def take_task(self):
        state = self.run.state
        request = StartTaskRequest(request_id="poll", sticky_queue=self.some("", "sticky"))
        request.task.scheduled_event_id = state.task.scheduled_event_id
        request.task.scheduled_at_ns = state.task.dispatched_again_at_ns
        self.commit(workflow_task.start_for_poller, request)

    def finish_task(self):
        task = self.run.state.task
        token = WorkflowTaskToken(
            scheduled_event_id=task.scheduled_event_id, started_at_ns=task.started_at_ns
        )
        if self.chance(0.2):
            self.commit(completion.fail, token, api.RespondWorkflowTaskFailedRequest())
            return
        request = api.RespondWorkflowTaskCompletedRequest(
            commands=[self.command() for _ in range(self.some(0, 1, 2, 3))],
            messages=self.update_messages(),
            force_create_new_workflow_task=self.chance(0.3),
            return_new_workflow_task=self.chance(0.5),
        )
        request.sticky_attributes.worker_task_queue.name = self.some("", "sticky")
        if self.chance(0.08):
            request.commands.add(**self.some(c.complete, c.fail, c.cancel, c.continue_as_new)())
        self.commit(completion.complete, token, request, may_be_refused=True)

    def command(self):
        seconds, name = c.duration(self.some(1, 3, 30)), self.some(*"abcd")
        policy = {"maximum_attempts": self.some(1, 2)}
        scheduled = self.event_ids(EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED)
        return self.some(
            c.activity(name, schedule_to_close_timeout=seconds, retry_policy=policy),
            c.activity(name, heartbeat_timeout=seconds, request_eager_execution=True),
            c.cancel_activity(scheduled[-1]) if scheduled else c.marker(),
            c.timer(name, after=seconds),
            c.cancel_timer(name) if self.chance(0.5) else c.marker(),
            c.child(f"child-{next(self.numbers)}"),
            self.some(c.signal_external, c.cancel_external)("other"),
            self.some(c.upsert_memo(colour=name), c.upsert_attributes(Colour=name)),
        )

    def event_ids(self, event_type):
        return [each.event_id for each in events_in(self.history) if each.event_type == event_type]

    def update_messages(self):
        messages = [
            self.some(c.accept, c.reject)(request)
            for request in updates.outgoing_messages(self.run, again=True)
        ]
        for update_id, update in sorted(updates.UPDATES.of(self.run).items()):
            if not update.accepted_event_id:
                answer = self.some(c.accept_admitted, c.reject_admitted)
                messages.append(answer(Request(meta={"update_id": update_id}), 1))
            elif not update.completed_event_id and self.chance(0.5):
                messages.append(c.respond(update_id))
        return messages

    def activity(self):
        if not (pending := ACTIVITIES.of(self.run).numbered()):
            return
        event_id, activity = self.some(*pending)
        token, name = ActivityTaskToken(activity_id=activity.activity_id), activity.activity_id
        task = {"scheduled_event_id": event_id, "scheduled_at_ns": activity.attempt_scheduled_at_ns}
        moves = [
            (commands.start_for_poller, StartTaskRequest(request_id="poll", task=task)),
            (outcome.complete, token, api.RespondActivityTaskCompletedRequest()),
            (outcome.fail, token, api.RespondActivityTaskFailedRequest()),
            (outcome.cancel, token, api.RespondActivityTaskCanceledRequest()),
            (outcome.heartbeat, token, api.RecordActivityTaskHeartbeatRequest()),
            (control.pause, api.PauseActivityRequest(id=name)),
            (control.unpause, api.UnpauseActivityRequest(id=name)),
            (control.reset, api.ResetActivityRequest(id=name, keep_paused=self.chance(0.5))),
        ]
        self.commit(*self.random.choices(moves, [4, 1, 3, 3, 1, 1, 1, 1])[0])

    def other_workflow(self):
        moves = []
        for event_id, child in children.CHILDREN.of(self.run).numbered():
            how = f"workflow_execution_{self.some(*CLOSINGS)}"
            event = HistoryEvent(event_type=f"EVENT_TYPE_{how.upper()}")
            getattr(event, f"{how}_event_attributes").SetInParent()
            closed = RecordChildClosedRequest(initiated_event_id=event_id, closing_event=event)
            closed.child.workflow_id = child.workflow_id
            closed.child_first_run_id = child.first_run_id
            moves += [(children.record_started, event_id), (children.record_closed, closed)]
            moves += [(children.record_not_started, event_id, 1)]
        for event_id, _ in external.OUTGOING_SIGNALS.of(self.run).numbered():
            moves += [(external.record_outcome, event_id, "", self.some("", "NAMESPACE_NOT_FOUND"))]
        for event_id, _ in external.OUTGOING_CANCELS.of(self.run).numbered():
            moves += [(external.record_outcome, event_id, "", self.some("", "NAMESPACE_NOT_FOUND"))]
        if moves:
            self.commit(*self.some(*moves))

    def reset(self):
        base, history, request = self.run, self.history, api.ResetWorkflowExecutionRequest()
        cuts = [each + 1 for each in self.event_ids(EventType.EVENT_TYPE_ACTIVITY_TASK_STARTED)]
        point = self.random.randrange(max(2, base.events.next_id - 12), base.events.next_id)
        point = cuts[-1] if cuts and self.chance(0.5) else point
        later = [each for each in events_in(history) if each.event_id >= point]
        later += [event for _, event in base.buffer.numbered()]
        later = [
            event
            for event in later
            if reset.is_request_to_reapply(event, request) or reset.is_outcome_to_reapply(event)
        ]
        self.run, self.history = new_run(run_id=str(uuid.UUID(int=next(self.numbers)))), []
        self.run.step = base.step
        try:
            self.commit(reset.branch, base, request, reset.batches_before(history, point), later)
        except ServiceError as error:
            assert "must be an event between WorkflowTaskScheduled" in error.message
            self.run, self.history = base, history


class NexusGame(Game):
    """The same, with Nexus operations in place of activities."""

    def commit(self, transition, *arguments, **options):
        def knowing_the_endpoint(run, *arguments):
            ENDPOINT_IDS.of(run)["shop"] = "id"
            transition(run, *arguments)

        super().commit(knowing_the_endpoint, *arguments, **options)

    def command(self):
        scheduled = self.event_ids(EventType.EVENT_TYPE_NEXUS_OPERATION_SCHEDULED)
        if scheduled and self.chance(0.4):
            return cancel_operation(self.some(*scheduled[-2:]))
        name = self.some("schedule_to_close", "schedule_to_start", "start_to_close")
        return operation("shop", **{f"{name}_timeout": c.duration(self.some(0, 3, 30))})

    def activity(self):
        if not (pending := OPERATIONS.of(self.run).numbered()):
            return
        event_id, chosen = self.some(*pending)
        is_cancel = self.chance(0.5)
        number = (chosen.cancel if is_cancel else chosen.start).attempts
        attempt = OperationAttempt(scheduled_event_id=event_id, is_cancel=is_cancel, number=number)
        started, cancelled = (
            {"async_success": {"operation_token": "t"}},
            {"canceled_failure_info": {}},
        )
        answer = self.some(started, started, started, {"sync_success": {}}, {"failure": cancelled})
        error = handler_error(self.some("INTERNAL", "BAD_REQUEST"), "no")
        token = CallbackToken(scheduled_event_id=event_id, request_id=chosen.scheduled.request_id)
        ending = CompleteOperationRequest(**{self.some("result", "failure", "cancellation"): {}})
        moves = [
            (requests.record_outcome, attempt, NexusOutcome(response={"start_operation": answer})),
            (requests.record_outcome, attempt, NexusOutcome(failure=error)),
            (requests.prepare, attempt),
            (requests.complete, token, ending),
        ]
        self.commit(*self.random.choices(moves, [5, 3, 1, 1])[0])


@pytest.mark.parametrize(
    ("play", "seed"), [*((Game, n) for n in range(25)), *((NexusGame, n) for n in range(10))]
)
def test_the_state_is_rebuilt_after_every_commit(play, seed):
    game = play(seed)
    for _ in range(100):
        before = game.run, game.run.version
        game.move()
        if (game.run, game.run.version) != before:
            assert game.differences() == []


def _started_work(run):
    activities = {(key, each.started_at_ns) for key, each in ACTIVITIES.of(run).items()}
    return {pair for pair in {("task", run.task.started_at_ns), *activities} if pair[1]}


@pytest.mark.parametrize("seed", range(25, 40))
def test_nothing_starts_during_a_pause_and_a_task_follows_it(seed):
    game = Game(seed)
    for _ in range(150):
        run, was_paused, started = game.run, game.run.is_paused, _started_work(game.run)
        game.move()
        if was_paused and game.run is run:
            assert _started_work(run) <= started
            assert run.is_paused or not run.is_open or run.has_task


def test_the_tables_hold_the_moves_that_are_made_and_no_others(monkeypatch):
    """A move that a table lacks fails a rebuild, and one that nothing makes is left over."""
    tables = [each.lifecycle for each in COMPONENTS.all if each.lifecycle]
    unmade = {
        (moves.noun, state, event)
        for moves in tables
        for state, allowed in moves.table.items()
        for event in allowed
    }
    after = Moves.after

    def note(moves, state, event):
        unmade.discard((moves.noun, state, event))
        return after(moves, state, event)

    monkeypatch.setattr(Moves, "after", note)
    for seed in itertools.takewhile(lambda _: unmade, range(100, 1000)):
        game = (
            NexusGame(seed) if {noun for noun, *_ in unmade} == {"Nexus operation"} else Game(seed)
        )
        for _ in range(100):
            game.move()
            if not game.run.is_open:
                rebuild(new_run(), game.history)
        rebuild(new_run(), game.history)
    assert unmade == set()


def test_every_event_that_is_applied_is_in_a_table():
    assert COMPONENTS.appliers.keys() == COMPONENTS.lifecycles.keys()
