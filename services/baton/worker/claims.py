"""Asking the worker that claimed a side effect whether it is still making the call.

A baton can come twice although nobody has died: its holder stalled, or a copy was sent. Whoever
then finds a claim waits while its owner is at work, and so troubles a person only about a call
that really was cut short. That is only ever a delay, so no guarantee depends on it.
"""

import asyncio
import itertools
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from baton.broker.bus import Bus, Msg
from baton.core import limits
from baton.core.errors import BatonError
from baton.mesh.v1.baton_pb2 import Baton, Hop


class Claimant:
    """One worker, as its claims name it."""

    def __init__(self, bus: Bus, is_acting: Callable[[str, bytes], bool]) -> None:
        """`is_acting` is given a task's key and a hop's id."""
        self._bus, self._is_acting = bus, is_acting
        self._name = os.urandom(8).hex()
        self.tokens = (f"{self._name}-{number}" for number in itertools.count())

    def answering(self) -> AbstractAsyncContextManager[None]:
        return self._bus.listen(_subject(self._name), self._answer)

    async def _answer(self, inquiry: Msg) -> None:
        asked = Baton.FromString(inquiry.data)
        is_acting = self._is_acting(asked.key, asked.hop)
        await self._bus.send(inquiry.reply, b'{"acting":true}' if is_acting else b"{}")


async def outwait_claimant(bus: Bus, key: str, hop: Hop) -> None:
    """Return once the hop's claimant has done with it, or is silent."""
    name, _, number = hop.claim.partition("-")
    inquiry = Baton(key=key, hop=hop.id).SerializeToString()
    had_denied = False
    while number:  # A function's run claims under a token that names nobody.
        try:
            denies = not await bus.ask(_subject(name), inquiry)
        except BatonError:
            return
        if denies and had_denied:  # At first, it may have yet to hear that its claim is stored.
            return
        had_denied = denies
        await asyncio.sleep(limits.HEARTBEAT_S)


def _subject(name: str) -> str:
    return f"baton.claims.{name}"
