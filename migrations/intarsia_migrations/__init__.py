"""Alembic revisions. Each declares its own tables, so that it means the same after the models have moved on."""

# Revisions are numbered in order, with four digits, so a database can be called older or newer by comparing them.
HEAD = "0002"
