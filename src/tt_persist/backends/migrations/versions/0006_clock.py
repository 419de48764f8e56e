"""Add the table that records where workflow time stands."""

import sqlalchemy as sa

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "tt_clock",
        sa.Column("reference_ns", sa.BigInteger, nullable=False),
        sa.Column("lead_ns", sa.BigInteger, nullable=False),
        sa.Column("skipped_ns", sa.BigInteger, nullable=False),
        sa.Column("id", sa.Integer, nullable=False, autoincrement=False),
        sa.PrimaryKeyConstraint("id"),
    )


def downgrade() -> None:
    op.drop_table("tt_clock")
