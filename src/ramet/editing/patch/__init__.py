"""The patch format of Codex."""
