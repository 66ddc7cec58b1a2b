"""What a node's children gave, kept so that the state stays small however many there are."""

from baton.engine.routing.transaction import Transaction
from baton.mesh.v1.baton_pb2 import Part, Parts


def keep(txn: Transaction, parts: Parts, part: Part, page_bytes: int) -> None:
    parts.latest.append(part)
    if parts.ByteSize() > page_bytes:
        parts.CopyFrom(Parts(earlier=txn.blobs.wrap(parts.SerializeToString())))
