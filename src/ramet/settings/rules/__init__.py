"""Permission rules from the files of ramet, Codex and Claude Code."""
