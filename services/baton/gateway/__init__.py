"""Authenticates, validates, publishes first batons and serves records. Holds no task state."""
