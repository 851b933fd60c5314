"""Move conversations to a cold store and back.

The hot store keeps the head and the tokens, and its guard says where the rest is:

    1. `copy` is set to a new tag, so that no copy ever exists unannounced;
    2. the copy is written to the cold store, under that tag;
    3. `moved` is set and the content dropped, if the hot head has not changed since step 1.

A guard with `copy` is said to announce that copy. A copy is live while it is announced and either
`moved` is set or step 3 can still happen. One that is not live never becomes so again, which makes
it safe to remove at any time.
"""

from __future__ import annotations

from contextlib import suppress

from msgspec.structs import replace

from .._base.clock import now
from .._base.ids import fresh_id, origin
from .._codec.records import Codec
from ..driver import Change, Query, Snapshot, StoredHead, blank_head
from ..errors import (
    ConflictError,
    InvalidInputError,
    UnavailableError,
)
from ..keys import Key
from .contents import EVERYTHING, Contents
from .guard import Guard, decode_guard, encode_guard
from .tiers import Tiers

_HEAD = Query(for_write=True)


def require_reach(tiers: Tiers, key: Key, guard: Guard) -> None:
    """Refuse to remove content while a copy of it is out of reach."""
    if guard.copy:
        tiers.require_cold(key)


def can_move(head: StoredHead) -> bool:
    """Whether a head stands for a conversation that is in the hot store, and not in a turn."""
    guard, moment = decode_guard(head.guard), now()
    return head.version > 0 and not (head.expired(moment) or guard.moved or guard.until > moment)


async def move(tiers: Tiers, key: Key, revision: str) -> bool:
    """Archive a conversation, if it is still at `revision` and does not change meanwhile."""
    hot, cold, tag = tiers.hot, tiers.require_cold(key), fresh_id()
    snapshot = await hot.read(key, EVERYTHING)
    # Another job may have archived it since the caller looked. What is left here is then empty,
    # and copying that would overwrite the only copy of its contents.
    if snapshot is None or snapshot.head.revision != revision or not can_move(snapshot.head):
        return False
    head = snapshot.head
    contents = Contents.open(tiers.codec, key, snapshot)
    existing = await cold.read(key, _HEAD)
    if existing and existing.head.tag == head.tag != contents.guard.copy:
        raise InvalidInputError("The archive is the store itself. Name another place for it.")
    if existing and not (
        contents.guard.copy
        or existing.head.expired(now())
        or origin(existing.head.lineage) == origin(head.lineage)
    ):
        raise ConflictError(
            f"The archive holds another conversation at {key}. Move or delete that one first."
        )
    announced = replace(head, tag=tag, guard=encode_guard(replace(contents.guard, copy=tag)))
    if not await hot.swap(key, head, Change(announced, head.count, frees=True)):
        return False
    codec = Codec(tiers.codec.keyring, cold.driver.readable)
    copy = replace(contents.detached(), tokens=()).sealed_for_archive(codec, key, tag)
    if await cold.swap(key, existing and existing.head, copy):
        guard = replace(contents.guard.encrypted(codec.keyring), copy=tag, moved=True)
        stub = replace(head, tag=fresh_id(), guard=encode_guard(guard))
        emptying = Change(stub, 0, slots=dict.fromkeys(contents.slots), frees=True)
        if await hot.swap(key, announced, emptying):
            tiers.cache.drop(key)
            return True
    await discard_copy(tiers, key, abandoned=tag)
    return False


async def bring_back(tiers: Tiers, key: Key) -> None:
    """Return a conversation to the hot store, with its revision and deadline unchanged."""
    snapshot = await tiers.read(key, EVERYTHING)
    if snapshot is None or not decode_guard(snapshot.head.guard).moved:
        return
    head, guard = snapshot.head, decode_guard(snapshot.head.guard)
    contents = Contents.open(tiers.codec, key, snapshot)
    contents = replace(contents, guard=replace(guard, moved=False))
    if await tiers.hot.swap(key, head, contents.sealed(tiers, key, fresh_id())):
        tiers.cache.drop(key)
        # If this fails the guard still announces the copy, and `prune` removes it.
        with suppress(UnavailableError):
            await discard_copy(tiers, key)


async def before_new_ttl(tiers: Tiers, key: Key, head: StoredHead, ttl: int | None) -> None:
    """If `ttl` is shorter than the conversation's own, remove any copy that it has left behind.

    That copy keeps the old deadline, and once the head has expired nothing leads to it.
    """
    is_shorter = ttl and (head.ttl is None or ttl < head.ttl)
    if is_shorter and tiers.cold and decode_guard(head.guard).copy:
        await discard_copy(tiers, key)


def tombstone(guard: Guard) -> Change:
    """Empty a conversation, but go on announcing its copy until that is gone too."""
    head = blank_head(fresh_id(), now(), encode_guard(Guard(copy=guard.copy)))
    return Change(head, 0, reset=True, frees=True)


async def discard_copy(tiers: Tiers, key: Key, *, abandoned: str | None = None) -> None:
    """Remove a copy that is not live, and then its announcement.

    The announcement of a copy that has not arrived stays, unless it is known to be `abandoned`.
    """
    hot, cold = tiers.hot, tiers.require_cold(key)
    # A copy is announced before it is written. So if the archive is read first, a copy that the
    # hot head does not announce is an old one, and not one that has just arrived.
    copy = await cold.read(key, _HEAD)
    while True:
        snapshot = await hot.read(key, Query(everything=True, for_write=True))
        announced = decode_guard(snapshot.head.guard).copy if snapshot else None
        live = snapshot is not None and _announces_live_copy(snapshot.head, abandoned)
        if copy is None:
            await cold.call(cold.driver.tidy, key)  # an earlier removal may have been cut short
        elif not (live and copy.head.tag == announced):
            if not await cold.call(cold.driver.delete, key, copy.head):
                await cold.call(cold.driver.tidy, key)
            if copy.head.tag == announced:
                abandoned = announced  # it has come and gone, so it cannot arrive later
            copy = None
        if snapshot is None or live or announced is None or announced != abandoned:
            return
        if await _withdraw_announcement(tiers, key, snapshot):
            return


def _announces_live_copy(head: StoredHead, abandoned: str | None) -> bool:
    guard = decode_guard(head.guard)
    # Until anything else changes the head, the job that announced the copy can still finish.
    move_can_finish = head.tag == guard.copy and guard.copy != abandoned
    return guard.moved or move_can_finish


async def _withdraw_announcement(tiers: Tiers, key: Key, snapshot: Snapshot) -> bool:
    """Return False if the head has changed since `snapshot`."""
    hot, head = tiers.hot, snapshot.head
    guard = replace(decode_guard(head.guard), copy=None)
    if head.version == 0 and not snapshot.slots and guard.holder is None:
        return await hot.call(hot.driver.delete, key, head)  # the announcement was all it held
    cleared = replace(head, tag=fresh_id(), guard=encode_guard(guard))
    return await hot.swap(key, head, Change(cleared, head.count, frees=True))
