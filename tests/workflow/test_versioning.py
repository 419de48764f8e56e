"""A versioned run against a Matching that hands any copy of any task to any poller."""

import json
import random
from collections import Counter

import pytest
from temporalio.api.enums.v1.task_queue_pb2 import TASK_QUEUE_TYPE_ACTIVITY
from temporalio.api.workflowservice import v1 as api

from tests.scenarios import commands as c
from tests.scenarios.versioned import AUTO_UPGRADE, PINNED, UPGRADING
from tests.workflow.support import Driven
from tt_persist._api.errors import NotFound, Unavailable
from tt_persist._api.versions import parse_version
from tt_persist._cluster.matching_pb2 import QueueDeployment, StartTaskRequest
from tt_persist._cluster.routing import Routing
from tt_persist._kinds.workflow.components import signals
from tt_persist._kinds.workflow.components.activities import commands as activities
from tt_persist._kinds.workflow.components.versioning import options, queues, state
from tt_persist._kinds.workflow.components.versioning.tasks import admits_at_once
from tt_persist._kinds.workflow.effects.owed import task_identity
from tt_persist._kinds.workflow.machine import describe, rebuild, workflow_task
from tt_persist._kinds.workflow.machine.finish import finish

VERSIONS = ["shop:1", "shop:2", "shop:3"]
UNVERSIONED_WORKER = ""


def _says(version, behavior):
    if version == UNVERSIONED_WORKER:
        return {}
    name, build_id = version.split(":")
    worker = {"deployment_name": name, "build_id": build_id, "worker_versioning_mode": 2}
    return {"deployment_options": worker, "versioning_behavior": behavior}


def _pinning(version):
    return {"pinned": {"behavior": 1, "version": parse_version(version)}}


class Routed(Driven):
    """A run with the tasks that Matching holds for it, which it drops only when it is told to."""

    def __init__(self):
        self.queued, self.current, self.refusal, self.result = [], VERSIONS[0], None, None
        super().__init__()

    def commit(self, transition, *arguments):
        def with_routing(run):
            config = {"current_deployment_version": parse_version(self.current)}
            versions = {each.split(":")[1]: 1 for each in VERSIONS}
            deployment = QueueDeployment(name="shop", routing_config=config, versions=versions)
            queues.ROUTINGS.of(run)["queue"] = Routing([deployment])
            self.result = transition(run, *arguments)
            finish(run)
            self.queued += [each for each in run.intents if each.HasField("dispatch")]
            self.refusal = run.refusal

        self.run.step.now_ns += 1000
        try:
            super().commit(with_routing, may_be_refused=True)
        except (NotFound, Unavailable):
            self.run.roll_back()
            raise

    def request_for(self, intent, poller, request_id="start"):
        what, request = intent.dispatch, StartTaskRequest(request_id=request_id)
        request.task.scheduled_event_id = what.scheduled_event_id
        request.task.scheduled_at_ns = what.scheduled_at_ns
        request.task.directive.CopyFrom(what.directive)
        state.fill_version(request.version, poller)
        state.fill_version(request.target_version, self.current)
        return request

    def offer(self, intent, request, is_repeat=False):
        """Return "started", "dropped" or "kept"."""
        is_activity = intent.dispatch.task_type == TASK_QUEUE_TYPE_ACTIVITY
        try:
            self.commit((activities if is_activity else workflow_task).start_for_poller, request)
        except Unavailable:
            return "kept"
        except NotFound as error:
            self.refusal = error
        if not is_repeat:
            self.queued.remove(intent)
        return "dropped" if self.refusal else "started"

    def start_on(self, poller):
        intent = self.queued[-1]
        assert self.offer(intent, self.request_for(intent, poller)) == "started"

    def change(self, path="versioning_override", **wanted):
        request = api.UpdateWorkflowExecutionOptionsRequest(
            workflow_execution_options=wanted, update_mask={"paths": [path]}
        )
        self.commit(options.update, request)

    def signal(self):
        self.commit(signals.receive, api.SignalWorkflowExecutionRequest(signal_name="s"))


def _play(seed, seen):
    dice, routed = random.Random(seed), Routed()
    run, holder, starts = routed.run, None, []
    for number in range(120):
        poller, roll = dice.choice([*VERSIONS, *VERSIONS, UNVERSIONED_WORKER]), dice.random()
        (behavior, version), was_moving = state.effective(run), state.is_in_transition(run)
        if roll < 0.5 and (routed.queued or starts):
            is_repeat = starts and (not routed.queued or dice.random() < 0.2)
            intent, request_id = dice.choice(starts) if is_repeat else (None, f"start {number}")
            intent = intent or dice.choice(routed.queued)
            request = routed.request_for(intent, poller, request_id)
            task_type = intent.dispatch.task_type
            is_sure = admits_at_once(run, task_type, request)
            is_sure &= not is_repeat and intent in rebuild.owed_intents(run)
            outcome = routed.offer(intent, request, is_repeat)
            seen[outcome] += 1
            assert outcome == "started" or not is_sure
            if outcome == "started":
                starts = [*starts[-2:], (intent, request_id)]
                if task_type != TASK_QUEUE_TYPE_ACTIVITY:
                    holder = poller
                    assert behavior != PINNED or poller == version
                elif not is_repeat:
                    assert behavior != PINNED or poller == version
                    assert not was_moving
        elif roll < 0.75 and run.has_started_task and not run.task.returned:
            _complete(routed, dice, holder, number, seen)
        elif roll < 0.78 and run.has_started_task and not run.task.returned:
            routed.commit(workflow_task.time_out)
        elif roll < 0.82 and starts:
            intent, request_id = dice.choice(starts)
            is_activity = intent.dispatch.task_type == TASK_QUEUE_TYPE_ACTIVITY
            take_back = (activities if is_activity else workflow_task).take_back
            routed.commit(take_back, routed.request_for(intent, poller, request_id))
        elif roll < 0.88:
            override = dice.choice([None, None, UPGRADING, _pinning(dice.choice(VERSIONS))])
            routed.change(versioning_override=override)
        elif roll < 0.9:
            routed.change("priority", priority=dice.choice([None, {"priority_key": 1}]))
        elif roll < 0.95:
            routed.current = dice.choice(VERSIONS)
        else:
            routed.signal()
        seen["moving"] += state.is_in_transition(run)
        if state.is_in_transition(run):
            assert run.has_task
            assert state.settled(run).behavior != PINNED
        _check_nothing_is_lost(routed)
    # No event says that a task was taken back, or that another poller has taken it over.
    taken_back = ("state.task.returned[", "state.task.request_id[", "state.task.deadline_ns[")
    assert [each for each in routed.differences() if not each.startswith(taken_back)] == []


def _complete(routed, dice, holder, number, seen):
    eager = {"task_queue": {"name": "queue"}, "request_eager_execution": dice.random() < 0.3}
    routed.complete_task(
        *[c.activity(str(number), **eager)][: dice.randrange(2)],
        return_new_workflow_task=dice.random() < 0.5,
        **_says(holder, dice.choice([PINNED, AUTO_UPGRADE, AUTO_UPGRADE])),
    )
    if routed.result.activity_tasks or routed.run.has_started_task:
        seen["handed back"] += 1
        assert state.effective(routed.run).version == holder
        assert not state.is_in_transition(routed.run)


def _check_nothing_is_lost(routed):
    run = routed.run
    owed = rebuild.owed_intents(run)
    if run.task.returned:
        owed.append(workflow_task.dispatch_intent(run))
    held = {(task_identity(each), each.dispatch.scheduled_at_ns) for each in routed.queued}
    for each in owed:
        assert (task_identity(each), each.dispatch.scheduled_at_ns) in held, each


def test_a_pinned_task_starts_nowhere_else_and_no_refusal_loses_a_task():
    seen = Counter()
    for seed in range(60):
        _play(seed, seen)
    for what in ("started", "dropped", "kept", "moving", "handed back"):
        assert seen[what] > 30, seen


def _settled_on(version, behavior):
    routed = Routed()
    routed.start_on(version)
    routed.complete_task(c.activity(task_queue={"name": "queue"}), **_says(version, behavior))
    return routed


@pytest.mark.parametrize(("is_independent", "outcome"), [(False, "kept"), (True, "started")])
def test_a_pinned_runs_activity_leaves_its_version_only_if_independent(is_independent, outcome):
    routed = _settled_on("shop:1", PINNED)
    [intent] = routed.queued
    request = routed.request_for(intent, "other:1")
    request.is_independent = is_independent
    assert routed.offer(intent, request) == outcome


@pytest.mark.parametrize(("revision_number", "moves"), [(0, False), (1, True)])
def test_an_activity_moves_its_run_if_the_workflows_queue_lags(revision_number, moves):
    routed = _settled_on("shop:1", AUTO_UPGRADE)
    [intent] = routed.queued
    request = routed.request_for(intent, "shop:2")
    request.revision_number = revision_number
    assert routed.offer(intent, request) == ("dropped" if moves else "started")
    assert state.is_in_transition(routed.run) == moves


def test_a_task_for_an_earlier_version_is_no_evidence_of_the_one_that_is_owed():
    routed = _settled_on("shop:1", PINNED)
    routed.signal()
    earlier = {task_identity(each) for each in routed.queued}
    routed.change(versioning_override=_pinning("shop:2"))
    owed = rebuild.owed_intents(routed.run)
    assert [each.dispatch.directive.version.build_id for each in owed] == ["2", "2"]
    assert earlier.isdisjoint(map(task_identity, owed))


def test_the_oldest_used_versions_give_way():
    routed, builds = Routed(), [f"shop:{number}{'x' * 400}" for number in range(8)]
    for version in builds:
        routed.start_on(version)
        routed.complete_task(**_says(version, AUTO_UPGRADE))
        routed.signal()
    routed.commit(describe.describe)
    fields = routed.result.workflow_execution_info.search_attributes.indexed_fields
    assert json.loads(fields["TemporalUsedWorkerDeploymentVersions"].data) == builds[-5:]  # 2 KiB
