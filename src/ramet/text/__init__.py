"""Pure functions on strings: encoding, truncation, formatting, name matching and redaction."""
