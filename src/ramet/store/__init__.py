"""Persistence: one SQLite database per team, with its schema, migrations, queries and directory."""
