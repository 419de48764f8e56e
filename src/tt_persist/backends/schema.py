"""The tables of both SQL backends. The migrations must arrive at exactly this.

The columns' types are in `columns`. UUIDs are 16 bytes, and times are Unix nanoseconds. Other IDs
and text are UTF-8 bytes, which may hold NUL and which both databases order by code point. The key
of every execution table starts with the shard ID, and none of them has any other index.
"""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from tt_persist.backends.columns import COLUMN_TYPES
from tt_persist.backends.sql.visibility.rows import RunRow, TermRow

metadata = sa.MetaData()

_SQLALCHEMY_TYPES: dict[str, Any] = {
    "int8": sa.BigInteger,
    "int4": sa.Integer,
    "int2": sa.SmallInteger,
    "bool": sa.Boolean,
    "bytea": sa.LargeBinary,
}


def _table(
    name: str,
    columns: str,
    *others: sa.Index | sa.Constraint,
    key: str,
    id_type: str = "int4",
    nullable: Collection[str] = (),
    narrow: bool = False,
) -> sa.Table:
    """Declare a table. SQLite keeps `narrow` rows in their key's index, which large rows bloat."""
    types = COLUMN_TYPES | {"id": id_type}
    declared = (
        sa.Column(n, _SQLALCHEMY_TYPES[types[n]], nullable=n in nullable, autoincrement=False)
        for n in columns.split()
    )
    primary_key = sa.PrimaryKeyConstraint(*key.split())
    return sa.Table(name, metadata, *declared, primary_key, *others, sqlite_with_rowid=not narrow)


def _index(name: str, columns: str, where: str | None = None) -> sa.Index:
    condition = None if where is None else sa.text(where)
    return sa.Index(name, *columns.split(), sqlite_where=condition, postgresql_where=condition)


# This has one row, written when the database is first opened. `queue_range_floor` is the highest
# range ID of any deleted task queue: new queues start above it.
cluster = _table("tt_cluster", "id shard_count queue_range_floor cluster_id peer_secret", key="id")

shards = _table("tt_shards", "range_id shard_id owner", key="shard_id")

runs = _table(
    "tt_runs",
    "version next_event_id shard_id checksum kind is_open run_id namespace_id workflow_id state",
    key="shard_id run_id",
)

# Whether the current run is open is read from its own row, so the two cannot disagree.
current_runs = _table(
    "tt_current_runs",
    "shard_id kind namespace_id workflow_id run_id",
    key="shard_id namespace_id kind workflow_id",
    narrow=True,
)

entries = _table("tt_entries", "shard_id checksum run_id name data", key="shard_id run_id name")

# A batch is keyed by where it ends, so that one seek finds the batch that holds an event.
events = _table(
    "tt_events",
    "first_event_id next_event_id shard_id checksum run_id data",
    key="shard_id run_id next_event_id",
)

# A stream outlives runs, so its rows name the workflow ID that decides their shard.
stream_records = _table(
    "tt_stream_records",
    "from_offset to_offset shard_id checksum stream_uid namespace_id workflow_id data",
    key="shard_id stream_uid to_offset",
)

queue_tasks = _table(
    "tt_queue_tasks",
    "task_id shard_id queue kind namespace_id workflow_id run_id data",
    key="shard_id queue task_id",
    narrow=True,
)

timers = _table(
    "tt_timers",
    "fire_at_ns task_id shard_id kind namespace_id workflow_id run_id",
    key="shard_id fire_at_ns task_id",
    narrow=True,
)

task_queues = _table(
    "tt_task_queues",
    "range_id task_type namespace_id name owner settings",
    key="namespace_id name task_type",
)

# `queue_id` is a 16-byte digest of the task queue's key.
backlog = _table(
    "tt_backlog", "task_id priority queue_id data", key="queue_id priority task_id", narrow=True
)

# `details` is JSON, and holds every field of a namespace that has no column. A deleted namespace
# keeps its row for the version's sake: see `sql/namespaces.py`.
namespaces = _table(
    "tt_namespaces",
    "version id name details",
    sa.UniqueConstraint("name", name="tt_namespaces_name_key"),
    key="id",
    id_type="bytea",
)

hosts = _table("tt_hosts", "expires_at_ns role address", key="role address", narrow=True)

# This has one row, which says where workflow time stands, once a server has recorded that.
clock = _table("tt_clock", "reference_ns lead_ns skipped_ns id", key="id")

# Applications write these requests in their own transactions. An `id` is never used twice.
# `target` is a 16-byte digest of the namespace's name and the workflow ID.
outbox = sa.Table(
    "tt_outbox",
    metadata,
    sa.Column(
        "id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), sa.Identity(), primary_key=True
    ),
    sa.Column("target", sa.LargeBinary, nullable=False),
    sa.Column("request", sa.LargeBinary, nullable=False),
    sa.Column("failure", sa.LargeBinary),
    _index("tt_outbox_waiting", "target id", where="failure IS NULL"),
    sqlite_autoincrement=True,
)

# No two indexes of a visibility table start with the same column, so that a planner without
# statistics cannot mistake one for another.
visibility = _table(
    "tt_visibility",
    " ".join(RunRow._fields),
    # This index has the default order. Its last two columns let a count by status read no row.
    _index(
        "tt_visibility_listing",
        "kind namespace_id close_time_ns start_time_ns run_id status has_division",
    ),
    _index("tt_visibility_workflow", "workflow_id namespace_id"),
    _index(
        "tt_visibility_parent",
        "parent_workflow_id namespace_id",
        where="parent_workflow_id IS NOT NULL",
    ),
    key="run_id namespace_id",
    nullable=[name for name, default in RunRow._field_defaults.items() if default is None],
)

visibility_terms = _table(
    "tt_visibility_terms",
    " ".join(TermRow._fields),
    _index("tt_visibility_terms_runs", "term close_time_ns start_time_ns run_id"),
    key="run_id namespace_id term",
    narrow=True,
)
