"""Observes and controls a running team from another process, over a Unix socket in the team's directory."""
