"""The tables of both SQL backends. The migrations must arrive at exactly this.

UUIDs are 16 bytes, other IDs are UTF-8 bytes, and times are Unix nanoseconds. The key of every
execution table starts with the shard ID, and no table has an index beyond its keys.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    SmallInteger,
    Table,
    UniqueConstraint,
    text,
)

metadata = MetaData()


def _table(name: str, key: str, /, *, narrow: bool = False, **columns: Any) -> Table:
    """`narrow` rows are stored in their key's index on SQLite, which large rows would bloat."""
    return Table(
        name,
        metadata,
        *(Column(n, type_, nullable=False, autoincrement=False) for n, type_ in columns.items()),
        PrimaryKeyConstraint(*key.split()),
        sqlite_with_rowid=not narrow,
    )


# One row, written when the database is first opened.
cluster = _table(
    "tt_cluster",
    "id",
    id=Integer,
    shard_count=Integer,
    # The highest range ID of any deleted task queue. New queues start above it.
    queue_range_floor=BigInteger,
    cluster_id=LargeBinary,
    peer_secret=LargeBinary,
)

shards = _table("tt_shards", "shard_id", range_id=BigInteger, shard_id=Integer, owner=LargeBinary)

runs = _table(
    "tt_runs",
    "shard_id run_id",
    version=BigInteger,
    next_event_id=BigInteger,
    shard_id=Integer,
    checksum=Integer,
    kind=SmallInteger,
    is_open=Boolean,
    run_id=LargeBinary,
    namespace_id=LargeBinary,
    workflow_id=LargeBinary,
    state=LargeBinary,
)

# Whether the current run is open is read from its own row, so the two cannot disagree.
current_runs = _table(
    "tt_current_runs",
    "shard_id namespace_id kind workflow_id",
    narrow=True,
    shard_id=Integer,
    kind=SmallInteger,
    namespace_id=LargeBinary,
    workflow_id=LargeBinary,
    run_id=LargeBinary,
)

entries = _table(
    "tt_entries",
    "shard_id run_id name",
    shard_id=Integer,
    checksum=Integer,
    run_id=LargeBinary,
    name=LargeBinary,
    data=LargeBinary,
)

# Keyed by where a batch ends, so that one seek finds the batch that holds an event.
events = _table(
    "tt_events",
    "shard_id run_id next_event_id",
    first_event_id=BigInteger,
    next_event_id=BigInteger,
    shard_id=Integer,
    checksum=Integer,
    run_id=LargeBinary,
    data=LargeBinary,
)

# A stream outlives runs, so its rows name the workflow ID that decides their shard.
stream_records = _table(
    "tt_stream_records",
    "shard_id stream_uid to_offset",
    from_offset=BigInteger,
    to_offset=BigInteger,
    shard_id=Integer,
    checksum=Integer,
    stream_uid=LargeBinary,
    namespace_id=LargeBinary,
    workflow_id=LargeBinary,
    data=LargeBinary,
)

queue_tasks = _table(
    "tt_queue_tasks",
    "shard_id queue task_id",
    narrow=True,
    task_id=BigInteger,
    shard_id=Integer,
    queue=SmallInteger,
    kind=SmallInteger,
    namespace_id=LargeBinary,
    workflow_id=LargeBinary,
    run_id=LargeBinary,
    data=LargeBinary,
)

timers = _table(
    "tt_timers",
    "shard_id fire_at_ns task_id",
    narrow=True,
    fire_at_ns=BigInteger,
    task_id=BigInteger,
    shard_id=Integer,
    kind=SmallInteger,
    namespace_id=LargeBinary,
    workflow_id=LargeBinary,
    run_id=LargeBinary,
)

task_queues = _table(
    "tt_task_queues",
    "namespace_id name task_type",
    range_id=BigInteger,
    task_type=SmallInteger,
    namespace_id=LargeBinary,
    name=LargeBinary,
    owner=LargeBinary,
    settings=LargeBinary,
)

# `queue_id` is a 16-byte digest of the task queue's key.
backlog = _table(
    "tt_backlog",
    "queue_id priority task_id",
    narrow=True,
    task_id=BigInteger,
    priority=SmallInteger,
    queue_id=LargeBinary,
    data=LargeBinary,
)

# `details` is JSON: every field of a namespace that has no column.
namespaces = _table(
    "tt_namespaces", "id", version=BigInteger, id=LargeBinary, name=LargeBinary, details=LargeBinary
)
namespaces.append_constraint(UniqueConstraint("name", name="tt_namespaces_name_key"))

hosts = _table(
    "tt_hosts",
    "role address",
    narrow=True,
    expires_at_ns=BigInteger,
    role=LargeBinary,
    address=LargeBinary,
)

# Where workflow time stands: one row, once a server has recorded it.
clock = _table(
    "tt_clock", "id", reference_ns=BigInteger, lead_ns=BigInteger, skipped_ns=BigInteger, id=Integer
)

# Requests that applications write in their own transactions. An `id` is never used twice.
# `target` is a 16-byte digest of the namespace's name and the workflow ID.
outbox = Table(
    "tt_outbox",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), Identity(), primary_key=True),
    Column("target", LargeBinary, nullable=False),
    Column("request", LargeBinary, nullable=False),
    Column("failure", LargeBinary),
    Index(
        "tt_outbox_waiting",
        "target",
        "id",
        sqlite_where=text("failure IS NULL"),
        postgresql_where=text("failure IS NULL"),
    ),
    sqlite_autoincrement=True,
)
