"""Atomic edits of an agent's files, and the edit formats that are built on them."""
