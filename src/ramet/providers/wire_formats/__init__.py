"""The request encoders and response decoders of the three wire formats. Nothing here performs I/O.

The module for the setting `wire = "name"` is `name.py`, and defines `NameEncoder` and `NameDecoder`.
"""
