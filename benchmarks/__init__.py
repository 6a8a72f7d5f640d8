"""Compares ramet with Codex and Python agent frameworks on the same scripted workloads. See docs/performance.md."""
