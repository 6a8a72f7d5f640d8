"""An agent's conversation: typed history items, their rendering for a model, forks and compaction. Performs no I/O."""
