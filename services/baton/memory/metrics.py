"""What the memory service tells Prometheus."""

from collections.abc import Awaitable, Callable
from itertools import product
from typing import Literal, TypeVar, get_args

from prometheus_client import Counter, Gauge, Histogram

from baton.mesh.v1.call_pb2 import Origin

_Request = TypeVar("_Request")
_Response = TypeVar("_Response")

Change = Literal["added", "merged", "retired", "evicted", "forgotten"]

RECALLS = Counter(
    "baton_memory_recalls",
    "Goals looked up, by what was found: plan, draft, hints or nothing.",
    ["found"],
)
SEARCH_SECONDS = Histogram("baton_memory_search_seconds", "Time to search notes, models included.")
CHANGES = Counter(
    "baton_memory_changes",
    "Entries added, merged, retired, evicted or forgotten.",
    ["kind", "change"],
)
_OPEN = Gauge(
    "baton_memory_calls_open", "Calls to memory being answered, or waiting their turn to be."
)

# Made now: `increase` misses whatever a series has counted by the time that it first appears.
for _found in ("plan", "draft", "hints", "nothing"):
    RECALLS.labels(_found)
for _labels in product(("note", "plan", "lesson"), get_args(Change)):
    CHANGES.labels(*_labels)


def as_backlog(
    handler: Callable[[_Request, Origin], Awaitable[_Response]],
) -> Callable[[_Request, Origin], Awaitable[_Response]]:
    """The handler, with each call counted for as long as it is open."""

    async def counted(request: _Request, origin: Origin) -> _Response:
        with _OPEN.track_inprogress():
            return await handler(request, origin)

    return counted
