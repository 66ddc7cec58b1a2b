"""Who a request is from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Caller:
    """Everything that a request reads or writes belongs to its tenant."""

    tenant: str = "default"
    name: str = ""
