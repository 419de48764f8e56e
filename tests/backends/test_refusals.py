"""Postgres's statement refuses exactly what `decide` does, and SQLite reads what `decide` needs."""

import inspect
import itertools
import random

import pytest

from tests.backends.raw import run_raw
from tt_persist import open_stores
from tt_persist.backends import refusals
from tt_persist.backends.postgres import commits as postgres_commits
from tt_persist.backends.refusals import Reason, decide
from tt_persist.errors import AlreadyRunning, VersionConflict
from tt_persist.execution import Commit, EventBatch, Kind, PointerMove, RunDelete, RunWrite
from tt_persist.testing.contract.samples import (
    key_in,
    shard_contents,
    start,
    together,
    uuid_of,
    with_everything,
)

BATCHES = 120
REQUESTS_PER_GAME = 60


class Game:
    """Random batches of commits to two shards, on a database and on a mirror in memory.

    The mirror is sent only the accepted commits, and supplies what `decide` is given.
    """

    def __init__(self, url, stores, mirror, number):
        self.url, self.store, self.mirror = url, stores.executions, mirror.executions
        self.chance, self.offsets = random.Random(7), itertools.count()
        self.shard_ids = (2 * number + 1, 2 * number + 2)
        self.request_ids = range(number * REQUESTS_PER_GAME, (number + 1) * REQUESTS_PER_GAME)
        self.waiting = {id for id in self.request_ids if id % 5}
        self.leases = {}
        self.reasons_seen, self.mixed_batches = set(), 0

    async def play(self, decide):
        rows = (
            f"({id}, '', '', {'NULL' if id % 5 else repr('failed')})" for id in self.request_ids
        )
        insert = "INSERT INTO tt_outbox (id, target, request, failure) VALUES "
        run_raw(self.url, insert + ", ".join(rows))
        keys = []
        for shard_id in self.shard_ids:
            for _ in range(2):
                await self.mirror.take_shard(shard_id, "owner")
                self.leases[shard_id] = await self.store.take_shard(shard_id, "owner")
            plain = key_in(shard_id, "a")
            # Each differs from the first in one column.
            others = plain._replace(kind=Kind.BATCH), key_in(shard_id, "b")
            keys += [(shard_id, key) for key in (plain, *others)]
        for _ in range(BATCHES):
            await self.play_batch(decide, self.chance.sample(keys, self.chance.randint(1, 6)))
        for shard_id in self.shard_ids:
            contents = await shard_contents(self.store, shard_id)
            assert contents == await shard_contents(self.mirror, shard_id)

    async def play_batch(self, decide, keys):
        # No two commits of a batch name one run or request, so their order does not matter.
        free_runs = {shard_id: list(map(uuid_of, range(1, 11))) for shard_id in self.shard_ids}
        request_ids = self.chance.sample(self.request_ids, len(keys))
        commits, expected = [], []
        for (shard_id, key), request_id in zip(keys, request_ids, strict=True):
            current = await self.mirror.current_run(shard_id, key)
            runs = {
                run_id: await self.mirror.load_run(shard_id, own_key, run_id)
                for own_key, run_id in await self.mirror.list_runs(shard_id, None, 99)
            }
            commit = self.random_commit(
                shard_id, key, current, runs, free_runs[shard_id], request_id
            )
            stored = (self.leases[shard_id].range_id, current, runs, request_id in self.waiting)
            commits.append(commit)
            expected.append(decide(commit, *stored))
            self.reasons_seen.update(itertools.combinations(every_reason(commit, *stored), 2))

        db = self.store._db
        outcomes = await together(*(db.write(db.dialect.commit, each) for each in commits))
        if "could not write" in str(outcomes):
            pytest.fail(f"the statement is not valid: {outcomes}")
        assert outcomes == expected

        self.mixed_batches += None in expected and any(expected)
        for commit, refusal in zip(commits, expected, strict=True):
            if refusal is None:
                await self.mirror.commit(commit._replace(consumes=None))
                self.waiting.discard(commit.consumes)

    def random_commit(self, shard_id, key, current, runs, free_runs, request_id):
        chance = self.chance

        def slip():
            return chance.random() < 0.12

        likely = [id for id in free_runs if id not in runs or runs[id].key == key or slip()]
        chosen = chance.sample(likely, min(chance.choice([1, 1, 2]), len(likely)))
        if current and current.run_id in likely and current.run_id not in chosen:
            chosen = chance.choice([chosen, [current.run_id, *chosen[:1]]])
        writes, delete, pointer = [], None, None
        for run_id in chosen:
            free_runs.remove(run_id)
            run = runs.get(run_id)
            version = (run.version if run else 0) + slip()
            if not delete and (run or slip()) and chance.random() < 0.4:
                delete = RunDelete(run_id, version)
                continue
            first = (run.next_event_id if run else 1) + (version > 0 and slip())
            events = [EventBatch(first, first + 1, b"event")][: chance.randrange(2)]
            is_open = chance.random() < 0.6
            writes.append(RunWrite(run_id, version + 1, is_open, first + len(events), b"", events))
        if writes and chance.random() < 0.7:
            expected = chance.choice([None, uuid_of(1)]) if slip() else current and current.run_id
            pointer = PointerMove(chance.choice(writes).run_id, expected)
        lease = self.leases[shard_id]._replace(range_id=2 - slip())
        consumes = request_id if chance.random() < 0.3 else None
        commit = Commit(lease, key, writes, pointer, delete=delete, consumes=consumes)
        return with_everything(commit, next(self.offsets))


def every_reason(commit, range_id, current, runs, request_waits):
    """Each reason that applies, found by removing their causes one after another."""
    reasons = []
    while refusal := decide(commit, range_id, current, runs, request_waits):
        reasons.append(refusal.reason)
        match refusal.reason:
            case Reason.LEASE:
                range_id = commit.lease.range_id
            case Reason.RUNNING:
                commit = commit._replace(runs=[run._replace(is_open=False) for run in commit.runs])
                current = current._replace(is_open=False)
            case Reason.POINTER:
                commit = commit._replace(pointer=None)
            case Reason.RUN:
                commit = commit._replace(runs=[], delete=None, pointer=None)
            case Reason.REQUEST:
                request_waits = True
    return reasons


async def test_a_database_refuses_what_decide_refuses(sql_url):
    async with (
        open_stores(sql_url, shard_count=2) as stores,
        open_stores("memory://", shard_count=2) as mirror,
    ):
        game = Game(sql_url, stores, mirror, 0)
        await game.play(decide)
    assert game.reasons_seen == set(itertools.combinations(Reason, 2))
    assert game.mixed_batches > BATCHES // 3


STATEMENT_FAULTS = [
    ("NOT IN (SELECT shard_id, range_id FROM fence)", "IS NULL"),
    ("coalesce(r.version, 0) <> w.version - 1", "false"),
    ("r.next_event_id <> w.first_event_id OR", ""),
    ("w.first_event_id OR NOT r.own", "w.first_event_id"),
    ("w.other_is_open = 1", "false"),
    ("t.run_id <> w.run_id AND", ""),
    ("OR coalesce(c.run_id, '') <> w.expected_run_id", ""),
    ("r.version IS DISTINCT FROM w.version", "r.version <> w.version"),
    ("w.version OR NOT r.own", "w.version"),
    ("SELECT failure IS NULL FROM", "SELECT true FROM"),
    ("FROM timers WHERE n <> ALL (ARRAY(SELECT n FROM refused))", "FROM timers"),
]
DECISION_FAULTS = [
    ("commit.lease.range_id != range_id", "False"),
    ("current.run_id != pointer.run_id", "True"),
    ("is_open_after[delete.run_id] = False", "pass"),
    ("return Refusal(Reason.POINTER)", "pass"),
    ("run.next_event_id)", "write.next_event_id - len(write.events))"),
    ("(run.key, run.version) !=", "(commit.key, run.version) !="),
    ("min(conflicts)", "max(conflicts)"),
    ("    if conflicts:", "    if conflicts and (request_waits or commit.consumes is None):"),
    ("and not request_waits", "and False"),
]


def mutated(text, sound, faulty):
    assert text.count(sound) == 1, sound
    return text.replace(sound, faulty)


async def test_a_fault_in_either_copy_is_found_on_postgres(postgres_url, monkeypatch):
    statement, source = postgres_commits._COMMIT, inspect.getsource(decide)
    # Without its cache, so that no faulty statement outlives the test.
    build = postgres_commits.commit_statement.__wrapped__
    monkeypatch.setattr(postgres_commits, "commit_statement", build)
    cases = [(fault, mutated(statement, *fault), source) for fault in STATEMENT_FAULTS]
    cases += [(fault, statement, mutated(source, *fault)) for fault in DECISION_FAULTS]
    async with (
        open_stores(postgres_url, shard_count=2 * len(cases) + 2) as stores,
        open_stores("memory://", shard_count=2 * len(cases) + 2) as mirror,
    ):
        for number, (fault, sql, python) in enumerate(cases):
            monkeypatch.setattr(postgres_commits, "_COMMIT", sql)
            exec(python, names := dict(vars(refusals)))
            with pytest.raises(AssertionError):
                await Game(postgres_url, stores, mirror, number).play(names["decide"])
                pytest.fail(f"not found: {fault}")
        # The same game passes once the faults are gone.
        monkeypatch.undo()
        await Game(postgres_url, stores, mirror, len(cases)).play(decide)


async def test_one_request_is_consumed_once_within_a_batch(sql_url):
    async with open_stores(sql_url) as stores:
        run_raw(sql_url, "INSERT INTO tt_outbox (id, target, request) VALUES (1, '', '')")
        lease = await stores.executions.take_shard(1, "a")
        commits = [start(lease, uuid_of(n), key_in(1, n))._replace(consumes=1) for n in range(2)]
        first, second = await together(*map(stores.executions.commit, commits))
    assert first is None and isinstance(second, VersionConflict)


async def test_commits_to_one_key_see_each_other_in_order(sql_url):
    async with open_stores(sql_url) as stores:
        lease, key = await stores.executions.take_shard(1, "a"), key_in(1, "a")
        first = Commit(lease, key, [RunWrite(uuid_of(1), 1, True, 1, b"")])
        first = first._replace(pointer=PointerMove(uuid_of(1), None))
        close = Commit(lease, key, [RunWrite(uuid_of(1), 2, False, 1, b"")])
        second = Commit(lease, key, [RunWrite(uuid_of(2), 1, True, 1, b"")])
        second = second._replace(pointer=PointerMove(uuid_of(2), uuid_of(1)))
        commits = [first, second, close, close, second]
        outcomes = await together(*map(stores.executions.commit, commits))
    refused = [outcome and type(outcome) for outcome in outcomes]
    assert refused == [None, AlreadyRunning, None, VersionConflict, None]
