"""File versions: who changed each file, what each agent has read, and crash-safe writes."""
