"""memory://, for tests. It is also the shortest reading of the driver contract."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from heapq import nsmallest

from ._base.atfork import after_fork
from ._base.locks import new_lock
from .driver import (
    Append,
    Appended,
    Batch,
    Change,
    Commit,
    Driver,
    Query,
    Snapshot,
    StoredHead,
    Token,
)
from .keys import Key


@dataclass(slots=True)
class _Conversation:
    head: StoredHead
    commits: list[Commit] = field(default_factory=list)
    slots: dict[str, bytes] = field(default_factory=dict)
    tokens: dict[bytes, Token] = field(default_factory=dict)

    def position(self, index: int) -> int:
        """Where the commit that holds a message is."""
        return bisect_right(self.commits, index, key=lambda commit: commit.end)


class MemoryDriver(Driver):
    mode = "instant"
    takes_bundles = True

    def __init__(self) -> None:
        self.conversations: dict[Key, _Conversation] = {}
        self._renew_lock()
        after_fork(self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = new_lock()

    def _tag(self, key: Key) -> str | None:
        return stored.head.tag if (stored := self.conversations.get(key)) else None

    async def read(self, key: Key, query: Query) -> Snapshot | None:
        with self._lock:
            if (stored := self.conversations.get(key)) is None:
                return None
            start, stop = query.span(stored.head.count)
            end = bisect_left(stored.commits, stop, key=lambda commit: commit.start)
            commits = stored.commits[stored.position(start) : end] if start < stop else []
            if query.everything:
                return Snapshot(
                    stored.head, commits, dict(stored.slots), list(stored.tokens.values())
                )
            slots = {name: stored.slots[name] for name in query.slots if name in stored.slots}
            token = stored.tokens.get(query.token or b"")
            return Snapshot(stored.head, commits, slots, [token] if token else [])

    async def append(self, key: Key, append: Append) -> Appended | None:
        with self._lock:
            stored, previous = self.conversations.get(key), self._tag(key)
            change = append.onto(stored.head if stored else None)
            if change is None or (stored and append.token in stored.tokens):
                return None
            self._apply(key, change)
            return Appended(change.head, previous)

    async def swap(self, key: Key, base: StoredHead | None, change: Change) -> bool:
        with self._lock:
            if unchanged := self._tag(key) == (base and base.tag):
                self._apply(key, change)
            return unchanged

    def _apply(self, key: Key, change: Change) -> None:
        if change.reset or key not in self.conversations:
            self.conversations[key] = _Conversation(change.head)
        stored = self.conversations[key]
        stored.head = change.head
        stored.commits[stored.position(change.keep) :] = change.commits
        stored.tokens.update((token.id, token) for token in change.tokens)
        for name, value in change.slots.items():
            if value is None:
                stored.slots.pop(name, None)
            else:
                stored.slots[name] = value

    async def delete(self, key: Key, base: StoredHead) -> bool:
        with self._lock:
            if unchanged := self._tag(key) == base.tag:
                del self.conversations[key]
            return unchanged

    async def scan(
        self, tenant: str | None, user: str | None, cursor: str | None, limit: int
    ) -> Batch:
        after = tuple(cursor.split("\0")) if cursor else ()
        with self._lock:
            in_scope = (
                key
                for key in self.conversations
                if key > after and tenant in (None, key.tenant) and user in (None, key.user)
            )
            heads = [(key, self.conversations[key].head) for key in nsmallest(limit, in_scope)]
        return Batch(heads, "\0".join(heads[-1][0]) if len(heads) == limit else None)


_named: dict[str, MemoryDriver] = {}


def open_driver(url: str, *, asynchronous: bool) -> MemoryDriver:
    """`memory://` is new each time. `memory://name` is shared within the process."""
    name = url.partition("://")[2]
    return _named.setdefault(name, MemoryDriver()) if name else MemoryDriver()
