"""Many callers' requests of the broker, made as one."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Coalesced(Generic[Key, Item, Answer]):
    """Does one piece of work at a time for each key, for all who asked before it began.

    So nobody gets an answer that is older than their question.
    """

    def __init__(self, work: Callable[[Key, list[Item]], Awaitable[Answer]]) -> None:
        self._work = work
        self._gathering: dict[Key, tuple[list[Item], asyncio.Task[Answer]]] = {}
        self._working: dict[Key, asyncio.Task[Answer]] = {}

    async def __call__(self, key: Key, item: Item) -> Answer:
        if key not in self._gathering:
            self._gathering[key] = [], asyncio.create_task(self._take_turn(key))
        items, turn = self._gathering[key]
        items.append(item)
        return await asyncio.shield(turn)

    async def _take_turn(self, key: Key) -> Answer:
        if earlier := self._working.get(key):
            await asyncio.wait([earlier])
        items, turn = self._gathering.pop(key)
        self._working[key] = turn
        try:
            return await self._work(key, items)
        finally:
            del self._working[key]
