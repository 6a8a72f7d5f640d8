"""The turn loop, its interface to the team, and the prompt templates."""
