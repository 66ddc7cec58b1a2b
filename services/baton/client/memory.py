"""The client's methods for memory."""

from collections.abc import AsyncIterator, Iterable, Mapping

from baton.client.calls import Calls
from baton.client.views import FoundNotes, MemoryEntry
from baton.core.lists import batched, listed
from baton.formats.api_json import number_of
from baton.v1 import memory_service_pb2 as api

_NOTES_PER_CALL = 128


class MemoryCalls(Calls):
    """Part of AsyncClient. Each acts on one namespace."""

    async def add_notes(
        self, notes: Mapping[str, str] | Iterable[str], *, source: str = "", namespace: str = ""
    ) -> list[str]:
        """Keep texts, or texts by key, and return their keys. The same key replaces."""
        pairs = notes.items() if isinstance(notes, Mapping) else [("", t) for t in listed(notes)]
        new = [api.Note(key=key, text=text, source=source) for key, text in pairs]
        keys: list[str] = []
        for some in batched(new, _NOTES_PER_CALL):
            request = api.AddNotesRequest(namespace=namespace, notes=some)
            keys += (await self._call(self._memory.AddNotes, request)).keys
        return keys

    async def search_notes(self, query: str, *, k: int = 10, namespace: str = "") -> FoundNotes:
        """The best `hits`, and whether some notes are `stale` and need `reembed`."""
        request = api.SearchNotesRequest(namespace=namespace, query=query, k=k)
        return FoundNotes.of(await self._call(self._memory.SearchNotes, request))

    async def list_memory(
        self, *, kind: str | None = None, namespace: str = ""
    ) -> AsyncIterator[MemoryEntry]:
        """Notes, plans and lessons, oldest first."""
        request = api.ListEntriesRequest(namespace=namespace, kind=_kind(kind))
        async for page in self._connection.pages(self._memory.ListEntries, request):
            for entry in page.entries:
                yield MemoryEntry.of(entry)

    async def forget(
        self,
        *,
        ids: Iterable[str] = (),
        keys: Iterable[str] = (),
        source: str = "",
        kind: str | None = None,
        everything: bool = False,
        namespace: str = "",
    ) -> int:
        """Delete the entries that meet every filter given, and return how many there were."""
        request = api.ForgetRequest(
            namespace=namespace,
            kind=_kind(kind),
            ids=listed(ids),
            keys=listed(keys),
            source=source,
            everything=everything,
        )
        return (await self._call(self._memory.Forget, request)).forgotten

    async def reembed(self, *, namespace: str = "") -> int:
        """Embed what another model embedded with the present one, and return how much that was."""
        request, embedded = api.ReembedRequest(namespace=namespace), 0
        while True:
            progress = await self._call(self._memory.Reembed, request)
            embedded += progress.embedded
            if not progress.remaining:
                return embedded


def _kind(kind: str | None) -> api.EntryKind.ValueType:
    if kind is None:
        return api.ENTRY_KIND_UNSPECIFIED
    return api.EntryKind.ValueType(number_of(api.EntryKind.DESCRIPTOR, kind, "kind"))
