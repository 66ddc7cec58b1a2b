"""The client's methods for API keys."""

from collections.abc import Iterable

from baton.client.calls import Calls
from baton.core.errors import BatonError, Code
from baton.v1 import key_service_pb2 as api

ROLES = {name.removeprefix("ROLE_").lower(): number for name, number in api.Role.items() if number}
USUAL_ROLES = ("submit", "read")


class KeyCalls(Calls):
    """Part of AsyncClient."""

    async def create_key(
        self, *, tenant: str = "", name: str = "", roles: Iterable[str] = USUAL_ROLES
    ) -> api.CreateKeyResponse:
        """Make a key, by default for the caller's tenant. Its `secret` is never given again."""
        try:
            numbers = [ROLES[role] for role in ([roles] if isinstance(roles, str) else roles)]
        except KeyError as unknown:
            message = f"there is no role {unknown}; the roles are {', '.join(ROLES)}"
            raise BatonError(Code.INVALID_INPUT, message) from None
        request = api.CreateKeyRequest(tenant=tenant, name=name, roles=numbers)
        return await self._call(self._keys.CreateKey, request)

    async def list_keys(self, *, tenant: str = "") -> list[api.Key]:
        """Keys, oldest first, as `baton.v1.Key` messages."""
        request = api.ListKeysRequest(tenant=tenant)
        return list((await self._call(self._keys.ListKeys, request)).keys)

    async def revoke_key(self, key_id: str) -> api.Key:
        """Make a key stop working, for good."""
        request = api.RevokeKeyRequest(key_id=key_id)
        return (await self._call(self._keys.RevokeKey, request)).key
