"""Random commits, each a little off now and then, are refused on each backend as on the model."""

import asyncio
import contextlib
import itertools
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from tt_persist.backends.opening import open_stores
from tt_persist.errors import AlreadyRunning, OwnershipLost, VersionConflict
from tt_persist.execution import (
    Commit,
    EventBatch,
    Kind,
    PointerMove,
    Queue,
    QueueTask,
    RunDelete,
    RunWrite,
    TimerKey,
    TimerTask,
)
from tt_persist.testing.contract.races.history import refusal
from tt_persist.testing.contract.races.shard_model import ShardModel
from tt_persist.testing.contract.samples import (
    AWKWARD_IDS,
    key_in,
    outcome_of,
    shard_contents,
    task_id,
    together,
    uuid_of,
)

SETTINGS = settings(
    max_examples=25,
    stateful_step_count=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
KEY_NUMBERS = range(3)
RUN_IDS = [uuid_of(n << 124) for n in range(9)]
randoms = st.randoms(use_true_random=True)


@pytest.fixture
def opened(db_url):
    """One database for all examples: each works in a shard of its own."""
    with asyncio.Runner() as runner:
        stack = contextlib.AsyncExitStack()
        yield (
            runner.run,
            runner.run(stack.enter_async_context(open_stores(db_url, shard_count=4096))),
        )
        runner.run(stack.aclose())


def random_commit(random, model, lease, key, run_ids, numbers):
    """Mostly what a correct owner would send, with each part now and then a little off."""

    def slip():
        return random.random() < 0.06

    chosen = random.sample(
        RUN_IDS if run_ids is None and slip() else run_ids or own_runs(lease, key), 2
    )
    chosen, runs, delete, pointer = chosen[: random.choice([0, 1, 1, 1, 2, 2])], [], None, None
    for run_id in chosen:
        stored = model.runs.get(run_id)
        version = (stored.version if stored else 0) + slip()
        if not delete and (stored or slip()) and random.random() < 0.2:
            delete = RunDelete(run_id, version)
            continue
        edges = [(stored.next_event_id if stored else 1) + (version > 0 and slip())]
        for _ in range(random.randrange(3)):
            edges.append(edges[-1] + random.randint(1, 3))
        events = [EventBatch(*pair, random.randbytes(3)) for pair in itertools.pairwise(edges)]
        entries = [
            (random.choice([b"", b"\0", b"k"]), random.choice([None, b"", random.randbytes(2)]))
            for _ in range(random.randrange(3))
        ]
        state, is_open = random.randbytes(random.randrange(4)), random.random() < 0.6
        runs.append(RunWrite(run_id, version + 1, is_open, edges[-1], state, events, entries))
    if runs and random.random() < 0.5:
        expected = random.choice([None, *RUN_IDS]) if slip() else model.pointers.get(key)
        pointer = PointerMove(random.choice(runs).run_id, expected)
    tasks = [
        QueueTask(queue, task_id(lease, next(numbers)), key, RUN_IDS[0], random.randbytes(2))
        for queue in random.sample(list(Queue), random.randrange(3))
    ]
    timers = [
        TimerTask(random.randint(-2, 2), task_id(lease, next(numbers)), key, RUN_IDS[1])
        for _ in range(random.randrange(2))
    ]
    spent = [TimerKey(*timer[:2]) for timer in sorted(model.timers) if random.random() < 0.2]
    return Commit(lease, key, runs, pointer, tasks, timers, spent, delete)


def keys_in(shard_id):
    plain = key_in(shard_id, "a\0")
    awkward = key_in(shard_id, AWKWARD_IDS[-1], uuid_of(1))
    return [plain, plain._replace(kind=Kind.SCHEDULE), awkward]


def own_runs(lease, key):
    return RUN_IDS[keys_in(lease.shard_id).index(key) :: len(KEY_NUMBERS)]


def contents_of(model):
    """In the shape of `shard_contents`."""
    contents = {queue: model.tasks_in(queue) for queue in Queue} | {"timers": sorted(model.timers)}
    for run_id, run in model.runs.items():
        contents |= {run.key: model.current_run(run.key), run_id: (run, model.histories[run_id])}
    return contents


def test_the_execution_store_matches_its_model(opened):
    run, stores = opened
    store, shard_ids, seen = stores.executions, itertools.count(1), Counter()

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.shard_id, self.numbers = next(shard_ids), itertools.count()
            self.model, self.leases = ShardModel(), []
            self.take("first")

        @rule(owner=st.sampled_from(AWKWARD_IDS))
        def take(self, owner):
            self.leases.append(run(store.take_shard(self.shard_id, owner)))
            self.model, range_id = self.model.take()
            assert self.leases[-1] == (self.shard_id, range_id, owner)

        def as_in_the_model(self, outcome):
            if isinstance(outcome, OwnershipLost):
                assert outcome.owner == self.leases[-1].owner
            return outcome and refusal(outcome)

        def some_lease(self, random):
            return random.choice(self.leases) if random.random() < 0.15 else self.leases[-1]

        def plan(self, random, key, run_ids):
            lease = self.some_lease(random)
            commit = random_commit(random, self.model, lease, key, run_ids, self.numbers)
            self.model, expected = self.model.commit(commit)
            seen[expected[0] if isinstance(expected, tuple) else expected] += 1
            return commit, expected

        @rule(random=randoms, number=st.sampled_from(KEY_NUMBERS))
        def commit(self, random, number):
            commit, expected = self.plan(random, keys_in(self.shard_id)[number], None)
            assert self.as_in_the_model(run(outcome_of(store.commit(commit)))) == expected

        @rule(random=randoms, chosen=st.lists(st.sampled_from(KEY_NUMBERS), min_size=2, max_size=6))
        def commit_together(self, random, chosen):
            keys, lease = [keys_in(self.shard_id)[number] for number in chosen], self.leases[-1]
            # Only writes to one workflow ID have an order, so the IDs share no run and no timer.
            if any(run_id not in own_runs(lease, r.key) for run_id, r in self.model.runs.items()):
                keys = keys[:1] * len(keys)
            timers, plans = self.model.timers, []
            for key in keys:
                self.model = self.model._replace(timers=frozenset())
                plans.append(self.plan(random, key, own_runs(lease, key)))
                timers |= self.model.timers
            self.model = self.model._replace(timers=timers)
            outcomes = run(together(*(store.commit(commit) for commit, _ in plans)))
            assert [*map(self.as_in_the_model, outcomes)] == [expected for _, expected in plans]

        @rule(random=randoms, queue=st.sampled_from(Queue))
        def acknowledge(self, random, queue):
            lease = self.some_lease(random)
            through = random.choice([0, *sorted(task.task_id for task in self.model.tasks)])
            self.model, expected = self.model.acknowledge(lease, queue, through)
            outcome = run(outcome_of(store.acknowledge_tasks(lease, queue, through)))
            assert self.as_in_the_model(outcome) == expected

        @rule()
        def compare(self):
            assert run(shard_contents(store, self.shard_id)) == contents_of(self.model)

        def teardown(self):
            self.compare()

    run_state_machine_as_test(Machine, settings=SETTINGS)
    assert set(seen) == {None, OwnershipLost, AlreadyRunning, VersionConflict}
