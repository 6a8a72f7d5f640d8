"""The tools that a model can call: their definitions, the registry, and the handlers that need no team."""
