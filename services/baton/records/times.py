"""Times, which tables hold as seconds since the epoch."""

from google.protobuf.timestamp_pb2 import Timestamp


def timestamp(at_s: float | None) -> Timestamp | None:
    """A stored time as the API gives it."""
    return None if at_s is None else Timestamp(seconds=int(at_s), nanos=int(at_s % 1 * 1e9))
