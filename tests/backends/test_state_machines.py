"""Random sequences of operations give the same results on each backend as on a model."""

import asyncio
import contextlib
import itertools
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from tests.backends.model import ShardModel, refusal_of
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
from tt_persist.tasks import BacklogTask, TaskQueueKey, TaskType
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
    """One database for all examples: each works in a shard or a namespace of its own."""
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
    spent = [TimerKey(*timer[:2]) for timer in model.timers if random.random() < 0.2]
    return Commit(lease, key, runs, pointer, tasks, timers, spent, delete)


def keys_in(shard_id):
    plain = key_in(shard_id, "a\0")
    awkward = key_in(shard_id, AWKWARD_IDS[-1], uuid_of(1))
    return [plain, plain._replace(kind=Kind.SCHEDULE), awkward]


def own_runs(lease, key):
    return RUN_IDS[keys_in(lease.shard_id).index(key) :: len(KEY_NUMBERS)]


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
            self.model.lease = run(store.take_shard(self.shard_id, owner))
            self.leases.append(self.model.lease)
            assert self.model.lease == (self.shard_id, len(self.leases), owner)

        def some_lease(self, random):
            return random.choice(self.leases) if random.random() < 0.15 else self.leases[-1]

        def plan(self, random, key, run_ids):
            lease = self.some_lease(random)
            commit = random_commit(random, self.model, lease, key, run_ids, self.numbers)
            after = self.model.after(commit)
            if isinstance(after, ShardModel):
                self.model, after = after, None
            seen[after and after[0]] += 1
            return commit, after

        @rule(random=randoms, number=st.sampled_from(KEY_NUMBERS))
        def commit(self, random, number):
            commit, expected = self.plan(random, keys_in(self.shard_id)[number], None)
            assert refusal_of(run(outcome_of(store.commit(commit)))) == expected

        @rule(random=randoms, chosen=st.lists(st.sampled_from(KEY_NUMBERS), min_size=2, max_size=6))
        def commit_together(self, random, chosen):
            keys, lease = [keys_in(self.shard_id)[number] for number in chosen], self.model.lease
            # Only writes to one workflow ID have an order, so the IDs share no run and no timer.
            if any(run_id not in own_runs(lease, r.key) for run_id, r in self.model.runs.items()):
                keys = keys[:1] * len(keys)
            timers, self.model.timers = self.model.timers, []
            plans = []
            for key in keys:
                plans.append(self.plan(random, key, own_runs(lease, key)))
                timers, self.model.timers = timers + self.model.timers, []
            self.model.timers = timers
            outcomes = run(together(*(store.commit(commit) for commit, _ in plans)))
            assert [*map(refusal_of, outcomes)] == [expected for _, expected in plans]

        @rule(random=randoms, queue=st.sampled_from(Queue))
        def acknowledge(self, random, queue):
            lease = self.some_lease(random)
            through = random.choice([0, *(task.task_id for task in self.model.tasks)])
            outcome = run(outcome_of(store.acknowledge_tasks(lease, queue, through)))
            if lease == self.model.lease:
                assert outcome is None
                tasks = self.model.tasks
                self.model.tasks = [t for t in tasks if t.queue != queue or t.task_id > through]
            else:
                assert refusal_of(outcome) == (OwnershipLost, self.model.lease.owner)

        @rule()
        def compare(self):
            assert run(shard_contents(store, self.shard_id)) == self.model.contents()

        def teardown(self):
            self.compare()

    run_state_machine_as_test(Machine, settings=SETTINGS)
    assert set(seen) == {None, OwnershipLost, AlreadyRunning, VersionConflict}


def test_the_task_store_matches_its_model(opened):
    run, stores = opened
    store, namespace_numbers = stores.tasks, itertools.count()

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            namespace_id = uuid_of(next(namespace_numbers))
            self.keys = [TaskQueueKey(namespace_id, "q\0", task_type) for task_type in TaskType]
            self.numbers, self.leases, self.held = itertools.count(), [], {}
            self.settings = dict.fromkeys(self.keys, b"")
            self.backlog = {key: [] for key in self.keys}
            self.take(0, "first")

        @rule(n=st.integers(0, 1), owner=st.sampled_from(AWKWARD_IDS))
        def take(self, n, owner):
            key = self.keys[n]
            lease, stored_settings, counts = run(store.take_queue(key, owner))
            assert all(lease.range_id > old.range_id for old in self.leases if old.key == key)
            if key in self.held:
                assert lease.range_id == self.held[key].range_id + 1
            assert stored_settings == self.settings[key]
            assert counts == Counter(task.priority for task in self.backlog[key])
            self.held[key] = lease
            self.leases.append(lease)

        def is_accepted(self, lease, write):
            held = self.held.get(lease.key)
            expected = None if held == lease else (OwnershipLost, held.owner if held else "")
            assert refusal_of(run(outcome_of(write))) == expected
            return expected is None

        @rule(random=randoms, priorities=st.lists(st.integers(0, 2), max_size=4))
        def append(self, random, priorities):
            lease = random.choice(self.leases[-3:])
            tasks = [
                BacklogTask(priority, task_id(lease, next(self.numbers)), random.randbytes(2))
                for priority in priorities
            ]
            if self.is_accepted(lease, store.append(lease, tasks)):
                self.backlog[lease.key] += tasks

        @rule(random=randoms, priority=st.integers(0, 2))
        def acknowledge(self, random, priority):
            lease = random.choice(self.leases[-3:])
            tasks = self.backlog[lease.key]
            through = random.choice([0, *(task.task_id for task in tasks)])
            if self.is_accepted(lease, store.acknowledge(lease, priority, through)):
                tasks[:] = [t for t in tasks if t.priority != priority or t.task_id > through]

        @rule(random=randoms, data=st.binary(max_size=3))
        def save_settings(self, random, data):
            lease = random.choice(self.leases[-3:])
            if self.is_accepted(lease, store.save_settings(lease, data)):
                self.settings[lease.key] = data

        @rule(random=randoms)
        def delete(self, random):
            lease = random.choice(self.leases)
            if self.is_accepted(lease, store.delete_queue(lease)):
                del self.held[lease.key]
                self.settings[lease.key], self.backlog[lease.key] = b"", []

        @rule()
        def compare(self):
            for key, priority in itertools.product(self.keys, range(3)):
                expected = sorted(task for task in self.backlog[key] if task.priority == priority)
                assert run(store.read(key, priority, 0, 999)) == expected
            before = self.keys[0]._replace(name="")
            assert run(store.list_queues(before, 9)) == sorted(self.held)

        def teardown(self):
            self.compare()

    run_state_machine_as_test(Machine, settings=settings(SETTINGS, max_examples=15))
