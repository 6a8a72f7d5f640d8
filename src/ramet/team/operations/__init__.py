"""What agents, scripts, programs and the user can do to a team."""
