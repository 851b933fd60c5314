"""Read more of a conversation, and be sure that it has not changed since the first read."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from .._base.clock import now
from .._codec.chunks import Chunk, unseal
from ..driver import Change, Query, Snapshot
from ..keys import Key
from .damage import open_body
from .engine import Engine
from .guard import decode_guard
from .record_pages import INDEX, RECORD_PREFIX


class Changed(Exception):
    """Another write came between two reads, so what was decided on the first must start again."""


class Moment:
    """A conversation at one tag. The methods that read may raise `Changed`."""

    def __init__(self, engine: Engine, key: Key, query: Query, snapshot: Snapshot | None) -> None:
        self.engine, self.key, self.snapshot = engine, key, snapshot
        self.query = query
        """Asks at once for all the slots that have been needed so far."""
        self.slots: dict[str, bytes | None] = dict.fromkeys(query.slots)
        """Those that have been read, still sealed, with None for one that does not exist."""
        if snapshot:
            self.slots.update(snapshot.slots)

    @classmethod
    def cached(cls, engine: Engine, key: Key, query: Query) -> Moment | None:
        """The conversation as this store last saw it, if that answers `query`.

        It may be out of date, so it is fit only to plan a compare-and-set, and never to refuse.
        """
        if (view := engine.cache.get(key)) is None or view.outdated:
            return None
        paged = view.slots.get(INDEX) is not None  # then no record has a slot of its own
        for slot in query.slots:
            if slot not in view.slots and not (paged and slot.startswith(RECORD_PREFIX)):
                return None
        if view.head.expired(now()) or decode_guard(view.head.guard).moved:
            return None
        moment = cls(engine, key, query, Snapshot(view.head))
        moment.slots.update(view.slots)
        return moment

    def slots_after(self, change: Change) -> dict[str, bytes | None]:
        """What is worth caching of the slots, once `change` has been applied."""
        known = {} if change.reset else self.slots
        if known.get(INDEX) is not None:  # the absence of loose records goes without saying
            known = {slot: known[slot] for slot in known if not slot.startswith(RECORD_PREFIX)}
        return {**known, **change.slots}

    def body(self, slot: str) -> bytes | None:
        """The JSON in a slot that has been read."""
        record = self.slots.get(slot)
        return None if record is None else open_body(self.engine.codec, self.key, slot, record)

    async def read_slots(self, slots: Iterable[str]) -> None:
        missing = [slot for slot in slots if slot not in self.slots]
        if missing and self.snapshot and not self.query.everything:
            self.query = replace(self.query, slots=[*self.query.slots, *missing])
            found = (await self._read(Query(slots=missing))).slots
            self.slots.update((slot, found.get(slot)) for slot in missing)

    async def read_all_slots(self) -> None:
        if self.snapshot and not self.query.everything:
            self.query = replace(self.query, everything=True)
            self.slots.update((await self._read(Query(everything=True))).slots)

    async def chunks(self, start: int, stop: int) -> list[Chunk]:
        """The whole chunks that hold messages `start` up to `stop`, as far as the log goes."""
        if self.snapshot is None or start >= (stop := min(stop, self.snapshot.head.count)):
            return []
        commits = self.snapshot.commits
        if not commits or commits[0].start > start or commits[-1].end < stop:
            commits = (await self._read(Query(start, stop))).commits
        return unseal(self.engine.codec, self.key, commits, start, stop)

    async def _read(self, query: Query) -> Snapshot:
        later = await self.engine.read(self.key, replace(query, for_write=self.query.for_write))
        if later is None or self.snapshot is None or later.head.tag != self.snapshot.head.tag:
            raise Changed
        return later
