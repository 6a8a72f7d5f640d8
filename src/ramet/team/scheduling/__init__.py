"""When turns start, wait, suspend and end, and where their results are delivered."""
