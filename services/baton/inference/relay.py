"""Passing a model's answer to its task's watchers while it is being written."""

from collections.abc import Collection

from baton.broker.live.outlet import Outlet
from baton.inference.backend import Prompt
from baton.inference.parsing.answers import CUT_OFF
from baton.inference.parsing.sieve import Sieve
from baton.inference.translation import translated
from baton.mesh.v1.inference_pb2 import GenerateResponse


class Relay:
    """A `Listener`. It sends a preview, which `conclude` makes agree with the answer."""

    __slots__ = ("_outlet", "_pause", "_prompt", "_sieve", "begins_in_reasoning")

    def __init__(self, outlet: Outlet, prompt: Prompt) -> None:
        self.begins_in_reasoning: bool | None = False
        """Whether the model writes only the tag that closes its reasoning. None if it may."""
        self._outlet = outlet
        self._prompt = prompt
        self._sieve: Sieve | None = None
        self._pause: str | None = None
        """The space that the reasoning so far ends with. None until there is any reasoning."""

    @property
    def is_wanted(self) -> bool:
        return self._outlet.is_wanted

    async def begin(
        self, *, verbatim: bool = False, is_parsed: bool = False, marks: Collection[str] = ()
    ) -> None:
        prompt, self._sieve, self._pause = translated(self._prompt), None, None
        if not verbatim:
            self._sieve = Sieve(
                prompt, marks, is_parsed=is_parsed, in_reasoning=self.begins_in_reasoning
            )
            if self._prompt.verbatim and prompt.schema is not None:
                self._sieve.close()  # Its client must get the very JSON that is then tidied.
        await self._outlet.begin()

    async def hear(self, reasoning: str, text: str) -> None:
        if self._sieve:
            reasoning, text = self._sieve.sift(reasoning, text)
        reasoning = reasoning.lstrip() if self._pause is None else self._pause + reasoning
        if reasoning:
            self._pause = reasoning[len(reasoning.rstrip()) :]
        await self._outlet.say(reasoning.rstrip(), text)

    async def conclude(self, response: GenerateResponse) -> None:
        """Send whatever has been held back, which is everything if the answer was not streamed."""
        outlet, message = self._outlet, response.message
        if response.flaw or response.HasField("error"):
            await outlet.abandon(cut_off=response.flaw == CUT_OFF)
            return
        text, shown = message.content, outlet.text
        if shown and self._sieve and self._prompt.schema is not None and not message.tool_calls:
            text = shown + self._sieve.held.rstrip()  # As it was written, and not as tidied.
        if not (outlet.has_begun and text.startswith(shown)):
            await outlet.begin()
        thought = outlet.reasoning
        rest = message.reasoning[len(thought) :] if message.reasoning.startswith(thought) else ""
        await outlet.say(rest, text[len(outlet.text) :])
        await outlet.finish()
