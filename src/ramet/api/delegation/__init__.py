"""The implementation of `ask` and `map`. It is imported on first use."""
