"""The visibility store's tables.

Text is kept as UTF-8 bytes, which both databases order by code point and which may hold NUL.
No two indexes of a table start with the same column, so a planner without statistics cannot
mistake one for another.
"""

from sqlalchemy import (
    BigInteger,
    Column,
    Index,
    LargeBinary,
    PrimaryKeyConstraint,
    SmallInteger,
    Table,
    text,
)

from tt_persist.backends.schema import metadata

# One row for each run. A deleted run leaves a row whose kind is TOMBSTONE and whose close time
# is when it was deleted.
runs = Table(
    "tt_visibility",
    metadata,
    Column("run_id", LargeBinary, nullable=False),
    Column("namespace_id", LargeBinary, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("close_time_ns", BigInteger, nullable=False),  # OPEN_NS until it closes
    Column("start_time_ns", BigInteger, nullable=False),
    Column("execution_time_ns", BigInteger, nullable=False),
    Column("history_length", BigInteger),
    Column("history_size_bytes", BigInteger),
    Column("state_transition_count", BigInteger),
    Column("kind", SmallInteger, nullable=False),
    Column("status", SmallInteger, nullable=False),
    Column("has_division", SmallInteger, nullable=False),
    Column("workflow_id", LargeBinary, nullable=False),
    Column("workflow_type", LargeBinary, nullable=False),
    Column("task_queue", LargeBinary, nullable=False),
    Column("parent_workflow_id", LargeBinary),
    Column("parent_run_id", LargeBinary),
    Column("root_workflow_id", LargeBinary),
    Column("root_run_id", LargeBinary),
    Column("attributes", LargeBinary),
    Column("details", LargeBinary, nullable=False),
    PrimaryKeyConstraint("run_id", "namespace_id"),
    # The default order. The last two columns let a count by status read nothing else.
    Index(
        "tt_visibility_listing",
        "kind",
        "namespace_id",
        "close_time_ns",
        "start_time_ns",
        "run_id",
        "status",
        "has_division",
    ),
    Index("tt_visibility_workflow", "workflow_id", "namespace_id"),
    Index(
        "tt_visibility_parent",
        "parent_workflow_id",
        "namespace_id",
        sqlite_where=text("parent_workflow_id IS NOT NULL"),
        postgresql_where=text("parent_workflow_id IS NOT NULL"),
    ),
)

# One row for each value, list item or word in a run's attributes. A term is its field's prefix
# and then the value. The run's times are repeated so that the runs with one term can be read in
# the default order, however many they are.
terms = Table(
    "tt_visibility_terms",
    metadata,
    Column("run_id", LargeBinary, nullable=False),
    Column("namespace_id", LargeBinary, nullable=False),
    Column("term", LargeBinary, nullable=False),
    Column("close_time_ns", BigInteger, nullable=False),
    Column("start_time_ns", BigInteger, nullable=False),
    PrimaryKeyConstraint("run_id", "namespace_id", "term"),
    Index("tt_visibility_terms_runs", "term", "close_time_ns", "start_time_ns", "run_id"),
    sqlite_with_rowid=False,
)
