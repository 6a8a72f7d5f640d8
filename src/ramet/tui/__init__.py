"""The terminal UI. `main.run_tui` is its entry point.

`team_session` holds the connection to a team and the state derived from its events, `controller` sends the user's
actions to it, `main_screen` maps keys to those actions, and `main_layout` copies the state to the widgets.
"""
