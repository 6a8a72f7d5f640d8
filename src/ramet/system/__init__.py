"""Operating-system primitives that run outside any sandbox: files, paths, subprocesses, git and signals."""
