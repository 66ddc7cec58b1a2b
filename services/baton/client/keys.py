"""The client's methods for API keys."""

from collections.abc import Iterable

from baton.client.calls import Calls
from baton.client.views import Key, NewKey
from baton.core.lists import listed
from baton.formats.api_json import number_of
from baton.v1 import key_service_pb2 as api

USUAL_ROLES = ("submit", "read")


class KeyCalls(Calls):
    """Part of AsyncClient."""

    async def create_key(
        self, *, tenant: str = "", name: str = "", roles: Iterable[str] = USUAL_ROLES
    ) -> NewKey:
        """Make a key, by default for the caller's tenant. Its `secret` is never given again."""
        numbers = [number_of(api.Role.DESCRIPTOR, word, "role") for word in listed(roles)]
        request = api.CreateKeyRequest(tenant=tenant, name=name, roles=numbers)
        return NewKey.of(await self._call(self._keys.CreateKey, request))

    async def list_keys(self, *, tenant: str = "") -> list[Key]:
        """Keys, oldest first."""
        request = api.ListKeysRequest(tenant=tenant)
        return [Key.of(key) for key in (await self._call(self._keys.ListKeys, request)).keys]

    async def revoke_key(self, key_id: str) -> Key:
        """Make a key stop working, for good."""
        request = api.RevokeKeyRequest(key_id=key_id)
        return Key.of((await self._call(self._keys.RevokeKey, request)).key)
