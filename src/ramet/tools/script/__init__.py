"""Code mode: the `exec` tool, which runs a model's JavaScript in a separate sandboxed process."""
