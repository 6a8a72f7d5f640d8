"""The shell and the editor of each agent, and the review of what a team has changed."""
