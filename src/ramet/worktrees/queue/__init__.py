"""The merge queue, which merges a worktree only after the checks have passed on the merged tree."""
