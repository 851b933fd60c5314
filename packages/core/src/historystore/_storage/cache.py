"""The cache of opened commits. The backend validates every read, so it adds no staleness."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from .._base.lru import WeightedLru
from .._codec.chunks import Chunk
from ..driver import Commit, StoredHead
from ..keys import Key

DEFAULT_CACHE_BYTES = 64 * 2**20

# What Python's own objects take, beside the bytes that they hold.
_VIEW_OVERHEAD = 1024
_CHUNK_OVERHEAD = 256
_SLOT_OVERHEAD = 160
_NOTES_WEIGHT = "weight"
_start, _end = attrgetter("start"), attrgetter("end")


class View(Struct, frozen=True):
    """What is known of a conversation at one head."""

    head: StoredHead
    slots: Mapping[str, bytes | None]
    """Sealed, with None for one that is known to be absent."""
    tail: list[Chunk]
    """The first `length` of these run up to the end of the log. Later views share the list and
    add to it, so that an append costs the same however long the log is."""
    length: int
    edge: bytes
    """Identifies the last commit, in case the backend rolls back and takes another course."""
    front: Sequence[Chunk] = ()
    """Chunks from the start of the log or of its live history, where `tail` does not reach it."""
    notes: dict[str, Any] = {}
    """What readers have worked out from `tail`. It is handed on for as long as that only grows."""
    outdated: bool = False
    """A later head is known to exist, so a write that is planned on this one would be refused."""

    @property
    def start(self) -> int:
        return self.tail[0].start if self.length else self.head.count

    def between(self, start: int, stop: int) -> Sequence[Chunk] | None:
        """The chunks that hold messages `start` up to `stop`, or None if they are not all here."""
        if start >= stop:
            return ()
        if start >= self.start:
            chunks, length = self.tail, self.length
        elif self.front and self.front[0].start <= start and stop <= self.front[-1].end:
            chunks, length = list(self.front), len(self.front)
        else:
            return None
        first = bisect_left(chunks, start + 1, 0, length, key=_end) if start else 0
        whole = stop >= self.head.count
        return chunks[
            first : length if whole else bisect_left(chunks, stop, first, length, key=_start)
        ]

    def weight(self) -> int:
        weight = _VIEW_OVERHEAD + len(self.head.metadata) + _CHUNK_OVERHEAD * self.length
        if self.length:
            weight += self.head.size - self.tail[0].size + len(self.tail[0].body)
        for chunk in self.front:
            weight += len(chunk.body) + _CHUNK_OVERHEAD
        for name, record in self.slots.items():
            weight += _SLOT_OVERHEAD + len(name) + len(record or b"")
        return weight + int(self.notes.get(_NOTES_WEIGHT, 0))


def edge_of(commit: Commit) -> bytes:
    return commit.record[:64] + commit.record[-4:]  # the time and the checksum, in either envelope


class Cache:
    """Views by key, least recently used out first."""

    def __init__(self, capacity: int) -> None:
        self._views = WeightedLru[Key, View](capacity)
        self.get, self.drop = self._views.get, self._views.drop
        self.heads_stay_current = True
        """Whether the last turn found its cached head unchanged, as it does with one worker."""

    def put(self, key: Key, view: View) -> None:
        self._views.put(key, view, view.weight())

    def weigh_notes(self, key: Key, view: View, weight: int) -> None:
        """Count the bytes that a reader has put in `view.notes` against the capacity."""
        if view.notes.get(_NOTES_WEIGHT) != weight:
            view.notes[_NOTES_WEIGHT] = weight
            with self._views.lock:
                if (current := self.get(key)) and current.notes is view.notes:
                    self.put(key, current)

    def extended(self, view: View, chunks: Sequence[Chunk]) -> list[Chunk]:
        """`view.tail` followed by `chunks`, in the same list unless that has moved on."""
        with self._views.lock:
            tail = view.tail if len(view.tail) == view.length else view.tail[: view.length]
            tail += chunks
            return tail

    def advance(
        self,
        key: Key,
        previous_tag: str | None,
        head: StoredHead,
        slots: Mapping[str, bytes | None],
        chunks: Sequence[Chunk] = (),
        edge: bytes = b"",
    ) -> None:
        """Follow a write of our own, which took the head from `previous_tag` to `head`."""
        view = self.get(key)
        if view and view.head.tag == previous_tag and view.head.lineage == head.lineage:
            tail, length = self.extended(view, chunks), view.length + len(chunks)
            slots = {**view.slots, **slots} if slots else view.slots
            self.put(
                key, View(head, slots, tail, length, edge or view.edge, view.front, view.notes)
            )
        elif view is None or view.head.lineage != head.lineage:
            self.put(key, View(head, slots, list(chunks), len(chunks), edge))
        elif not view.outdated:
            # Another writer came between. The old view still saves the next load most of its work.
            self.put(key, replace(view, outdated=True))
