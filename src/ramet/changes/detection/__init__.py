"""Detection of the files that shell commands read and write."""
