"""The event loop of a process that is Baton's own."""

import gc
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")

_GC_ALLOCATIONS = 50_000


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    # Work in flight makes thousands of objects and few cycles. At Python's default of 700, the
    # collector takes a tenth of a busy process's time.
    gc.set_threshold(_GC_ALLOCATIONS)
    return uvloop.run(main)
