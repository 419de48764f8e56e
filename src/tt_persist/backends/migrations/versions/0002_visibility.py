"""The visibility store's tables."""

import sqlalchemy as sa

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "tt_visibility",
        sa.Column("run_id", sa.LargeBinary, nullable=False),
        sa.Column("namespace_id", sa.LargeBinary, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("close_time_ns", sa.BigInteger, nullable=False),
        sa.Column("start_time_ns", sa.BigInteger, nullable=False),
        sa.Column("execution_time_ns", sa.BigInteger, nullable=False),
        sa.Column("history_length", sa.BigInteger),
        sa.Column("history_size_bytes", sa.BigInteger),
        sa.Column("state_transition_count", sa.BigInteger),
        sa.Column("kind", sa.SmallInteger, nullable=False),
        sa.Column("status", sa.SmallInteger, nullable=False),
        sa.Column("has_division", sa.SmallInteger, nullable=False),
        sa.Column("workflow_id", sa.LargeBinary, nullable=False),
        sa.Column("workflow_type", sa.LargeBinary, nullable=False),
        sa.Column("task_queue", sa.LargeBinary, nullable=False),
        sa.Column("parent_workflow_id", sa.LargeBinary),
        sa.Column("parent_run_id", sa.LargeBinary),
        sa.Column("root_workflow_id", sa.LargeBinary),
        sa.Column("root_run_id", sa.LargeBinary),
        sa.Column("attributes", sa.LargeBinary),
        sa.Column("details", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "namespace_id"),
    )
    op.create_index(
        "tt_visibility_listing",
        "tt_visibility",
        [
            "kind",
            "namespace_id",
            "close_time_ns",
            "start_time_ns",
            "run_id",
            "status",
            "has_division",
        ],
    )
    op.create_index("tt_visibility_workflow", "tt_visibility", ["workflow_id", "namespace_id"])
    op.create_index(
        "tt_visibility_parent",
        "tt_visibility",
        ["parent_workflow_id", "namespace_id"],
        sqlite_where=sa.text("parent_workflow_id IS NOT NULL"),
        postgresql_where=sa.text("parent_workflow_id IS NOT NULL"),
    )
    op.create_table(
        "tt_visibility_terms",
        sa.Column("run_id", sa.LargeBinary, nullable=False),
        sa.Column("namespace_id", sa.LargeBinary, nullable=False),
        sa.Column("term", sa.LargeBinary, nullable=False),
        sa.Column("close_time_ns", sa.BigInteger, nullable=False),
        sa.Column("start_time_ns", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "namespace_id", "term"),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "tt_visibility_terms_runs",
        "tt_visibility_terms",
        ["term", "close_time_ns", "start_time_ns", "run_id"],
    )


def downgrade() -> None:
    op.drop_table("tt_visibility_terms")
    op.drop_table("tt_visibility")
