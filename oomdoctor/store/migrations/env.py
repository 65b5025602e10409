"""Run by Alembic, on the connection and inside the transaction that `store.schema` hands it."""

from alembic import context

from oomdoctor.store.schema import version_table

context.configure(connection=context.config.attributes["connection"], version_table=version_table.name)
with context.begin_transaction():
    context.run_migrations()
