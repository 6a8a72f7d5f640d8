"""Converts a team's events to OpenTelemetry spans."""
