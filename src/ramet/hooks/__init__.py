"""Loads and runs hooks in the format that Claude Code and Codex share. It is imported only if a hook is configured."""
