"""Reverts changes that commands make to `.git` and `.ramet`, whose contents are later executed outside the sandbox."""
