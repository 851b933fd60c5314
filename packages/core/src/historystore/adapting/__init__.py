"""What every adapter to an agent framework needs, so that an adapter is only a mapping.

Write each call once, as `async def` over the store that `stamped` or `as_async` returns. Async
callers await it, and `blocking` or `operation` makes its sync form. Either works over either kind
of store, from any thread or event loop. See docs/writing-an-adapter.md.
"""

from .._base.lru import WeightedLru
from .._storage.etags import rewritten_between
from ._building import build_messages
from ._continuation import Continuation
from ._conversations import (
    Scope,
    append_as_json,
    clear,
    pop,
    retry_on_conflict,
    sdk_schema,
    stamped,
)
from ._fronts import AsyncFront, Operation, SyncFront, blocking, operation, runtime
from ._locks import in_order
from ._stores import AnyStore, as_async, as_sync

__all__ = [
    "AnyStore",
    "AsyncFront",
    "Continuation",
    "Operation",
    "Scope",
    "SyncFront",
    "WeightedLru",
    "append_as_json",
    "as_async",
    "as_sync",
    "blocking",
    "build_messages",
    "clear",
    "in_order",
    "operation",
    "pop",
    "retry_on_conflict",
    "rewritten_between",
    "runtime",
    "sdk_schema",
    "stamped",
]
