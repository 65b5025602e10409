"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "incident_groups",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("fingerprint_version", sa.Integer(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("place", sa.Text()),
        sa.Column("headline", sa.Text(), nullable=False),
        sa.Column("incidents", sa.Integer(), nullable=False),
        sa.Column("first_seen", sa.DateTime(), nullable=False),
        sa.Column("last_seen", sa.DateTime(), nullable=False),
        sa.Column("resolved_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("groups_by_time", "incident_groups", ["last_seen", "id"])
    op.create_table(
        "incidents",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("file_id", sa.Text(), nullable=False),
        sa.Column("group_id", sa.Text(), nullable=False),
        sa.Column("occurred_at", sa.DateTime(), nullable=False),
        sa.Column("stored_at", sa.DateTime(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("project", sa.Text()),
        sa.Column("job", sa.Text()),
        sa.Column("host", sa.Text()),
        sa.Column("rank", sa.BigInteger()),
        sa.Column("search_text", sa.Text(), nullable=False),
        sa.Column("confidence", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("evidence", sa.Text(), nullable=False),
        sa.Column("headline", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("file", sa.Text()),
        sa.Column("line", sa.BigInteger()),
        sa.Column("function", sa.Text()),
        sa.Column("device", sa.BigInteger()),
        sa.Column("requested", sa.BigInteger()),
        sa.Column("capacity", sa.BigInteger()),
        sa.Column("free", sa.BigInteger()),
        sa.Column("allocated", sa.BigInteger()),
        sa.Column("reserved", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("incidents_by_cause", "incidents", ["cause", "occurred_at", "id", "project"])
    op.create_index("incidents_by_file", "incidents", ["file_id"])
    op.create_index("incidents_by_group", "incidents", ["group_id", "occurred_at", "id"])
    op.create_index("incidents_by_host", "incidents", ["host", "occurred_at", "id"])
    op.create_index("incidents_by_job", "incidents", ["job", "occurred_at", "id"])
    op.create_index("incidents_by_project", "incidents", ["project", "occurred_at", "id", "cause"])
    op.create_index("incidents_by_time", "incidents", ["occurred_at", "id", "search_text"])
    op.create_table(
        "tokens",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("secret_hash", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("revoked_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("secret_hash"),
    )
    op.create_table(
        "uploads",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("original", sa.Text()),
        sa.Column("project", sa.Text()),
        sa.Column("job", sa.Text()),
        sa.Column("received_at", sa.DateTime(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("analyses", sa.Integer(), nullable=False),
        sa.Column("claimed_until", sa.DateTime()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("uploads_by_status", "uploads", ["status", "received_at"])
    op.create_table(
        "blocks",
        sa.Column("incident_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("segment", sa.Integer(), nullable=False),
        sa.Column("site", sa.Integer(), nullable=False),
        sa.Column("address", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("requested", sa.BigInteger(), nullable=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["incident_id"], ["incidents.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("incident_id", "number"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "diagnoses",
        sa.Column("incident_id", sa.Text(), nullable=False),
        sa.Column("oomdoctor_version", sa.Text(), nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.Column("exhibits", sa.LargeBinary()),
        sa.ForeignKeyConstraint(["incident_id"], ["incidents.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("incident_id"),
    )
    op.create_table(
        "findings",
        sa.Column("incident_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("confidence", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("bytes", sa.BigInteger()),
        sa.Column("file", sa.Text()),
        sa.Column("line", sa.BigInteger()),
        sa.Column("function", sa.Text()),
        sa.Column("holder", sa.Text()),
        sa.ForeignKeyConstraint(["incident_id"], ["incidents.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("incident_id", "number"),
    )
    op.create_table(
        "segments",
        sa.Column("incident_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("address", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("allocated", sa.BigInteger(), nullable=False),
        sa.Column("stream", sa.BigInteger(), nullable=False),
        sa.Column("pool", sa.BigInteger(), nullable=False),
        sa.Column("is_small", sa.Boolean(), nullable=False),
        sa.Column("is_expandable", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["incident_id"], ["incidents.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("incident_id", "number"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "sessions",
        sa.Column("secret_hash", sa.Text(), nullable=False),
        sa.Column("token_id", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("secret_hash"),
    )
    op.create_table(
        "sites",
        sa.Column("incident_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("file", sa.Text()),
        sa.Column("line", sa.BigInteger()),
        sa.Column("function", sa.Text()),
        sa.Column("live_bytes", sa.BigInteger(), nullable=False),
        sa.Column("live_blocks", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["incident_id"], ["incidents.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("incident_id", "number"),
        sqlite_with_rowid=False,
    )
