"""Seeded random sequences of client calls and worker commands, good and bad.

Each choice depends only on the seed and on what the server has said, and nothing is left to race
with a timer, so two servers that behave alike are asked exactly the same things.
"""

import itertools
import random

from google.rpc.status_pb2 import Status
from temporalio.api.enums.v1 import PendingActivityState, WorkflowExecutionStatus

from tests.scenarios import commands as c
from tests.scenarios.by_hand import ActivityTask, WorkflowTask, played, start, tracked
from tests.scenarios.catalogue import LIMITS, Scenario
from tests.scenarios.stage import attributes, event_name

MOVES = 60
RUNNING = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING
SCHEDULED = PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
_STAMP = {"worker_version_stamp": {"build_id": "build"}}
BUILDS = [{}, _STAMP, _STAMP | {"binary_checksum": "patched"}]
# Retries come at once or, in effect, never.
RETRY_POLICIES = [
    {"maximum_attempts": 1},
    {"initial_interval": c.MOMENT, "backoff_coefficient": 1, "maximum_attempts": 3},
    {"initial_interval": c.HOUR},
]


def random_scenarios(seeds):
    def scenario(seed):
        return Scenario(f"random.{seed}", lambda stage: _Game(stage, seed).play())

    return [scenario(seed) for seed in seeds]


def _retries_at_once(pending):
    return pending.activity_options.retry_policy.initial_interval.seconds == 0


class _Game:
    def __init__(self, stage, seed):
        self.stage = stage
        self.random = random.Random(seed)
        self.numbers = itertools.count(1)
        self.spent_tasks = []
        self.started_activities = []
        self.signals = {}  # Those acknowledged, by run ID.

    def enter(self, run):
        self.run = run
        self.task = None
        self.was_refused = False
        self.waiting_updates = {}
        self.accepted_updates = []
        self.update_count = 0

    async def play(self):
        await self.start()
        for _ in range(MOVES):
            self.state = await self.run.describe().unrecorded
            moves = self.moves()
            await self.random.choices(list(moves), list(moves.values()))[0]()
        await self.terminate()
        await self.check_histories()

    def moves(self):
        """What may be done now, with its weight."""
        if self.state.workflow_execution_info.status != RUNNING:
            return {self.start: 4, self.reset: 3, self.signal: 1, self.reply_to_activity: 1}
        moves = {self.run_cancel: 0.3, self.terminate: 0.2}
        # Whether Temporal still turns signals away from a closing run depends on its cache.
        moves[self.signal] = 0 if self.was_refused and self.task else 4
        moves[self.complete_by_id] = 1 if self.state.pending_activities else 0
        # After a refusal, Temporal forgets waiting updates and admits them again in any order.
        if not self.waiting_updates:
            # A poll may meet a stale task, whose start is refused.
            moves[self.start_activity] = 8 if self.startable_activities() else 0
            moves[self.reset] = 0.3
            moves[self.control_activity] = 2 if self.state.pending_activities else 0
            moves[self.end_child] = 2 if self.state.pending_children else 0
            moves[self.reply_to_activity] = 6 if self.started_activities else 0
            moves[self.use_spent_token] = 0.5 if self.spent_tasks else 0
        in_flight = len(self.waiting_updates) + len(self.accepted_updates)
        failing = self.was_refused or self.state.pending_workflow_task.attempt > 2
        if in_flight < LIMITS.updates_in_flight and self.update_count < LIMITS.updates_per_run:
            moves[self.update] = 0 if failing else 2
        if self.task:
            moves |= {self.complete_task: 8, self.fail_task: 1}
        elif self.state.HasField("pending_workflow_task"):
            moves[self.take_task] = 12
        else:
            moves[self.query] = 1 if self.state.workflow_execution_info.history_length > 2 else 0
        return moves

    def chance(self, probability):
        return self.random.random() < probability

    async def start(self):
        policy = {"initial_interval": c.HOUR} if self.chance(0.2) else None
        self.enter(await start(self.stage, retry_policy=policy))

    async def signal(self):
        name = f"signal-{next(self.numbers)}"
        if not isinstance(await self.run.signal(name, request_id=name).outcome(), Status):
            self.signals.setdefault(self.run.run_id, []).append(name)

    async def query(self):
        query = self.run.query()
        await (await self.run.task()).answer(next(self.numbers))
        await query

    async def run_cancel(self):
        await self.run.cancel()

    async def terminate(self):
        await self.run.terminate().outcome()
        await self.collect_updates()

    async def reset(self):
        events = await self.run.events()
        points = [event.event_id for event in events if event_name(event) == "TaskCompleted"]
        if points:
            exclude = ["RESET_REAPPLY_EXCLUDE_TYPE_UPDATE"]
            run = await self.run.reset(
                self.random.choice(points), reset_reapply_exclude_types=exclude
            )
            self.enter(run)
            await self.children_start()
            self.update_count = len(await run.find("UpdateAccepted"))
            self.accepted_updates = await self.open_updates()

    async def open_updates(self):
        done = {update.meta.update_id for update in await self.run.find("UpdateCompleted")}
        accepted = [update.protocol_instance_id for update in await self.run.find("UpdateAccepted")]
        return [update_id for update_id in accepted if update_id not in done]

    async def update(self):
        update_id = f"update-{next(self.numbers)}"
        self.waiting_updates[update_id] = await self.run.admit(update_id, "ACCEPTED")
        self.update_count += 1
        if not self.task:  # A speculative task waits only 5 s.
            await self.take_task()

    async def collect_updates(self, update_ids=None):
        for update_id in list(self.waiting_updates) if update_ids is None else update_ids:
            await self.waiting_updates.pop(update_id).outcome()

    async def take_task(self):
        self.task = await self.run.task()

    def spend_task(self):
        task, self.task = self.task, None
        self.spent_tasks.append(task)
        return task

    async def fail_task(self):
        await self.spend_task().fail()

    async def use_spent_token(self):
        await self.random.choice(self.spent_tasks).complete().refused("NOT_FOUND")

    async def complete_task(self):
        task = self.spend_task()
        events = await self.run.events()
        commands = [self.command(events) for _ in range(self.random.randrange(4))]
        # From the second attempt on, a refused completion leaves the task to time out.
        may_be_refused = task.polled.attempt == 1 and not self.waiting_updates
        if not may_be_refused:
            commands = [c.marker()] * len(commands)
        elif self.chance(0.2) and len(self.state.pending_children) < LIMITS.pending_children:
            # One at a time, since several would start in any order.
            child_id = f"{self.stage.name}/child-{next(self.numbers)}"
            commands.append(c.child(child_id, parent_close_policy="PARENT_CLOSE_POLICY_ABANDON"))
        elif self.chance(0.18):
            later = c.continue_as_new(backoff_start_interval=c.HOUR)
            commands.append(self.random.choice([c.complete(), c.cancel(), c.fail(), later]))
        forced = self.chance(0.15)
        messages, accepted = self.messages(task, may_ignore=not forced)
        reply = await task.complete(
            *commands,
            messages=messages,
            force_create_new_workflow_task=forced,
            return_new_workflow_task=self.chance(0.5),
            **BUILDS[len(events) % len(BUILDS)],
        ).outcome()
        self.was_refused = isinstance(reply, Status)
        if self.was_refused:
            assert may_be_refused, reply
            return
        self.accepted_updates = accepted
        await self.collect_updates([m.protocol_instance_id for m in task.polled.messages])
        self.started_activities += [ActivityTask(self.stage, a) for a in reply.activity_tasks]
        if reply.HasField("workflow_task"):
            self.task = WorkflowTask(self.run, reply.workflow_task)
        await self.children_start()
        await self.follow_chain()

    async def children_start(self):
        await self.run.described(lambda found: all(each.run_id for each in found.pending_children))
        for child in (await self.run.describe().unrecorded).pending_children:
            await self.stage.run(child.workflow_id, child.run_id).until("TaskScheduled")

    async def end_child(self):
        child_id = self.random.choice(
            sorted(each.workflow_id for each in self.state.pending_children)
        )
        if not isinstance(await self.stage.run(child_id).terminate().outcome(), Status):
            await self.run.described(
                lambda found: all(each.workflow_id != child_id for each in found.pending_children)
            )

    async def follow_chain(self):
        if (await self.run.describe()).workflow_execution_info.status == RUNNING:
            if self.waiting_updates and not self.task:
                await self.take_task()
            return
        current = await played(self.stage.run()).describe()
        if current.workflow_execution_info.status == RUNNING:
            self.enter(tracked(self.stage, current.workflow_execution_info.execution.run_id))
            await self.signal()
            await self.terminate()

    def messages(self, task, *, may_ignore):
        """Also returns the updates that will be open afterwards."""
        messages, accepted = [], list(self.accepted_updates)
        for request in task.polled.messages:
            if self.chance(0.6):
                messages.append(c.accept(request))
                accepted.append(request.protocol_instance_id)
            elif self.chance(0.8) or not may_ignore:
                messages.append(c.reject(request))
        finished = [update_id for update_id in accepted if self.chance(0.5)]
        messages += [c.respond(update_id) for update_id in finished]
        return messages, [update_id for update_id in accepted if update_id not in finished]

    def command(self, events):
        """Mostly valid: IDs are sometimes reused, and what is cancelled may have ended."""
        number = next(self.numbers)
        kind = self.random.choices(["activity", "timer", "cancel", "other"], [5, 2, 3, 2])[0]
        if kind == "activity":
            return c.activity(
                str(number - self.chance(0.05)),
                task_queue={"name": f"{self.stage.name}/{number}"},
                start_to_close_timeout=c.HOUR,
                retry_policy=self.random.choice(RETRY_POLICIES),
                request_eager_execution=self.chance(0.3),
            )
        if kind == "timer":
            return c.timer(str(number - self.chance(0.05)))
        recent = [e for e in events if event_name(e) in ("ActivityScheduled", "TimerStarted")][-3:]
        if kind == "cancel" and recent:
            event = self.random.choice(recent)
            if event_name(event) == "TimerStarted":
                return c.cancel_timer(attributes(event).timer_id)
            return c.cancel_activity(event.event_id)
        return self.random.choice(
            [
                c.marker("m", c.payloads(number)),
                c.upsert_memo(**{self.random.choice("ab"): self.random.choice([number, None])}),
                c.upsert_attributes(Amount=self.random.choice([number, None])),
            ]
        )

    def startable_activities(self):
        return [
            pending
            for pending in sorted(self.state.pending_activities, key=lambda a: a.activity_id)
            if pending.state == SCHEDULED and (pending.attempt == 1 or _retries_at_once(pending))
        ]

    async def start_activity(self):
        pending = self.random.choice(self.startable_activities())
        queue = pending.activity_options.task_queue.name
        self.started_activities.append(await self.run.activity(queue))

    async def reply_to_activity(self):
        """The token may be stale by now."""
        if not self.started_activities:
            return
        task = self.random.choice(self.started_activities)
        reply = self.random.choice(["heartbeat", "complete", "fail", "fail", "cancel"])
        if reply == "heartbeat":
            await task.heartbeat(c.payloads(next(self.numbers))).outcome()
            return
        await getattr(task, reply)().outcome()
        await self.run.described(
            lambda found: (
                not any(
                    _retries_at_once(pending) and pending.HasField("next_attempt_schedule_time")
                    for pending in found.pending_activities
                )
            )
        )
        if self.chance(0.8):
            self.started_activities.remove(task)

    def some_activity_id(self):
        return self.random.choice(sorted(a.activity_id for a in self.state.pending_activities))

    async def complete_by_id(self):
        await self.run.call("RespondActivityTaskCompletedById", activity_id=self.some_activity_id())

    async def control_activity(self):
        method, *flags = self.random.choice(
            [
                ("PauseActivity",),
                ("UnpauseActivity", "reset_attempts", "reset_heartbeat"),
                ("ResetActivity", "keep_paused", "reset_heartbeat", "restore_original_options"),
            ]
        )
        chosen = {flag: self.chance(0.4) for flag in flags}
        target = {"type": "Act"} if self.chance(0.4) else {"id": self.some_activity_id()}
        await self.run.call(method, **target, **chosen)
        await self.run.describe()

    async def check_histories(self):
        for run, events in await self.stage.record_runs():
            names = [event_name(event) for event in events]
            acknowledged = self.signals.get(run.run_id, [])
            recorded = [attributes(e).signal_name for e in events if event_name(e) == "Signaled"]
            assert recorded[len(recorded) - len(acknowledged) :] == acknowledged
            assert len(set(recorded)) == len(recorded)
            closed_activities = []
            for name, event in zip(names, events, strict=True):
                if name in ("ActivityCompleted", "ActivityFailed", "ActivityCanceled"):
                    closed_activities.append(attributes(event).scheduled_event_id)
                    assert names[closed_activities[-1] - 1] == "ActivityScheduled"
                    if started_id := attributes(event).started_event_id:
                        started = attributes(events[started_id - 1])
                        assert started.scheduled_event_id == closed_activities[-1]
                elif name == "TaskCompleted":
                    assert attributes(event).started_event_id == event.event_id - 1
            assert len(set(closed_activities)) == len(closed_activities)
