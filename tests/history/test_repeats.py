"""How many requests a workflow ID remembers, and for how long."""

import uuid

import pytest
from temporalio.api.workflowservice import v1 as api

from tests.history.rig import NAMESPACE_ID, key
from tt_persist._api.limits import KIB, Limits
from tt_persist._api.times import SECOND_NS
from tt_persist._kinds.base.step import Step
from tt_persist._kinds.workflow.components import signals as signal
from tt_persist._kinds.workflow.machine import chain, closing, repeats, start
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.namespaces import Namespace

MINUTE_NS = 60 * SECOND_NS


def signalled_run(count, **limits):
    run = WorkflowRun(key("w"), str(uuid.uuid4()))
    namespace = Namespace(NAMESPACE_ID, "default", 10**15)
    run.step = Step(MINUTE_NS, namespace, Limits(**limits), lambda: str(uuid.uuid4()))
    start.begin(run, api.StartWorkflowExecutionRequest())
    for number in range(count):
        run.step.now_ns += 1
        signal.receive(run, api.SignalWorkflowExecutionRequest(request_id=str(number)))
    return run


def following(run, minutes):
    run.step.now_ns += minutes * MINUTE_NS
    chain.follow(run, run.events.get(1), 0)
    return run.successor


def known(run, count):
    return [number for number in range(count) if signal.received_by(run, str(number))]


def test_all_recent_requests_are_remembered_and_then_the_latest():
    second = following(signalled_run(1500), minutes=60)
    third = following(second, minutes=9)
    assert known(third, 1500) == list(range(1500))
    assert known(following(third, minutes=10_000), 1500) == list(range(500, 1500))
    assert known(second, 1500) == known(third, 1500) == []


def test_the_memory_takes_an_eighth_of_the_state_at_most():
    second = following(signalled_run(500, state_bytes=100 * KIB), minutes=0)
    assert known(second, 500) == list(range(180, 500))


@pytest.mark.parametrize(("minutes", "expected"), [(9, range(200, 1200)), (11, [])])
def test_a_new_workflow_with_the_same_id_inherits_only_recent_requests(minutes, expected):
    run = signalled_run(1200)
    closing.terminate_by_server(run, "enough")
    run.step.now_ns += minutes * MINUTE_NS
    repeats.hand_to_new_chain(run, stranger := chain.new_successor(run))
    assert known(stranger, 1200) == list(expected)
