"""Merges of file contents that are finer than a line merge."""
