"""Runs the migrations inside the transaction that the caller has opened and locked."""

from alembic import context

from exporter.state.tables import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
