"""Shared by all tests: script steps, a model server on loopback, and a runner for the `ramet` command."""
