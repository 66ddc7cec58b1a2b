"""Who a request is from."""

from dataclasses import dataclass

from baton.v1.key_service_pb2 import ROLE_UNSPECIFIED, Role

ALL_ROLES = frozenset(Role.values()) - {ROLE_UNSPECIFIED}


@dataclass(frozen=True)
class Caller:
    """Everything that a request reads or writes belongs to its tenant."""

    tenant: str = "default"
    name: str = ""
    roles: frozenset[Role.ValueType] = ALL_ROLES
    digest: bytes | None = None
    """The hash of the key that it gave, if it gave one."""
    operator: bool = False
    """Whether it runs the gateway, and so may act on any tenant's keys."""


def role_name(role: Role.ValueType) -> str:
    """A role as people write it."""
    return Role.Name(role).removeprefix("ROLE_").lower()
