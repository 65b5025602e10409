"""Bringing a database to this release's schema. Alembic is slow to load, so it is left out unless there is work."""

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, insert, inspect, select

from oomdoctor.errors import InputError
from oomdoctor.store.tables import REVISION, metadata

# Alembic's record, under a name that cannot clash with another application's in a shared database.
version_table = Table("oomdoctor_version", MetaData(), Column("version_num", String(32), primary_key=True))


def is_current(connection: Connection) -> bool:
    """Raises InputError for a store that a later release wrote."""
    if not inspect(connection).has_table(version_table.name):
        return False
    revision: str | None = connection.scalar(select(version_table.c.version_num))
    if revision is not None and revision > REVISION:
        raise InputError(
            f"the store was written by a newer oomdoctor (schema {revision}; this release knows up to {REVISION}): "
            "upgrade oomdoctor, or name another store with --db"
        )
    return revision == REVISION


def make_current(connection: Connection) -> None:
    """Create or migrate the tables. The caller holds the lock that keeps other processes out."""
    if is_current(connection):
        return
    if inspect(connection).has_table(version_table.name):
        _migrate(connection)
    else:
        metadata.create_all(connection, checkfirst=False)
        version_table.create(connection)
        connection.execute(insert(version_table).values(version_num=REVISION))


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, "head")
