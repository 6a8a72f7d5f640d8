"""The Textual widgets of the terminal UI."""
