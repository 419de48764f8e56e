"""The table of requests that applications make inside their own transactions."""

import sqlalchemy as sa

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "tt_outbox",
        sa.Column("id", serial, sa.Identity(), primary_key=True),
        sa.Column("target", sa.LargeBinary, nullable=False),
        sa.Column("request", sa.LargeBinary, nullable=False),
        sa.Column("failure", sa.LargeBinary),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "tt_outbox_waiting",
        "tt_outbox",
        ["target", "id"],
        sqlite_where=sa.text("failure IS NULL"),
        postgresql_where=sa.text("failure IS NULL"),
    )


def downgrade() -> None:
    op.drop_table("tt_outbox")
