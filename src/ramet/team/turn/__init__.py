"""The team's side of one agent's turn: its slot, its model requests, its tool calls and its answer."""
