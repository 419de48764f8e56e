"""A bare script that writes the rows of commits in batches: no fence, no checks, no validation.

It has the stores' tables, settings and durability, and their faster ways of passing values to the
drivers. Its rows are made before the clock starts. Each batch holds the next commit of every writer
on its connection, as a batch of the stores does at best.
"""

import asyncio
import contextlib
import sys
import time
from collections import defaultdict
from itertools import chain, count

from tt_persist.backends.codec import checksum
from tt_persist.backends.columns import COLUMN_TYPES
from tt_persist.backends.postgres.connections import BY_KEY, Connector
from tt_persist.backends.postgres.database import in_schema
from tt_persist.backends.sql.commit_rows import key_columns, uuid_column
from tt_persist.backends.sqlite import connections
from tt_persist.backends.urls import SqliteUrl, parse_url

_KEY = "namespace_id kind workflow_id"
_HEAD = "version next_event_id is_open checksum state"

# Each is an action, a table, the columns to write, and the columns that find the row.
NEW_RUN = ("insert", "tt_runs", f"shard_id run_id {_KEY} {_HEAD}", "")
RUN = ("update", "tt_runs", _HEAD, "shard_id run_id")
POINTER = ("insert", "tt_current_runs", f"shard_id run_id {_KEY}", "")
EVENTS = ("insert", "tt_events", "shard_id run_id first_event_id next_event_id checksum data", "")
TASK = ("insert", "tt_queue_tasks", f"shard_id run_id {_KEY} queue task_id data", "")
TIMER = ("insert", "tt_timers", f"shard_id run_id {_KEY} fire_at_ns task_id", "")
SPENT_TIMER = ("delete", "tt_timers", "", "shard_id fire_at_ns task_id")


async def bare_commits_per_second(url, plans):
    """Write each writer's commits, which must be like those of `workflow_commits`."""
    location = parse_url(url)
    write = _write_sqlite if isinstance(location, SqliteUrl) else _write_postgres
    return sum(map(len, plans)) / await write(location, plans)


def _batches(plans):
    return [_rows_by_change(commits) for commits in zip(*plans, strict=True)]


def _rows_by_change(commits):
    rows = defaultdict(list)
    for commit in commits:
        [write] = commit.runs
        run = (commit.lease.shard_id, uuid_column(write.run_id))
        named = (*run, *key_columns(commit.key))
        state = (checksum(write.state), write.state)
        head = (write.version, write.next_event_id, write.is_open, *state)
        if write.version == 1:
            rows[NEW_RUN].append((*named, *head))
            rows[POINTER].append(named)
        else:
            rows[RUN].append((*head, *run))
        for first_event_id, next_event_id, data in write.events:
            rows[EVENTS].append((*run, first_event_id, next_event_id, checksum(data), data))
        for task in commit.tasks:
            rows[TASK].append((*named, int(task.queue), task.task_id, task.data))
        for timer in commit.timers:
            rows[TIMER].append((*named, timer.fire_at_ns, timer.task_id))
        for spent in commit.spent_timers:
            rows[SPENT_TIMER].append((commit.lease.shard_id, *spent))
    return rows


async def _write_sqlite(url, plans):
    """Give each batch a transaction, with one statement for each change, and no other thread."""
    batches = [
        [_sqlite_statement(*change, rows) for change, rows in batch.items()]
        for batch in _batches(plans)
    ]
    with contextlib.closing(connections.connect(url.path)) as connection:
        connections.prepare_writer(connection)
        pages = connections.CHECKPOINT_BYTES // connections.pragma(connection, "page_size")
        connection.execute(f"PRAGMA wal_autocheckpoint = {pages}")
        started_at = time.perf_counter()
        for batch in batches:
            connection.execute("BEGIN IMMEDIATE")
            for sql, parameter_rows in batch:
                connection.executemany(sql, parameter_rows)
            connection.execute("COMMIT")
        return time.perf_counter() - started_at


def _sqlite_statement(action, table, columns, key, rows):
    """Return the arguments for `executemany`. An insert is faster with all its rows in VALUES."""
    names, found = columns.split(), " AND ".join(f"{name} = ?" for name in key.split())
    if action == "insert":
        values = ", ".join([f"({', '.join('?' * len(names))})"] * len(rows))
        sql = f"INSERT OR FAIL INTO {table} ({', '.join(names)}) VALUES {values}"
        return sys.intern(sql), [list(chain.from_iterable(rows))]
    if action == "update":
        changes = ", ".join(f"{name} = ?" for name in names)
        return f"UPDATE {table} SET {changes} WHERE {found}", rows
    return f"DELETE FROM {table} WHERE {found}", rows


async def _write_postgres(url, plans):
    """Give each batch one statement. As in the stores, two connections share the writers."""

    async def write(connection, statements):
        for sql, arrays in statements:
            await connection.execute(sql, *arrays)

    connector, writers = Connector(url), []
    await connector.probe()
    async with contextlib.AsyncExitStack() as stack:
        for half in filter(None, (plans[::2], plans[1::2])):
            # Without these, a plan that was made for a small table would read all of it.
            joins = {"enable_hashjoin": "off", "enable_mergejoin": "off"}
            connection = await connector.connect(BY_KEY | joins)
            stack.push_async_callback(connection.close)
            statements = [_postgres_statement(batch, url.schema) for batch in _batches(half)]
            writers.append(write(connection, statements))
        started_at = time.perf_counter()
        await asyncio.gather(*writers)
        return time.perf_counter() - started_at


def _postgres_statement(batch, schema):
    numbers, parts, arrays = count(1), [], []
    for (action, table, columns, key), rows in batch.items():
        names = f"{columns} {key}".split()
        values = ", ".join(f"unnest(${next(numbers)}::{COLUMN_TYPES[name]}[])" for name in names)
        given = f"(SELECT {values}) AS w ({', '.join(names)})"
        found = " AND ".join(f"t.{name} = w.{name}" for name in key.split())
        if action == "insert":
            parts.append(f"INSERT INTO {table} ({', '.join(names)}) SELECT * FROM {given}")
        elif action == "update":
            changes = ", ".join(f"{name} = w.{name}" for name in columns.split())
            parts.append(f"UPDATE {table} t SET {changes} FROM {given} WHERE {found}")
        else:
            parts.append(f"DELETE FROM {table} t USING {given} WHERE {found}")
        arrays += zip(*rows, strict=True)
    steps = ", ".join(f"step_{number} AS ({part})" for number, part in enumerate(parts))
    return in_schema(f"WITH {steps} SELECT", schema), arrays
