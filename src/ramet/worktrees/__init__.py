"""Git worktrees, in which sub-agents work in isolation from their parents."""
