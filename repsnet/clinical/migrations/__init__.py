"""Alembic's scripts for the worklist's database."""
