"""The execution store's fenced writes on Postgres. A batch of commits is `commit.sql`."""

import functools
import re
from importlib import resources
from itertools import count
from typing import Any

from tt_persist.backends.codec import uuid_text
from tt_persist.backends.columns import COLUMN_TYPES
from tt_persist.backends.group_commit import Outcomes
from tt_persist.backends.postgres.database import PostgresDatabase
from tt_persist.backends.refusals import Reason, Refusal
from tt_persist.backends.sql.commit_rows import COLUMNS, commit_rows
from tt_persist.backends.sql.database import LOST, Row
from tt_persist.execution import Commit

_COMMIT = resources.files(__package__).joinpath("commit.sql").read_text(encoding="utf-8")
_NEEDS_SET = re.compile(r"\s*-- \[(\w+)\]")

# A set's columns have their tables' types, except for flags and for those that no table has.
_TYPES = (
    COLUMN_TYPES
    | {"n": "int4", "id": "int8", "keep_from": "int8"}
    | dict.fromkeys(("expected_run_id", "other_run_id"), "bytea")
    | dict.fromkeys(("is_open", "other_is_open", "keeps_pointer"), "int2")
)

# The fence, and the way of finding rows, are those that `commit.sql` explains.
_ACKNOWLEDGE = """
WITH fence AS MATERIALIZED (
    SELECT shard_id, range_id FROM tt_shards WHERE shard_id = ANY($2::int4[])
    ORDER BY shard_id FOR SHARE),
acknowledgements AS (
    SELECT * FROM unnest($1::int4[], $2::int4[], $3::int8[], $4::int2[], $5::int8[])
    AS w (n, shard_id, range_id, queue, through)),
refused AS MATERIALIZED (
    SELECT n FROM acknowledgements
    WHERE (shard_id, range_id) NOT IN (SELECT shard_id, range_id FROM fence)),
removed AS (
    DELETE FROM tt_queue_tasks WHERE ctid = ANY (ARRAY(
        SELECT found.ctid FROM acknowledgements w, LATERAL (SELECT t.ctid FROM tt_queue_tasks t
            WHERE (t.shard_id, t.queue) = (w.shard_id, w.queue) AND t.task_id <= w.through
            OFFSET 0) found
        WHERE n <> ALL (ARRAY(SELECT n FROM refused)))))
SELECT n FROM refused"""


@functools.cache
def commit_statement(*sets: str) -> str:
    """Return `commit.sql` for a batch with these sets. It takes an array for each column."""
    numbers, inputs = count(1), []
    for name in sets:
        # In a select list these run in step. In FROM, Postgres would first copy each array out.
        arrays = (f"unnest(${next(numbers)}::{_TYPES[column]}[])" for column in COLUMNS[name])
        inputs.append(f"{name} ({', '.join(COLUMNS[name])}) AS (SELECT {', '.join(arrays)})")
    paragraphs = [
        paragraph
        for paragraph in _COMMIT.split("\n\n")
        if not (needed := _NEEDS_SET.match(paragraph)) or needed[1] in sets
    ]
    return re.sub(r" *--.*\n", "", "\n".join(paragraphs)).format(sets=",\n".join(inputs))


async def commit(db: PostgresDatabase, commits: list[Commit]) -> Outcomes:
    """Write the commits that are accepted, and return each of the others' `Refusal`."""
    sets = commit_rows(commits)
    arrays: list[Any] = []
    for rows in sets.values():
        arrays += zip(*rows, strict=True)
    outcomes: list[Refusal | None] = [None] * len(commits)
    for n, reason, run_id in await db.execute(commit_statement(*sets), *arrays):
        refusal = Refusal(Reason[reason], uuid_text(run_id) if run_id else "")
        outcomes[n] = min(refusal, outcomes[n] or refusal)
    return outcomes


async def acknowledge_tasks(db: PostgresDatabase, items: list[Row]) -> Outcomes:
    places = list(range(len(items)))
    refused = {row[0] for row in await db.execute(_ACKNOWLEDGE, places, *zip(*items, strict=True))}
    return [LOST if n in refused else None for n in places]
