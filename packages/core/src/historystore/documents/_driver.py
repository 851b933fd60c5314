"""The driver contract, over the primitives of an item store.

A write sends its parts first, and commits by a conditional write of the head item. Whatever is
cut short therefore leaves the old history or the new one, and at most some parts that nothing
names. Those look just like the parts of a write under way, so `_collect` first gives the head
item a new epoch, which makes any such write start again with new parts.
"""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import TypeAlias

from msgspec.structs import replace

from ..driver import Append, Appended, Change, Query, Snapshot, StoredHead
from ..errors import DamagedError, OutcomeUnknownError, UnavailableError
from ..keys import Key
from . import _tokens as tokens
from ._items import ItemStore, Place
from ._layout import HeadItem, Manifest, join, manifest_of, parts_of
from ._memo import Memo
from ._staging import Stage, fresh_name

_ABSENT = HeadItem(None, None, Manifest(""))
_TRIES = 100
_TRIES_WITH_MERGING = 3  # it makes a try longer, and so likelier to lose
_SWEEP_GROUP = 64
_random = random.SystemRandom()

_Push: TypeAlias = Callable[[], Awaitable[Appended | None]]


class DocumentDriver(ItemStore[Place]):
    """Implements `read`, `swap`, `append`, `delete`, `tidy` and `sweep`."""

    def __init__(self) -> None:
        self._memo = Memo()

    def remembered(self, place: Place) -> HeadItem | None:
        """The head item as this driver last saw it, which may be out of date."""
        return self._memo.get(place)

    def remember(self, place: Place, item: HeadItem) -> HeadItem:
        """Keep a head item that a subclass has read or written, so that a write need not read."""
        return self._memo.put(place, item)

    async def _load(self, place: Place, fresh: bool = True) -> HeadItem:
        known = self._memo.get(place)
        # A malformed item is read again: restoring it from a backup may bring back the same etag.
        usable = known and known.etag and known.manifest
        with self.before_commit():
            item = await self.get_head(place, known if usable else None, fresh)
        return self._memo.put(place, item or _ABSENT)

    async def read(self, key: Key, query: Query) -> Snapshot | None:
        place = self.place(key)
        return await self.answer(place, query, await self._load(place, query.for_write))

    async def answer(self, place: Place, query: Query, item: HeadItem) -> Snapshot | None:
        """Complete a read that began with `item`."""
        found: dict[str, bytes] = {}
        missed: set[str] = set()
        while head := item.head:
            start, stop = query.span(head.count)
            wanted = start < stop or query.slots or query.token or query.everything
            if not wanted or (query.held and query.held.tag == head.tag):
                return Snapshot(head)
            manifest = manifest_of(item)
            if start >= stop:
                start = stop = 0
            segments = [
                each for each in manifest.segments if each.end > start and each.start < stop
            ]
            names = manifest.slots if query.everything else query.slots
            slots = {name: manifest.slots[name] for name in names if name in manifest.slots}
            if needed := {*parts_of(segments, slots.values())} - found.keys():
                found |= await self.get_parts(place, list(needed))
                # A part that is named again after it was missed is lost, not merely replaced.
                if (missing := needed - found.keys()) - missed:
                    missed, item = missed | missing, await self._load(place)
                    continue
            runs = [*(segment.open(found) or () for segment in segments), manifest.recent]
            proofs = manifest.tokens
            return Snapshot(
                head,
                [each for run in runs for each in run if each.end > start and each.start < stop],
                {name: join(value, found) for name, value in slots.items()},
                tokens.every_token(proofs)
                if query.everything
                else tokens.find(proofs, query.token),
                manifest.forgotten,
            )
        return None

    async def append(self, key: Key, append: Append) -> Appended | None:
        return await self._append(key, append, append, partial(self.push, key, append))

    async def append_or_start(self, key: Key, append: Append, ttl: int) -> Appended | None:
        push = partial(self.push_or_start, key, append, ttl)
        return await self._append(key, append, replace(append, may_create=True, ttl=ttl), push)

    async def _append(
        self, key: Key, append: Append, if_absent: Append, send: _Push
    ) -> Appended | None:
        """Let the server append if it can, and otherwise write the whole head item."""
        place = self.place(key)

        def decide(item: HeadItem) -> Change | None:
            applied = tokens.find(manifest_of(item).tokens, append.token)
            return None if applied else (append if item.head else if_absent).onto(item.head)

        async def push() -> Appended | None:
            done = await send()
            item = self._memo.get(place)  # out of date now, unless the push remembered its result
            if done and item and _tag(item.head) != done.head.tag:
                self._memo.drop(place)
            return done

        return await push() or await self._write(key, decide, push)

    async def swap(self, key: Key, base: StoredHead | None, change: Change) -> bool:
        def decide(item: HeadItem) -> Change | None:
            return change if _tag(item.head) == _tag(base) else None

        if await self._write(key, decide, None) is None:
            return False
        if base and _removes(base, change):
            # A list finds the copies that interrupted writes have left of it, too.
            with self.after_commit():
                await self.tidy(key)
        return True

    async def _write(
        self, key: Key, decide: Callable[[HeadItem], Change | None], push: _Push | None
    ) -> Appended | None:
        """Commit what `decide` makes of the head item, unless that is None.

        An append gives its `push`, to be tried again whenever another writer has come between.
        """
        place = self.place(key)
        stage, item, done = Stage(self, place), self._memo.get(place), None
        if item is None or item.manifest is None or decide(item) is None:
            item = await self._load(place)
        rival_removed = False
        for losses in count():
            if (change := decide(item)) is None:
                break
            if losses and push and (done := await push()):
                break
            merge = losses < _TRIES_WITH_MERGING
            if written := await self._try(key, stage, item, change, merge=merge, whole=bool(push)):
                stage.sent |= manifest_of(item).parts()
                item, done = written, Appended(change.head, _tag(item.head))
                break
            outdated, item = item, await self._reload(place, losses)
            rival_removed |= _removed_between(outdated, item)
        if stage.sent and (spare := stage.sent - manifest_of(item).parts()):
            with suppress(OutcomeUnknownError), self.after_commit():  # else a later sweep will
                await self.delete_parts(place, list(spare))
                # A try that lost may have sent what the rival removed, after the rival had tidied.
                # Where the service keeps old versions, only `tidy` takes that out of storage.
                if rival_removed:
                    await self.tidy(key)
        return done

    async def _try(
        self,
        key: Key,
        stage: Stage[Place],
        item: HeadItem,
        change: Change,
        *,
        merge: bool,
        whole: bool,
    ) -> HeadItem | None:
        """Return the new head item, or None if `item` is out of date.

        An append that `push` declined is written `whole`, which makes room for the next push.
        """
        place = self.place(key)
        try:
            manifest = await stage.plan(item, change, merge=merge)
        except DamagedError:
            if manifest_of(item).segments == manifest_of(await self._load(place)).segments:
                raise
            return None
        etag, parts = item.etag, stage.outstanding(manifest)
        if not stage.fit_batch(parts):
            # Parts are stored whether or not the write succeeds, and may repeat older messages.
            # A writer that has been away must not store again what another has removed since.
            if etag and not self._memo.is_recent(place) and (await self._load(place)).etag != etag:
                return None
            if etag is None:  # parts need an epoch, so that a sweep can tell their writer
                placeholder = HeadItem(None, None, Manifest(manifest.epoch))
                if not (held := await self._put(place, placeholder)):
                    return None
                etag = held.etag
            await stage.send(parts)
            parts = {}
        new = HeadItem(key, change.head, manifest, etag)
        if item.head and not parts and not whole:
            return await self._write_head(place, new, self.update_head(place, new, item, change))
        return await self._write_head(place, new, self.put_head(place, new, parts))

    async def _put(self, place: Place, item: HeadItem) -> HeadItem | None:
        return await self._write_head(place, item, self.put_head(place, item, {}))

    async def _write_head(
        self, place: Place, item: HeadItem, write: Awaitable[str | None]
    ) -> HeadItem | None:
        """Await a write of `item`, and return it with its new etag, or None if it was refused."""
        self._memo.drop(place)
        etag = await write
        return None if etag is None else self._memo.put(place, replace(item, etag=etag))

    async def _remove_head(self, place: Place, etag: str) -> bool:
        if not self.deletes_conditionally:
            return bool(await self._put(place, HeadItem(None, None, Manifest(fresh_name()), etag)))
        self._memo.drop(place)
        return await self.delete_head(place, etag)

    async def delete(self, key: Key, base: StoredHead) -> bool:
        place = self.place(key)
        if (item := self._memo.get(place)) is None or _tag(item.head) != base.tag:
            item = await self._load(place)
        for losses in count():
            if item.etag is None or _tag(item.head) != base.tag:
                return False
            if await self._remove_head(place, item.etag):
                break
            item = await self._reload(place, losses)
        with self.after_commit():
            if item.manifest and (parts := item.manifest.parts()):
                await self.delete_parts(place, list(parts))
            await self.tidy(key)
        return True

    async def tidy(self, key: Key) -> None:
        await self._collect(self.place(key), placeholders=False)

    async def sweep(self, tenant: str | None, user: str | None, now: int) -> int:
        collect, removed, group = partial(self._collect, placeholders=True), 0, list[Place]()
        async for place in self.places_to_sweep(tenant, user):
            if place not in group:
                group.append(place)
            if len(group) == _SWEEP_GROUP:
                removed += sum(await self.runtime.map(collect, group))
                group = []
        return removed + sum(await self.runtime.map(collect, group))

    async def _collect(self, place: Place, *, placeholders: bool) -> int:
        """Remove the parts that nothing names, and return how many items went."""
        listed = set(await self.list_parts(place))  # first: each was sent under an earlier epoch
        if not listed and not placeholders:
            return 0
        item = await self._load(place)
        for losses in count():
            if item.manifest is None:
                return 0  # any of them may be all that is left of a damaged conversation
            spare = listed - item.manifest.parts()
            vacant = bool(item.etag and not item.head) and self.deletes_conditionally
            if not spare and not vacant:
                return 0
            renewed = replace(item, manifest=replace(item.manifest, epoch=fresh_name()))
            if fenced := await self._put(place, renewed):
                break
            item = await self._reload(place, losses)
        if spare:
            await self.delete_parts(place, list(spare))
        if fenced and fenced.etag and not fenced.head and self.deletes_conditionally:
            await self._remove_head(place, fenced.etag)
        return len(spare) + vacant

    async def _reload(self, place: Place, losses: int) -> HeadItem:
        """Read again after losing a race, and first pause if it was not the first."""
        if losses == _TRIES:
            raise UnavailableError("The conversation keeps changing under this call.")
        if losses:
            await self.runtime.sleep(_random.uniform(0, min(0.001 * 2**losses, 0.2)))
        return await self._load(place)


def _tag(head: StoredHead | None) -> str | None:
    return head.tag if head else None


def _removed_between(old: HeadItem, new: HeadItem) -> bool:
    """Whether messages or slots that `old` has may have been removed by the time of `new`."""
    if not (old.head and old.manifest and new.manifest):
        return False
    cut = new.head is None or new.head.lineage != old.head.lineage
    return cut or not old.manifest.slots.keys() <= new.manifest.slots.keys()


def _removes(base: StoredHead, change: Change) -> bool:
    # Commits that are stored again under the same lineage are being bundled, and lose nothing.
    shortened = change.keep < base.count and not change.commits
    cut = change.reset or shortened or change.head.lineage != base.lineage
    return cut or None in change.slots.values()
