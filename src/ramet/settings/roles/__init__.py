"""Roles: parsing role files, resolving their precedence, and the restrictions that they put on an agent."""
