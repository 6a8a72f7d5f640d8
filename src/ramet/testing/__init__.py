"""A scripted model provider, for testing teams without a network or an API key."""

from ramet.testing.scripted_model import ScriptedModel, View, call

__all__ = ["ScriptedModel", "View", "call"]
