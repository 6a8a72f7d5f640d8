"""Keeps the user's git history recoverable, although commands can write to git directories."""
