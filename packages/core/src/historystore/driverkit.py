"""What drivers share, beside the contract in `historystore.driver`."""

from ._base.atfork import after_fork, keep_forever
from ._base.lru import WeightedLru
from ._runtime.deadlines import time_left
from ._runtime.overlapping import map_if_waiting
from ._runtime.pooling import FirstUse, Pool
from ._runtime.styles import ASYNCIO, BLOCKING, Runtime, Steps, maybe_await, run

__all__ = [
    "ASYNCIO",
    "BLOCKING",
    "FirstUse",
    "Pool",
    "Runtime",
    "Steps",
    "WeightedLru",
    "after_fork",
    "keep_forever",
    "map_if_waiting",
    "maybe_await",
    "run",
    "time_left",
]
