"""Alembic migrations for the state tables. The daemon applies them when it starts."""
