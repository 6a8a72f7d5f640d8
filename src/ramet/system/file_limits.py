"""Limits that the store shares with `files`, which is too slow to import at start-up."""

MAX_FILE_BYTES = 32 * 2**20
