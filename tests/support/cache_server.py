"""A model of a GPU server with a bounded prefix cache, and of conversations that use it.

It batches continuously. Reading a prompt holds up every answer, and a step of writing takes longer
for a larger batch. A running call pins its tokens, and waits if they do not fit. Other tokens are
dropped from the ends of the prefixes that were used longest ago.
"""

import asyncio
import heapq
import itertools
import random
from collections import deque

from baton.inference.backend import Completion, Prompt
from baton.inference.scheduling.turns import Requester
from baton.mesh.v1.inference_pb2 import ToolOffer
from baton.v1.chat_pb2 import Message, ToolCall

READ_PER_S = 10_000
STEP_S, STEP_S_PER_CALL = 0.012, 0.0002
STEPS_AT_ONCE = 16
TOOLS = [ToolOffer(name="tool")]


def message(role, tokens, name=""):
    """Its size is only stated, which keeps the simulation cheap."""
    return Message(role=role, content=f"{tokens} {name}")


class CacheServer:
    """A back end. It `tells` the "hits" of each call, the "size" of its cache, or "nothing"."""

    def __init__(self, size, tells="hits"):
        self.size, self.tells = size, tells
        self.reusable = self.reused = 0
        self.answered_at = []
        self._idle, self._seen, self._idle_tokens, self._pinned = {}, {}, 0, 0
        self._waiting, self._running, self._order = deque(), [], itertools.count()
        self._engine = None

    async def generate(self, prompt):
        read = sum(int(each.content.split()[0]) for each in prompt.messages)
        written = prompt.params["max_tokens"]
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((prompt.messages[0].content, read, written, done))
        if self._engine is None or self._engine.done():
            self._engine = asyncio.create_task(self._run())
        cached = await done
        return Completion(
            "answer",
            tool_calls=[ToolCall(name="tool", arguments_json="{}")] * prompt.must_call_tool,
            input_tokens=read,
            output_tokens=written,
            cached_tokens=cached if self.tells == "hits" else None,
        )

    async def cache_size(self):
        return self.size if self.tells == "size" else None

    async def close(self):
        pass

    async def _run(self):
        step = 0
        while self._waiting or self._running:
            unread = self._take_in(step)
            steps = min(self._running[0][0] - step, STEPS_AT_ONCE)
            step_s = STEP_S + STEP_S_PER_CALL * len(self._running)
            await asyncio.sleep(unread / READ_PER_S + steps * step_s)
            step += steps
            while self._running and self._running[0][0] <= step:
                _, _, name, tokens, cached, done = heapq.heappop(self._running)
                self._pinned -= tokens
                self._idle_tokens += tokens - self._idle.pop(name, 0)
                self._idle[name] = self._seen[name] = tokens
                self.answered_at.append(asyncio.get_running_loop().time())
                if not done.cancelled():
                    done.set_result(cached)

    def _take_in(self, step):
        """Start the calls that fit, up to a second's reading. Gives the tokens to be read."""
        unread = 0
        while self._waiting and unread < READ_PER_S:
            name, read, written, done = self._waiting[0]
            if self._running and self._pinned + read + written > self.size:
                break
            self._waiting.popleft()
            cached = self._idle.pop(name, 0)
            self._idle_tokens -= cached
            self._pinned += read + written
            self.reusable += self._seen.pop(name, 0)
            self.reused += cached
            self._make_room()
            unread += max(read - cached, 0)
            call = step + written, next(self._order), name, read + written, cached, done
            heapq.heappush(self._running, call)
        return unread

    def _make_room(self):
        while self._idle and (excess := self._pinned + self._idle_tokens - self.size) > 0:
            name = next(iter(self._idle))
            dropped = min(excess, self._idle[name])
            self._idle[name] -= dropped
            self._idle_tokens -= dropped
            if not self._idle[name]:
                del self._idle[name]


class Conversation:
    """It opens with 1,000 to 3,000 tokens, and each turn adds 50 to 150, then 200 to 800."""

    def __init__(self, model, name, requester, tools=TOOLS):
        self.model, self.requester, self.tools = model, requester, tools
        self.draw = random.Random(name)
        self.messages = [message("user", self.draw.randint(1000, 3000), name)]

    async def turn(self, *, calls_tool=False):
        written = self.draw.randint(50, 150)
        params = {"max_tokens": written}
        prompt = Prompt(list(self.messages), self.tools, must_call_tool=calls_tool, params=params)
        await self.model.generate(prompt, self.requester)
        self.messages += message("assistant", written), message("user", self.draw.randint(200, 800))

    async def use_tools(self, tool_s, turns=None):
        """A tool loop of 6 to 18 turns. Its tools take `tool_s` on average, with a long tail."""
        for _ in range((turns or self.draw.randint(6, 18)) - 1):
            await self.turn(calls_tool=True)
            await asyncio.sleep(tool_s * self.draw.lognormvariate(-0.18, 0.6))
        await self.turn()


def row(number, tenant="", *, batch=True):
    return Requester(tenant, f"{tenant} {number}", batch, submitted_at=number)


async def agent(pick_model, number, tool_s, seed=0):
    name = f"agent {seed} {number}"
    await Conversation(pick_model(name), name, row(number)).use_tools(tool_s)


async def dialogue(pick_model, number, pause_s, seed=0):
    """Two speakers with no tools, so nothing shows which turn is the last."""
    names = [f"{speaker} {seed} {number}" for speaker in "ab"]
    model = pick_model(f"{seed} {number}")
    speakers = [Conversation(model, name, row(number), tools=()) for name in names]
    for _ in range(speakers[0].draw.randint(6, 12)):
        for speaker in speakers:
            await speaker.turn()
            await asyncio.sleep(pause_s)
