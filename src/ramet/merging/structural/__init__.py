"""A three-way merge of statements, list elements and tokens, for any language."""
