"""Writes results and trails to SQL, then clears them from NATS. It directs nothing."""
