"""Each fault is planted in the engines or the store, and the simulator must find it."""

import asyncio
import contextlib

import pytest

from simulation.run import simulate
from tt_persist._cluster.routing import PINNED
from tt_persist._kinds.activity.machine import starts, work
from tt_persist._kinds.workflow.components import callbacks
from tt_persist._kinds.workflow.components import signals as signal
from tt_persist._kinds.workflow.machine import redispatch, repeats
from tt_persist._roles.history.change import Change
from tt_persist._roles.matching.backlog import Backlog
from tt_persist._roles.matching.versions import destinations
from tt_persist._runtime.backoff import Backoff
from tt_persist.backends.memory import executions as memory
from tt_persist.backends.refusals import decide
from tt_persist.errors import StoreError
from tt_persist.ownership import _lease
from tt_persist.ownership._lease import Lease
from tt_persist.ownership._shard_queues.immediate_queue import ImmediateQueue
from tt_persist.ownership._shard_queues.shard_tasks import ShardTasks
from tt_persist.ownership._shard_queues.timer_queue import TimerQueue
from tt_persist.tasks import TaskType

MOST_SEEDS = 200


def missing_fence(patch):
    patch(memory.MemoryExecutionStore, "_fenced", lambda self, lease: self._shard(lease.shard_id))
    patch(
        memory,
        "decide",
        lambda commit, _, *stored: decide(commit, commit.lease.range_id, *stored),
    )


def acknowledgement_before_commit(patch):
    commit = Lease.commit

    async def commit_later(lease, change, *hints):
        with contextlib.suppress(Exception):
            await commit(lease, change, *hints)

    async def answer_at_once(lease, change, *hints):
        if any(write.version == 1 for write in change.runs):
            await commit(lease, change, *hints)
        else:
            asyncio.get_running_loop().create_task(commit_later(lease, change, *hints))

    patch(Lease, "commit", answer_at_once)


def unknown_outcome_taken_for_failure(patch):
    patch(_lease, "_leaves_doubt", lambda error: not isinstance(error, StoreError))


def new_owner_skips_stored_tasks(patch):
    open_shard = ImmediateQueue.open

    def open_afresh(queue, lease):
        lease.is_first = True
        open_shard(queue, lease)

    patch(ImmediateQueue, "open", open_afresh)


def queue_trimmed_past_unfinished_tasks(patch):
    patch(ShardTasks, "finished_level", lambda shard: shard.lease.settled_task_id())


def timers_beyond_memory_forgotten(patch):
    cut = TimerQueue._cut

    def cut_for_good(queue, shard, horizon):
        cut(queue, shard, horizon)
        shard.horizon = None

    patch(TimerQueue, "_cut", cut_for_good)


def repeated_signal_applied_again(patch):
    receive = signal.receive

    def receive_as_new(run, request, *sender):
        renamed = type(request).FromString(request.SerializeToString())
        renamed.request_id = run.step.new_id()
        receive(run, renamed, *sender)

    patch(signal, "receive", receive_as_new)


def requests_forgotten_by_the_next_run(patch):
    patch(repeats, "hand_over", lambda run, successor: None)


def failed_backlog_write_acknowledged(patch):
    settle = Backlog._settle
    patch(Backlog, "_settle", lambda backlog, task, error: settle(backlog, task, None))


def deletion_never_unlisted(patch):
    add_task = Change._add_task

    def add_unless_deleting(change, queue, run, intent):
        if intent is not None or not run.delete:
            add_task(change, queue, run, intent)

    patch(Change, "_add_task", add_unless_deleting)


def pinned_activity_taken_for_independent(patch):
    def is_independent(routing, task_type, directive):
        return directive.behavior == PINNED and task_type is TaskType.ACTIVITY

    patch(destinations, "is_independent", is_independent)


@pytest.mark.parametrize(
    ("plant", "checker"),
    [
        (missing_fence, "fencing"),
        (acknowledgement_before_commit, "acknowledged"),
        (unknown_outcome_taken_for_failure, "liveness"),
        (new_owner_skips_stored_tasks, "liveness"),
        (queue_trimmed_past_unfinished_tasks, "liveness"),
        (timers_beyond_memory_forgotten, "liveness"),
        (repeated_signal_applied_again, "acknowledged"),
        (requests_forgotten_by_the_next_run, "acknowledged"),
        (failed_backlog_write_acknowledged, "liveness"),
        (deletion_never_unlisted, "retention"),
        (pinned_activity_taken_for_independent, "pinning"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, plant, checker):
    plant(monkeypatch.setattr)
    for seed in range(MOST_SEEDS):
        if checker in {violation.checker for violation in simulate(seed).violations}:
            break
    else:
        pytest.fail(f"{checker} has found nothing in {MOST_SEEDS} seeds")
    monkeypatch.undo()
    assert not simulate(seed).violations


def test_an_unpause_that_dispatches_nothing_is_caught(monkeypatch):
    monkeypatch.setattr(redispatch, "pending_tasks", lambda run: None)
    assert any(simulate(seed, ["pauses"]).violations for seed in range(MOST_SEEDS))


def lost_call_never_repeated(patch):
    patch(callbacks, "_OUTCOME_WAITS", Backoff(10**6, 10**6))


def callbacks_left_with_the_first_run(patch):
    patch(callbacks, "_apply_started", lambda successor, event: None)


def every_run_of_a_chain_calls_back(patch):
    patch(callbacks, "_has_heir", lambda run: False)


@pytest.mark.parametrize(
    "plant",
    [lost_call_never_repeated, callbacks_left_with_the_first_run, every_run_of_a_chain_calls_back],
)
def test_a_callback_that_is_lost_or_doubled_is_caught(monkeypatch, plant):
    plant(monkeypatch.setattr)
    for seed in range(MOST_SEEDS):
        if "callbacks" in {each.checker for each in simulate(seed, ["callbacks"]).violations}:
            break
    else:
        pytest.fail(f"nothing was found in {MOST_SEEDS} seeds")
    monkeypatch.undo()
    assert not simulate(seed, ["callbacks"]).violations


def report_taken_after_the_close(patch):
    held = work._running_activity
    patch(
        work,
        "_running_activity",
        lambda run, token: held(run, token) if run.is_open else _ended(run),
    )


def _ended(run):
    run.state.activity.started_at_ns = run.step.now_ns
    return run.state.activity


def repeated_start_taken_for_new(patch):
    existing = starts.use_existing
    patch(starts, "use_existing", lambda run, start: run.is_open and existing(run, start))


@pytest.mark.parametrize("plant", [report_taken_after_the_close, repeated_start_taken_for_new])
def test_a_second_outcome_of_a_standalone_activity_is_caught(monkeypatch, plant):
    plant(monkeypatch.setattr)
    found = (each for seed in range(MOST_SEEDS) for each in simulate(seed, ["jobs"]).violations)
    assert any(violation.checker == "outcomes" for violation in found)
