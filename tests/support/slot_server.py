"""How a model server behaves under load, for the admission tests and benchmark."""

import asyncio
import math
import random

_SIGMA = 1.0
_MEAN_TOKENS = 200


class SlotServer:
    """Works on `slots` calls at once and queues the rest, which slows the work as well.

    At twice its slots it is a third slower. Lengths are log-normal: one call in a hundred takes
    ten times the median.
    """

    def __init__(self, slots, mean_seconds):
        self._slots = slots
        self.mean_seconds = mean_seconds
        self._free = asyncio.Semaphore(slots)
        self._present = 0

    async def work(self, prompt):
        """Take as long as this prompt always takes, and return how many tokens that wrote."""
        draw = random.Random(prompt)
        length = draw.lognormvariate(-(_SIGMA**2) / 2, _SIGMA)
        self._present += 1
        try:
            async with self._free:
                excess = max(self._present / self._slots - 1, 0)
                await asyncio.sleep(self.mean_seconds * length * (1 + excess / 2))
        finally:
            self._present -= 1
        return math.ceil(length * _MEAN_TOKENS)
