"""Renders a stored team as one self-contained HTML page."""
