"""Converts team state and text to styled terminal lines, without any widget."""
