"""The oldest NATS that can be trusted with ledgers."""

MIN_VERSION = (2, 12)
"""Before it, each replica repeats a compare-and-set. One that has caught up wrongly then refuses
every later commit, says nothing, and can still become the leader."""
WANTED = "nats-server 2.12 or newer"
