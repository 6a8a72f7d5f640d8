"""Confinement mechanisms: bubblewrap and Landlock on Linux, and Seatbelt on macOS."""
