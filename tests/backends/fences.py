"""Every fence of the three backends, and the edit that removes each from the running code.

A fence is whatever refuses a writer who is out of date, by a range ID, a version, a pointer or a
request. Two locks only set the order of locking, and are not fences: the shards' in a take-over on
Postgres, and the cluster's in its deletion of a queue.
"""

import inspect
import pkgutil
import textwrap
from typing import NamedTuple

from tt_persist.backends.postgres import commits

SHARD, QUEUE, NAMESPACE, LISTING = "shard", "task_queue", "namespace", "visibility_record"


class Fence(NamedTuple):
    backend: str
    subject: str
    place: str
    """The statement or the function that holds it, in `tt_persist.backends`."""
    name: str
    edits: tuple[str, ...]
    """Each text to find, and then its replacement. `A ... B` is the first B after the only A."""

    def __str__(self):
        return f"{self.backend}, {self.subject}: {self.name}"

    def remove(self, monkeypatch):
        path, edited = f"tt_persist.backends.{self.place}", self.source_without()
        if isinstance(holder := pkgutil.resolve_name(path), str):
            monkeypatch.setattr(path, edited)
        else:
            exec(edited, holder.__globals__, defined := {})
            monkeypatch.setattr(holder, "__code__", defined[holder.__name__].__code__)
        # Its cache would hide the removal, or else outlast it.
        monkeypatch.setattr(commits, "commit_statement", commits.commit_statement.__wrapped__)

    def source_without(self):
        holder = pkgutil.resolve_name(f"tt_persist.backends.{self.place}")
        source = holder if isinstance(holder, str) else textwrap.dedent(inspect.getsource(holder))
        for wanted, replacement in zip(self.edits[::2], self.edits[1::2], strict=True):
            landmark, _, text = wanted.rpartition(" ... ")
            assert source.count(landmark or text) == 1, f"{self} has changed: update its entry"
            start = source.index(text, source.index(landmark))
            source = source[:start] + replacement + source[start + len(text) :]
        return source


FENCES = []


def within(backends, subject, place):
    """Return a function that lists a fence of this statement or function."""

    def add(name, *edits):
        FENCES.extend(Fence(each, subject, place, name, edits) for each in backends.split())

    return add


# The rule that memory and SQLite share

fence = within("memory sqlite", SHARD, "refusals.decide")
fence("a commit's range ID", "commit.lease.range_id != range_id", "False")
fence("an open run", "is_open_after.get(current.run_id, current.is_open)", "False")
fence("the pointer", "if pointer.expected_run_id !=", "if False and")
fence("a run's version", "if stored !=", "if False and")
fence("a delete's version", "(run.key, run.version) != (commit.key, delete.version)", "False")
fence("a consumed request", "and not request_waits", "and False")

# Memory

store = "memory.executions.MemoryExecutionStore"
fence = within("memory", SHARD, f"{store}.take_shard")
fence("the rise of the range ID", "range_id + 1", "range_id or 1")
fence = within("memory", SHARD, f"{store}.confirm_lease")
fence("a confirmation's range ID", "self._fenced(lease)", "pass")
fence = within("memory", SHARD, f"{store}.acknowledge_tasks")
fence("an acknowledgement's range ID", "_fenced(lease)", "_shard(lease.shard_id)")

store = "memory.tasks.MemoryTaskStore"
fence = within("memory", QUEUE, f"{store}.take_queue")
fence("the rise of the range ID", "range_id += 1", "range_id = queue.range_id or 1")
for method in ("confirm_lease", "append", "acknowledge", "save_settings", "delete_queue"):
    fence = within("memory", QUEUE, f"{store}.{method}")
    unfenced = "(self._queues.get(lease.key) or self._fenced(lease))"
    fence(f"the range ID in {method}", "self._fenced(lease)", unfenced)
fence("a deleted queue's range ID", "self._range_floor = max", "max")

store = "memory.namespaces.MemoryNamespaceStore"
fence = within("memory", NAMESPACE, f"{store}.update")
fence("an update's version", "stored.version != namespace.version - 1", "False")
fence = within("memory", NAMESPACE, f"{store}.delete")
fence("a delete's version", "stored.version != version", "False")
fence = within("memory", NAMESPACE, f"{store}.create")
fence("a deleted namespace's version", "last + 1", "0")
fence("a create over a namespace", "namespace.id in self._by_id or", "")

store = "memory.visibility.MemoryVisibilityStore"
fence = within("memory", LISTING, f"{store}._apply")
fence("a write's version", "stored.version > change.version", "False")
fence("a tombstone", "tombstone[0] >= change.version", "False")
fence("a tombstone of the same version", "tombstone[0] >=", "tombstone[0] >")
fence = within("memory", LISTING, f"{store}.purge_tombstones")
fence("a tombstone's age", " - age_seconds", "")

# What SQLite and Postgres share

fence = within("sqlite postgres", QUEUE, "sql.tasks._SAVE_SETTINGS")
fence("the settings' range ID", "range_id = $4", "$4 > CAST(0 AS BIGINT)")
fence = within("sqlite postgres", QUEUE, "sql.tasks.SqlTaskStore.confirm_lease")
fence("a confirmation's range ID", "stored.range_id != lease.range_id", "False")

fence = within("sqlite postgres", NAMESPACE, "sql.namespaces._UPDATE")
fence("an update's version", "AND version + 1 = $3", "")
fence("an update of a tombstone", "name < $5", "(true OR name < $5)")
fence = within("sqlite postgres", NAMESPACE, "sql.namespaces._DELETE")
fence("a delete's version", "coalesce($4, version)", "coalesce(version, $4)")
fence("a delete of a tombstone", "AND name <> $2", "")
fence = within("sqlite postgres", NAMESPACE, "sql.namespaces._CREATE")
fence("a deleted namespace's version", "t.version + 1", "$3")
fence("a create over a namespace", "t.name > $5", "(true OR t.name > $5)")

fence = within("sqlite postgres", LISTING, "sql.visibility.rows.newest")
fence("the versions within a batch", "earlier is None or", "True or")
for backend, statement in (("sqlite", "_UPSERT_RUNS"), ("postgres", "_WRITE")):
    fence = within(backend, LISTING, f"{backend}.visibility.{statement}")
    fence("a write's version", "excluded.version > stored", "excluded.version <> stored")
    fence("a tombstone of the same version", "AND stored.kind <>", "AND 1 <>")

# SQLite

for subject in (SHARD, QUEUE):
    fence = within("sqlite", subject, "sqlite.database._transact")
    too_late = '_apply_all(connection, jobs); connection.execute("BEGIN")'
    fence("the file's lock", '"BEGIN IMMEDIATE"', '""', "_apply_all(connection, jobs)", too_late)

fence = within("sqlite", SHARD, "sqlite.shards._TAKE")
fence("the rise of the range ID", "range_id + 1", "max(range_id, 1)")
fence = within("sqlite", SHARD, "sqlite.shards._SUCCESSORS")
fence("a confirmation's range ID", "range_id IS NOT column2", "false")
fence = within("sqlite", SHARD, "sqlite.commits._STALE_LEASES")
fence("an acknowledgement's range ID", "WHERE column2", "WHERE false AND column2")
fence = within("sqlite", SHARD, "sqlite.commits.acknowledge_tasks")
fence("what a refused acknowledgement skips", "if item[:2] not in stale", "")
fence = within("sqlite", SHARD, "sqlite.commits.commit")
fence("what a refused commit skips", "refusal is None", "not (refusal and refusal.reason)")

fence = within("sqlite", QUEUE, "sqlite.queues._TAKE")
fence("the rise of the range ID", "range_id = range_id + 1", "range_id = range_id")
fence("a deleted queue's range ID", "queue_range_floor + 1", "1")
fence = within("sqlite", QUEUE, "sqlite.queues._write_backlog")
fence("a backlog write's range ID", "list(dict(items))", "[]")
fence("what a refused backlog write skips", "if fence not in stale", "")
fence = within("sqlite", QUEUE, "sqlite.queues.delete_queue")
fence("a deletion's range ID", "_STALE_FENCES, fences", "_STALE_FENCES, []")
fence("what a refused deletion skips", "if fence not in stale", "")
fence("the record of a deleted queue's range ID", "in _DELETE:", "in _DELETE[:2]:")

for statement, verb in (("_DELETE_TERMS", "remove"), ("_INSERT_TERMS", "add")):
    fence = within("sqlite", LISTING, f"sqlite.visibility.{statement}")
    fence(f"the terms that a late write would {verb}", "EXISTS", "true OR EXISTS")
fence = within("sqlite", LISTING, "sqlite.visibility._PURGE")
fence("a tombstone's age", "close_time_ns <= ?", "? > 0")

# Postgres

ACCEPTED = "n <> ALL (ARRAY(SELECT n FROM refused))"
RETESTED = ("runs_written", "pointers_written", "deletes_written", "consumed_written")
OTHER_WRITES = """events_added entries_set entries_removed tasks_added timers_added timers_removed
entries_deleted events_deleted pointers_deleted records_added records_removed"""


def by_key(write, column):
    """Return edits that find a row by its key. Only some releases test a locked ctid again."""
    start = f", {write} AS ( ... "
    return f"{start}WHERE ctid", f"WHERE {column}", f"{start}found.ctid", f"w.{column}"


fence = within("postgres", SHARD, "postgres.commits._COMMIT")
fence("a commit's range ID", "FROM leases w ... WHERE", "WHERE false AND")
fence("a commit's lock", "ORDER BY shard_id FOR SHARE", "")
fence("a run's version", "coalesce(r.version, 0) <> w.version - 1", "false")
fence("an open run", "WHERE c.stays_open OR", "WHERE")
fence("the pointer", "OR coalesce(c.run_id, '') <> w.expected_run_id", "")
fence("a delete's version", "r.version IS DISTINCT FROM w.version", "false")
fence("a consumed request", "SELECT n, 'REQUEST' ... WHERE", "WHERE false AND")
fence("a run that changes meanwhile", "WHERE t.version = excluded.version - 1", "")
fence("a run that is deleted meanwhile", "(t.xmax = 0) = (t.version = 1)", "true")
fence("a pointer that moves meanwhile", "SET run_id = excluded ... WHERE", "WHERE true OR")
fence("a pointer that is deleted meanwhile", "RETURNING (t.xmax = 0) = ((", "RETURNING true OR ((")
edit = ", deletes_written AS ( ... RETURNING", "RETURNING true OR"
fence("a run that changes during its delete", *edit, *by_key("deletes_written", "run_id"))
edit = "AND ((shard_id, run_id) IN (SELECT shard_id, run_id FROM deletes)) IS TRUE", ""
fence("a pointer that moves during a delete", *edit, *by_key("pointers_deleted", "workflow_id"))
edit = "RETURNING failure IS NULL", "RETURNING true"
fence("a request that fails meanwhile", *edit, *by_key("consumed_written", "id"))
for write in RETESTED:
    fence(f"the undoing of {write}", f"FROM {write} WHERE ok) ... =", "* 0 - 1 <>")
for write in (*RETESTED, *OTHER_WRITES.split()):
    fence(f"what a refused commit skips in {write}", f", {write} AS ( ... {ACCEPTED}", "true")

fence = within("postgres", SHARD, "postgres.shards._TAKE")
fence("the rise of the range ID", "range_id + 1", "greatest(range_id, 1)")
fence = within("postgres", SHARD, "postgres.shards._SUCCESSORS")
fence("a confirmation's range ID", "t.range_id IS DISTINCT FROM w.range_id", "false")
fence = within("postgres", SHARD, "postgres.commits._ACKNOWLEDGE")
fence(
    "an acknowledgement's range ID", "SELECT n FROM acknowledgements ... WHERE", "WHERE false AND"
)
fence("an acknowledgement's lock", "FOR SHARE", "")
fence("what a refused acknowledgement skips", ACCEPTED, "true")

fence = within("postgres", QUEUE, "postgres.queues._TAKE")
fence("the rise of the range ID", "q.range_id + 1", "q.range_id")
fence("a deleted queue's range ID", "queue_range_floor + 1", "1")
fence("a new queue's lock", "FOR SHARE", "")
for write, statement in (("append", "_APPEND"), ("acknowledgement", "_ACKNOWLEDGE")):
    fence = within("postgres", QUEUE, f"postgres.queues.{statement}")
    fence(f"an {write}'s range ID", "AND q.range_id = w.range_id", "")
    fence(f"an {write}'s lock", "FOR SHARE", "")
    fence(f"what a refused {write} skips", ACCEPTED, "true")
fence = within("postgres", QUEUE, "postgres.queues._DELETE")
fence("a deletion's range ID", "AND range_id = $4", "")
fence("the record of a deleted queue's range ID", "greatest(queue_range_floor, $4)", "0")
fence("what a refused deletion skips", "AND NOT EXISTS", "AND NULL IS DISTINCT FROM EXISTS")
edit = "AND NOT EXISTS", "AND EXISTS (SELECT FROM deleted) AND EXISTS"
fence("the appends that a deletion waits for", *edit)

fence = within("postgres", LISTING, "postgres.visibility._WRITE")
edit = (
    "earlier.ctid FROM applied",
    "earlier.ctid FROM unnest($1, $2) applied (run_id, namespace_id)",
)
fence("the terms that a late write would remove", *edit)
fence(
    "the terms that a late write would add", "FROM applied)) IS TRUE", "FROM applied)) IS NOT NULL"
)
fence("a record that changes meanwhile", "seen.ctid = stored.ctid", "true")
fence = within("postgres", LISTING, "postgres.visibility._PURGE")
fence("a tombstone's age", "close_time_ns <= $1", "$1::int8 > 0")
