"""The in-memory state of a team, and its persistence: agents, histories, events, prompt prefixes and limits."""
