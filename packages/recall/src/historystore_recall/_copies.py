"""Tell which of a conversation's messages may repeat earlier ones under a new time.

A rewrite, a fork and a compaction all store old text again. The worker must not take that for the
user saying it anew, or it would bring back what they have asked to be forgotten.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from datetime import datetime

import msgspec

from historystore import AsyncHistoryStore, Head, Item, Message


@dataclass(frozen=True)
class Copies:
    rewritten_until: int
    copied_until: int
    compaction: int | None
    """The version of the write at which the live history starts, if there has been a compaction."""

    @classmethod
    async def find(cls, store: AsyncHistoryStore, head: Head, rewritten_until: int) -> Copies:
        start, compaction = (await store.load(head.key, last=0, live=True)).live_start, None
        if start:
            first = await store.page(head.key, limit=1, after=str(start - 1))
            compaction = next((item.version for item in first), None)
        # Any message before the start may be from an earlier compaction.
        return cls(rewritten_until, max(start, _inherited(head)), compaction)

    def may_be_remembered(self, item: Item) -> bool:
        """Whether this conversation may have a memory of it already, under an earlier time."""
        return item.index < self.rewritten_until or item.version == self.compaction

    def earliest_time(self, item: Item) -> float:
        """The earliest that the message may have been said, in seconds since 1970."""
        is_forked = "forkedFrom" in item.message  # the Claude Agent SDK's mark
        if is_forked or item.index < self.copied_until or self.may_be_remembered(item):
            return -math.inf
        return min(item.created_at.timestamp(), _own_time(item.message))


class _Dated(msgspec.Struct):
    timestamp: datetime | None = None
    parts: list[_Dated] = []


def _own_time(message: Message) -> float:
    """Some frameworks date a message or its parts, and their own forks and branches keep that."""
    try:
        dated = msgspec.convert(message, _Dated, strict=False)
    except msgspec.ValidationError:
        return math.inf
    times = (each.timestamp for each in (dated, *dated.parts))
    return min((time.timestamp() for time in times if time and time.tzinfo), default=math.inf)


def _inherited(head: Head) -> int:
    """How many messages a fork took from its parent."""
    match head.metadata.get("parent"):
        case {"at": int(count)}:
            return count
    return 0
