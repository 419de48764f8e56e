"""The execution, task, namespace and host stores."""

from typing import Any

import sqlalchemy as sa

from alembic import op

revision = "0001"
down_revision = None

_BYTES = sa.LargeBinary
_INT2 = sa.SmallInteger
_INT4 = sa.Integer
_INT8 = sa.BigInteger

# Rows of a queue die young, so it is vacuumed after a fixed number of deaths, whatever its size.
# Truncating its empty tail would take a lock that stalls every commit.
_QUEUE = (
    "autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, "
    "autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false"
)
# Spare room in a page lets an update stay there, which spares the index a new entry.
_POSTGRES_STORAGE = {
    "tt_shards": "fillfactor = 50",
    "tt_runs": "fillfactor = 85, autovacuum_vacuum_scale_factor = 0.05",
    "tt_entries": "fillfactor = 85, autovacuum_vacuum_scale_factor = 0.05",
    "tt_queue_tasks": _QUEUE,
    "tt_timers": _QUEUE,
    "tt_backlog": _QUEUE,
    "tt_hosts": "fillfactor = 50",
}


def _create(name: str, key: str, /, *more: Any, narrow: bool = False, **columns: Any) -> None:
    op.create_table(
        name,
        *(sa.Column(n, kind, nullable=False, autoincrement=False) for n, kind in columns.items()),
        sa.PrimaryKeyConstraint(*key.split()),
        *more,
        sqlite_with_rowid=not narrow,
    )
    if name in _POSTGRES_STORAGE and op.get_context().dialect.name == "postgresql":
        op.execute(f"ALTER TABLE {name} SET ({_POSTGRES_STORAGE[name]})")


def upgrade() -> None:
    # Wide numbers come first and bytes last, so that Postgres pads nothing.
    ids = {"namespace_id": _BYTES, "workflow_id": _BYTES, "run_id": _BYTES}
    _create(
        "tt_cluster",
        "id",
        id=_INT4,
        shard_count=_INT4,
        queue_range_floor=_INT8,
        cluster_id=_BYTES,
        peer_secret=_BYTES,
    )
    _create("tt_shards", "shard_id", range_id=_INT8, shard_id=_INT4, owner=_BYTES)
    _create(
        "tt_runs",
        "shard_id run_id",
        version=_INT8,
        next_event_id=_INT8,
        shard_id=_INT4,
        checksum=_INT4,
        kind=_INT2,
        is_open=sa.Boolean,
        run_id=_BYTES,
        namespace_id=_BYTES,
        workflow_id=_BYTES,
        state=_BYTES,
    )
    _create(
        "tt_current_runs",
        "shard_id namespace_id kind workflow_id",
        narrow=True,
        shard_id=_INT4,
        kind=_INT2,
        **ids,
    )
    _create(
        "tt_entries",
        "shard_id run_id name",
        shard_id=_INT4,
        checksum=_INT4,
        run_id=_BYTES,
        name=_BYTES,
        data=_BYTES,
    )
    _create(
        "tt_events",
        "shard_id run_id next_event_id",
        first_event_id=_INT8,
        next_event_id=_INT8,
        shard_id=_INT4,
        checksum=_INT4,
        run_id=_BYTES,
        data=_BYTES,
    )
    _create(
        "tt_queue_tasks",
        "shard_id queue task_id",
        narrow=True,
        task_id=_INT8,
        shard_id=_INT4,
        queue=_INT2,
        kind=_INT2,
        **ids,
        data=_BYTES,
    )
    _create(
        "tt_timers",
        "shard_id fire_at_ns task_id",
        narrow=True,
        fire_at_ns=_INT8,
        task_id=_INT8,
        shard_id=_INT4,
        kind=_INT2,
        **ids,
    )
    _create(
        "tt_task_queues",
        "namespace_id name task_type",
        range_id=_INT8,
        task_type=_INT2,
        namespace_id=_BYTES,
        name=_BYTES,
        owner=_BYTES,
        settings=_BYTES,
    )
    _create(
        "tt_backlog",
        "queue_id priority task_id",
        narrow=True,
        task_id=_INT8,
        priority=_INT2,
        queue_id=_BYTES,
        data=_BYTES,
    )
    _create(
        "tt_namespaces",
        "id",
        sa.UniqueConstraint("name", name="tt_namespaces_name_key"),
        version=_INT8,
        id=_BYTES,
        name=_BYTES,
        details=_BYTES,
    )
    _create(
        "tt_hosts", "role address", narrow=True, expires_at_ns=_INT8, role=_BYTES, address=_BYTES
    )
