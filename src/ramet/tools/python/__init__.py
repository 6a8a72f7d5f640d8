"""Turns the functions and types of a Python program into tools and JSON Schemas."""
