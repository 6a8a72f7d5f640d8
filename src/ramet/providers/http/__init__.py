"""The HTTP transport: endpoints, connections and server-sent events."""
