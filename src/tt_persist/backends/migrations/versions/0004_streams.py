"""The table of streams' records."""

import sqlalchemy as sa

from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "tt_stream_records",
        sa.Column("from_offset", sa.BigInteger, nullable=False),
        sa.Column("to_offset", sa.BigInteger, nullable=False),
        sa.Column("shard_id", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("checksum", sa.Integer, nullable=False),
        sa.Column("stream_uid", sa.LargeBinary, nullable=False),
        sa.Column("namespace_id", sa.LargeBinary, nullable=False),
        sa.Column("workflow_id", sa.LargeBinary, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("shard_id", "stream_uid", "to_offset"),
    )


def downgrade() -> None:
    op.drop_table("tt_stream_records")
