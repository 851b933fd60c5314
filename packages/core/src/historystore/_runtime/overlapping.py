"""Do work side by side, but only where that hides a wait."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter, thread_time
from typing import TypeVar

from .styles import Runtime, Steps

T = TypeVar("T")
R = TypeVar("R")


async def map_if_waiting(
    runtime: Runtime, work: Callable[[T], Steps[R]], items: Sequence[T], *, seconds: float
) -> list[R]:
    """As `runtime.map`, but one by one until the items wait for more than `seconds` each.

    Threads hide the wait for a server or a flush, but double the cost of work that has none.
    """
    results, idle, waits = [], perf_counter() - thread_time(), 0
    for item in items:
        results.append(await work(item))
        before, idle = idle, perf_counter() - thread_time()
        waits = waits + 1 if idle - before > seconds else 0
        if waits == 2:  # one wait alone may only mean that a busy machine ran another process
            return results + await runtime.map(work, items[len(results) :])
    return results
