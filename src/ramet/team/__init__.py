"""A running team. Each layer imports only the layers after it.

- `runtime` constructs the other parts.
- `turn` serves the turn loop of one agent.
- `operations` implements what agents, programs and the user can do to a team.
- `scheduling` starts, suspends and ends turns, and delivers mail.
- `state` holds agents, histories, events and limits, and writes them to the store.
"""
