"""Images on their way to a model: reading them, finding their paths in text, and converting them."""
